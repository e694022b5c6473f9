"""Identifies an input file by its content, whatever its name."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

from endoserve.studies.inputs import InputFile

SAMPLE_COUNT, SAMPLE_BYTES = 16, 16384  # of an input's content, since it may be gigabytes


def read_content_sample(path: Path) -> bytes:
    """Returns a regular file's size, and evenly spaced blocks of its content."""
    with path.open("rb") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        offsets = range(0, size_bytes, max(size_bytes // SAMPLE_COUNT, SAMPLE_BYTES))
        blocks = (os.pread(file.fileno(), SAMPLE_BYTES, offset) for offset in offsets)
        return str(size_bytes).encode() + b"".join(blocks)


def compute_file_digest(input_file: InputFile) -> bytes:
    """Returns a digest of the file's content, or random bytes for a pipe or a live capture.

    A DICOM object is identified by its UID, since a PACS may rewrite its header on retrieval.
    """
    header, path = input_file.dicom_header, Path(input_file.path)
    if header and (instance_uid := header.dataset.get("SOPInstanceUID")):
        return hashlib.sha256(str(instance_uid).encode()).digest()
    if path.is_file():
        with suppress(OSError):  # the analysis reports the cause
            return hashlib.sha256(read_content_sample(path)).digest()
    return secrets.token_bytes()
