"""Expands the paths that a user gives into input files, and assigns each to a study.

A file is classified by its content. One that might hold endoscopy is always an input, even if it
cannot be read, so that its study is reported as incomplete.
"""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from natsort import natsorted, ns

from endoserve.errors import BadInputError
from endoserve.frames.decoders.image import is_image
from endoserve.frames.probe import HEAD_BYTES, FileKind, FileProbe, probe_file
from endoserve.studies.inputs import InputFailure, InputFile, format_cause

OVERLAY_MARKER = "endoserve overlay"  # in the metadata of each overlay that this program writes
# What operating systems and tools leave in a directory, and this program's own temporary files.
_SYSTEM_NAME_PATTERN = re.compile(
    r"\._.*|\.DS_Store|__MACOSX|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.Trash(es|-\d+)?"
    r"|\$RECYCLE\.BIN|System Volume Information|lost\+found|@eaDir|\.thumbnails|\.cache"
    r"|\.git|\.venv|\.partial-[0-9a-f]{8}\..*"
)
# DICOM files often have no suffix, or are named by a UID.
_DICOM_SUFFIX_PATTERN = re.compile(r"(\.(dcm|dicom|ima|\d+))?", re.IGNORECASE)


@dataclass
class InputSet:
    """The files of a batch in processing order, and the paths that are not analyzed."""

    temporary_prefix: str = ""  # a temporary directory, which is removed from display names
    files: list[InputFile] = field(default_factory=list)
    failures: list[InputFailure] = field(default_factory=list)  # paths that give no input file
    ignored_names: list[str] = field(default_factory=list)  # files that cannot hold endoscopy
    # The failures that may be part of any DICOM study, and those of each walked directory.
    _dicom_failures: list[InputFailure] = field(default_factory=list)
    _directory_failures: dict[str, list[InputFailure]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _directory_files: dict[str, list[InputFile]] = field(default_factory=lambda: defaultdict(list))

    def add_path(self, path: str) -> None:
        """Adds a file, or all files below a directory in natural order."""
        if not Path(path).is_dir():
            self._add_file(path, study_name=path, is_explicit=True)
            return
        previous_count = len(self.files) + len(self.failures)
        for directory, filenames in self._walk_directory(path):
            first_index = len(self.files)
            for filename in filenames:
                # pathlib would normalize away the "./" that the user typed.
                file_path = os.path.join(directory, filename)  # noqa: PTH118
                self._add_file(file_path, study_name=directory, is_explicit=False)
            self._directory_files[directory] += self.files[first_index:]
        if len(self.files) + len(self.failures) == previous_count:
            cause = "the directory contains no endoscopic image, video or DICOM file"
            self.failures.append(InputFailure(path, cause))

    def add_instance(self, path: str, study_uid: str) -> None:
        """Adds a downloaded DICOM object that belongs to `study_uid`, even if it is unreadable."""
        self._add_file(path, study_name=study_uid, is_explicit=False)

    def find_related_failures(self, study_files: list[InputFile]) -> list[InputFailure]:
        """Returns the unidentified inputs that may belong to the study of `study_files`."""
        study_name = study_files[0].study_name
        failures = list(self._directory_failures.get(study_name, ()))
        if any(input_file.dicom_header for input_file in study_files):
            failures += self._dicom_failures
            for directory in dict.fromkeys(os.path.dirname(item.path) for item in study_files):  # noqa: PTH120
                failures += self._directory_failures.get(directory, ())
        return [
            failure
            for failure in dict.fromkeys(failures)
            if not failure.input_file or failure.input_file.study_name != study_name
        ]

    def find_separate_inputs(self, study_name: str) -> list[str]:
        """Returns the files in a directory study's directory that belong to other studies."""
        files = self._directory_files.get(study_name, ())
        return [input_file.name for input_file in files if input_file.study_name != study_name]

    def _walk_directory(self, root: str) -> Iterator[tuple[str, list[str]]]:
        def record_error(error: OSError) -> None:
            failure = InputFailure(error.filename, format_cause(error))
            self.failures.append(failure)
            self._dicom_failures.append(failure)
            self._directory_failures[os.path.dirname(error.filename)].append(failure)  # noqa: PTH120

        visited = set()
        for directory, subdirectories, filenames in os.walk(
            root.rstrip("/") or "/", onerror=record_error, followlinks=True
        ):
            if (resolved := Path(directory).resolve()) in visited:  # a symbolic link cycle
                subdirectories.clear()
                continue
            visited.add(resolved)
            subdirectories[:] = _sort_user_names(subdirectories)
            yield directory, _sort_user_names(filenames)

    def _add_file(self, path: str, study_name: str, is_explicit: bool) -> None:
        name = path.removeprefix(self.temporary_prefix)
        if is_explicit and not Path(path).exists(follow_symlinks=False):
            self._add_failure(InputFailure(name, os.strerror(errno.ENOENT)))
            return
        is_special_file = Path(path).exists() and not Path(path).is_file()
        if (is_special_file and not is_explicit) or _is_own_overlay(Path(path)):
            self.ignored_names.append(name)
            return
        probe = probe_file(Path(path))
        if probe.kind is FileKind.DICOMDIR:
            self._add_dicomdir(path, is_explicit)
        elif probe.might_hold_endoscopy:
            self._add_input(probe, name, path, study_name.removeprefix(self.temporary_prefix))
        elif is_explicit:
            self.failures.append(InputFailure(name, probe.cause))
        else:
            self.ignored_names.append(name)

    def _add_input(self, probe: FileProbe, name: str, path: str, group_name: str) -> None:
        is_recording = probe.kind is not FileKind.STILL
        is_video = probe.kind is FileKind.RECORDING and not is_image(_read_head(Path(path)))
        study_name = probe.study_uid or (name if is_video or probe.dicom_header else group_name)
        input_file = InputFile(
            len(self.files), name, path, study_name, is_recording, probe.dicom_header, probe.cause
        )
        self.files.append(input_file)
        if probe.kind is FileKind.UNREADABLE and not probe.study_uid:
            failure = InputFailure(name, probe.cause, input_file)
            self._directory_failures[group_name].append(failure)
            if _DICOM_SUFFIX_PATTERN.fullmatch(Path(path).suffix):
                self._dicom_failures.append(failure)

    def _add_failure(self, failure: InputFailure) -> None:
        self.failures.append(failure)
        if _DICOM_SUFFIX_PATTERN.fullmatch(Path(failure.name).suffix):
            self._dicom_failures.append(failure)

    def _add_dicomdir(self, path: str, is_explicit: bool) -> None:
        """Adds the files that a DICOMDIR lists; in a directory walk, only the missing ones."""
        from endoserve.frames.decoders.dicomdir import list_referenced_files

        try:
            referenced_files = list_referenced_files(Path(path))
        except BadInputError as error:
            self._add_failure(InputFailure(path.removeprefix(self.temporary_prefix), str(error)))
            return
        for parts in referenced_files:
            listed_path = Path(path).parent.joinpath(*parts)
            # Discs are often mounted with lowercase file names.
            lowercase_path = Path(path).parent.joinpath(*map(str.lower, parts))
            file_path = lowercase_path if lowercase_path.exists() else listed_path
            if not file_path.exists():
                failure = InputFailure(str(file_path), os.strerror(errno.ENOENT))
                self.failures.append(failure)
                self._dicom_failures.append(failure)
            elif is_explicit:
                self._add_file(str(file_path), study_name=path, is_explicit=False)


def _sort_user_names(names: list[str]) -> list[str]:
    user_names = (name for name in names if not _SYSTEM_NAME_PATTERN.fullmatch(name))
    return natsorted(user_names, alg=ns.IGNORECASE)


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _is_own_overlay(path: Path) -> bool:
    if ".overlay." not in path.name or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - HEAD_BYTES, 0))  # an MP4's metadata is last
            return OVERLAY_MARKER.encode() in head + file.read()
    except OSError:
        return False  # probing reports the cause
