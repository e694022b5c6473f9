"""Reads a DICOMDIR, the index of the files on DICOM media."""

from pathlib import Path

import pydicom
from pydicom.multival import MultiValue

from endoserve.errors import BadInputError
from endoserve.frames.decoders.errors import convert_decode_errors


def list_referenced_files(dicomdir_path: Path) -> list[list[str]]:
    """Returns the relative path of each image that a DICOMDIR lists, as path components."""
    with dicomdir_path.open("rb") as file, convert_decode_errors("the DICOMDIR is damaged"):
        records = pydicom.dcmread(file).DirectoryRecordSequence
        if not isinstance(records, pydicom.Sequence):
            raise BadInputError("the DICOMDIR is damaged: its records are not a sequence")
        file_ids = [
            record.ReferencedFileID for record in records if record.DirectoryRecordType == "IMAGE"
        ]
    paths = [
        [str(part) for part in file_id] if isinstance(file_id, MultiValue) else [str(file_id)]
        for file_id in file_ids
    ]
    if not paths or any(part == ".." or "/" in part for parts in paths for part in parts):
        raise BadInputError("the DICOMDIR lists no image, or one outside its directory")
    return paths
