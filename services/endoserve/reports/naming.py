"""Names a study's output files, so that none replaces a file of another input.

Each output holds its study's `input_id`, and only a file with that id is replaced. If any of a
study's names is taken, all of them get the same number.
"""

import fcntl
import hashlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from endoserve.studies.content_digest import read_content_sample
from endoserve.studies.inputs import InputFile

REPORT_SUFFIX, FHIR_SUFFIX = ".report.html", ".fhir.json"
OVERLAY_IMAGE_SUFFIX, OVERLAY_VIDEO_SUFFIX = ".overlay.jpg", ".overlay.mp4"
MAX_STEM_BYTES = 180  # leaves room for a suffix within the usual limit of 255 bytes
ID_SEARCH_BYTES = 4096  # an output has its id this close to its start or its end


class StudyOutputs:
    """Publishes one study's output files in `directories`, which must exist."""

    def __init__(
        self, study_name: str, input_files: Sequence[InputFile], directories: Sequence[Path]
    ) -> None:
        self.input_id = _compute_input_id(study_name, input_files)
        self.study_stem = _sanitize_stem(_get_study_stem(study_name, input_files))
        self.file_stems = _assign_file_stems(input_files)  # by `InputFile.index`
        self._directories = sorted({directory.resolve() for directory in directories})
        self._number: int | None = None

    @contextmanager
    def write_file(self, directory: Path, stem: str, suffix: str) -> Iterator[Path]:
        """Yields a temporary path, and gives the file its name on success.

        The content must hold `input_id` within ID_SEARCH_BYTES of its start or its end.
        """
        temporary_path = directory / f".partial-{secrets.token_hex(4)}{suffix}"
        try:
            yield temporary_path
            with _lock_directories(self._directories):
                temporary_path.replace(self._select_path(directory, stem, suffix))
        finally:
            temporary_path.unlink(missing_ok=True)

    def _select_path(self, directory: Path, stem: str, suffix: str) -> Path:
        def is_available(number: int) -> bool:
            return self._is_replaceable(directory / _format_name(stem, number, suffix))

        # A concurrent run may have taken the name since the number was selected.
        if self._number is None or not is_available(self._number):
            numbers = filter(is_available, count(1))
            self._number = next(filter(self._are_all_names_available, numbers))
        return directory / _format_name(stem, self._number, suffix)

    def _are_all_names_available(self, number: int) -> bool:
        """Checks every format, requested or not, so that a name never mixes two inputs' files."""
        return all(
            self._is_replaceable(directory / _format_name(stem, number, suffix))
            for stem in dict.fromkeys([self.study_stem, *self.file_stems.values()])
            for directory in self._directories
            for suffix in (REPORT_SUFFIX, FHIR_SUFFIX, OVERLAY_IMAGE_SUFFIX, OVERLAY_VIDEO_SUFFIX)
        )

    def _is_replaceable(self, path: Path) -> bool:
        if not path.exists(follow_symlinks=False):
            return True
        if not path.is_file():
            return False
        with suppress(OSError), path.open("rb") as file:
            head = file.read(ID_SEARCH_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - ID_SEARCH_BYTES, 0))
            return self.input_id.encode() in head + file.read()
        return False


@contextmanager
def _lock_directories(directories: list[Path]) -> Iterator[None]:
    """Excludes other processes, so that checking a name and taking it are one step."""
    with ExitStack() as stack:
        for directory in directories:
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _format_name(stem: str, number: int, suffix: str) -> str:
    return f"{stem}-{number}{suffix}" if number > 1 else f"{stem}{suffix}"


def _compute_input_id(study_name: str, input_files: Sequence[InputFile]) -> str:
    """Hashes the files' paths and content: a path alone is reused, as on removable media."""
    file_digests = sorted(map(_hash_input_file, input_files)) or [os.fsencode(study_name)]
    return hashlib.sha256(b"".join(file_digests)).hexdigest()[:32]


def _hash_input_file(input_file: InputFile) -> bytes:
    path, digest = Path(input_file.path), hashlib.sha256()
    is_downloaded = input_file.name != input_file.path
    if not (input_file.dicom_header or is_downloaded):  # a DICOM file's UIDs identify it anywhere
        digest.update(os.fsencode(os.path.realpath(path)))
    if not os.path.isfile(path):  # noqa: PTH113
        # Two inputs from one pipe are unrelated, and reading it here would consume it.
        return digest.digest() + (secrets.token_bytes() if os.path.exists(path) else b"")  # noqa: PTH110
    with suppress(OSError):  # the analysis reports the cause
        digest.update(read_content_sample(path))
    return digest.digest()


def _get_study_stem(study_name: str, input_files: Sequence[InputFile]) -> str:
    if any(input_file.name == study_name for input_file in input_files):
        return Path(study_name).stem
    path = Path(study_name)
    return path.resolve().name if input_files and path.is_dir() else path.name


def _assign_file_stems(input_files: Sequence[InputFile]) -> dict[int, str]:
    """Returns a distinct stem for each file. Some file systems compare names without case."""
    stems, used_stems = {}, set()
    for input_file in input_files:
        base_stem = stem = _sanitize_stem(Path(input_file.name).stem)
        numbers = count(2)
        while stem.casefold() in used_stems:
            stem = f"{base_stem}_{next(numbers)}"
        used_stems.add(stem.casefold())
        stems[input_file.index] = stem
    return stems


def _sanitize_stem(stem: str) -> str:
    stem = stem.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
    return re.sub(r"^\.|[/\\]", "_", stem) or "_"
