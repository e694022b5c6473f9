"""Stores an upload in unnamed temporary files, and identifies them as one examination.

The files never have a directory entry, so the kernel frees them however the process ends.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from endoserve.errors import BadInputError
from endoserve.frames.probe import FileKind, probe_file
from endoserve.settings import MEGABYTE
from endoserve.studies.inputs import InputFile

MAX_FILE_COUNT = 1000  # each holds a file descriptor
STUDY_NAME = "upload"
_IGNORED_KINDS = FileKind.DICOMDIR, FileKind.OTHER_MODALITY

type Upload = AsyncIterator[AsyncIterator[bytes]]  # the chunks of each file


@dataclass(frozen=True)
class StoredFile:
    """An uploaded file. `path` is valid while its descriptor is open."""

    path: str
    size_bytes: int


async def store_upload(upload: Upload, limit_mb: int, stack: ExitStack) -> list[StoredFile]:
    """Store each file until `stack` closes. `limit_mb` bounds their total size."""
    stored_files: list[StoredFile] = []
    total_bytes = 0
    async for chunks in upload:
        if len(stored_files) == MAX_FILE_COUNT:
            raise BadInputError(
                f"an upload may have at most {MAX_FILE_COUNT} files; use `endoserve analyze`"
            )
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        async for chunk in chunks:
            total_bytes += len(chunk)
            validate_size(total_bytes, limit_mb, "the upload")
            await asyncio.to_thread(file.write, chunk)
        file.flush()
        stored_files.append(StoredFile(f"/proc/self/fd/{file.fileno()}", file.tell()))
    return stored_files


def identify_files(stored_files: list[StoredFile], still_limit_mb: int) -> list[InputFile]:
    """Return the files that may hold endoscopy, named by their positions in the upload.

    Raises BadInputError if none is readable, or if they belong to different DICOM studies.
    """
    input_files, study_uids, causes = [], set(), []
    for index, stored in enumerate(stored_files):
        probe = probe_file(Path(stored.path))
        causes.append(probe.cause)
        if probe.kind in _IGNORED_KINDS:
            continue
        name = STUDY_NAME if len(stored_files) == 1 else f"file {index + 1}"
        is_still = probe.kind is FileKind.STILL
        if is_still:
            validate_size(stored.size_bytes, still_limit_mb, "a still image")
        study_uids |= {probe.study_uid} - {None}
        input_files.append(
            InputFile(
                index, name, stored.path, STUDY_NAME, not is_still, probe.dicom_header, probe.cause
            )
        )
    if all(input_file.unreadable_cause for input_file in input_files):
        raise BadInputError(next(filter(None, causes), "the upload has no image or recording"))
    if len(study_uids) > 1:
        raise BadInputError(
            f"these files belong to {len(study_uids)} different examinations; open one at a time"
        )
    return input_files


def validate_size(size_bytes: int, limit_mb: int, description: str) -> None:
    """Raise BadInputError if `size_bytes` exceeds `limit_mb`."""
    if size_bytes > limit_mb * MEGABYTE:
        raise BadInputError(f"{description} exceeds the limit of {limit_mb} MB")
