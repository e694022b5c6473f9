"""Classifies a file by its content: whether it might hold endoscopy, and how to read it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from PIL import Image

from endoserve.errors import BadInputError, NotEndoscopyError
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.decoders.image import is_image
from endoserve.frames.media import is_dicom, open_recording

if TYPE_CHECKING:
    from endoserve.frames.decoders.dicom_header import DicomHeader

HEAD_BYTES = 4096  # a smaller file of an unknown format is too small to hold a frame
_NOT_MEDIA = "not a JPEG, PNG, TIFF, BMP or WebP image, a video or a DICOM file"
# A suffix never selects a decoder. It only shows that unrecognized content was meant as media.
_MEDIA_SUFFIX_PATTERN = re.compile(
    r"\.(jp(e?g|e|2)|jfif|png|tiff?|bmp|webp|gif|hei[cf]|avif|p[gp]m|dcm|dicom"
    r"|mp4|m4v|mov|avi|mkv|webm|mpe?g|m2v|m?ts|m2ts|vob|wmv|asf|flv|mxf|dv|h26[45]|hevc)",
    re.IGNORECASE,
)
_NOT_MEDIA_PATTERN = re.compile(
    rb"%PDF-"
    rb"|\xd0\xcf\x11\xe0"  # Thumbs.db, and legacy office documents
    rb"|CMMM|\0\0\0\x01Bud1|\0\x05\x16\x07"  # thumbcache, .DS_Store, AppleDouble
    rb"|PK\x03\x04.{26}(mimetype|\[Content_Types\]\.xml|_rels/|docProps/|word/|xl/|ppt/)"
    rb"|SQLite format 3|bplist|L\0\0\0\x01\x14\x02\0"  # databases, shortcuts
    rb"|MZ|\x7fELF|\xcf\xfa\xed\xfe|\0\0\x01\0[^\0]\0|ITSF"  # a disc's viewer, icon and help
    rb"|RIFF....WAVE|ID3|fLaC|\xff[\xf1\xf2\xf3\xf9\xfa\xfb]"  # audio
    rb"|\xff\xfe|\xfe\xff"  # UTF-16 text
    rb"|[^\0-\x08\x0e-\x19\x1c-\x1f]+\Z",  # other text
    re.DOTALL,
)


class FileKind(Enum):
    """How a file is to be treated."""

    STILL = auto()  # read with decode_still
    RECORDING = auto()  # read with open_recording
    DICOMDIR = auto()  # read with list_referenced_files
    UNREADABLE = auto()  # might hold endoscopy, but cannot be analyzed
    OTHER_MODALITY = auto()  # a valid DICOM object that cannot be endoscopy
    NOT_MEDIA = auto()  # a note, a document, audio or a cache


@dataclass(frozen=True)
class FileProbe:
    """A file's kind. `cause` explains a kind that is not read, and never quotes a header."""

    kind: FileKind
    cause: str = ""
    dicom_header: DicomHeader | None = None
    study_uid: str | None = None

    @property
    def might_hold_endoscopy(self) -> bool:
        """Whether a study is incomplete unless this file is analyzed."""
        return self.kind in (FileKind.STILL, FileKind.RECORDING, FileKind.UNREADABLE)


def probe_file(path: Path) -> FileProbe:
    """Classifies a file. One that is damaged or cannot be opened is `UNREADABLE`."""
    try:
        if path.exists() and not path.is_file():
            return FileProbe(FileKind.STILL)  # probing would consume a pipe
        with path.open("rb") as file:
            return _probe_content(file, path)
    except BadInputError as error:
        return FileProbe(FileKind.UNREADABLE, str(error))
    except OSError as error:
        return FileProbe(FileKind.UNREADABLE, error.strerror or str(error))


def _probe_content(file: BinaryIO, path: Path) -> FileProbe:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if is_dicom(head):
        return _probe_dicom(file)
    if is_image(head):
        is_still = open_recording(file).frame_count == 1
        return FileProbe(FileKind.STILL if is_still else FileKind.RECORDING)
    has_media_name = bool(_MEDIA_SUFFIX_PATTERN.fullmatch(path.suffix)) or path.name == "DICOMDIR"
    unrecognized_kind = FileKind.UNREADABLE if has_media_name else FileKind.NOT_MEDIA
    if not head:
        return FileProbe(unrecognized_kind, "the file is empty")
    if _NOT_MEDIA_PATTERN.match(head):
        return FileProbe(unrecognized_kind, _NOT_MEDIA)

    from endoserve.frames.decoders.video import open_container

    try:
        open_container(file)[0].close()
    except NotEndoscopyError as error:
        return FileProbe(unrecognized_kind, str(error))
    except BadInputError as error:
        if image_format := _identify_image(file):
            return FileProbe(FileKind.UNREADABLE, f"{_NOT_MEDIA}: {image_format} is not supported")
        is_too_small = len(head) < HEAD_BYTES
        kind = unrecognized_kind if is_too_small else FileKind.UNREADABLE
        return FileProbe(kind, f"not a JPEG, PNG, TIFF, BMP, WebP or DICOM file, and {error}")
    return FileProbe(FileKind.RECORDING)


def _identify_image(file: BinaryIO) -> str | None:
    file.seek(0)
    try:
        with convert_decode_errors(_NOT_MEDIA):
            return Image.open(file).format
    except BadInputError:
        return None


def _probe_dicom(file: BinaryIO) -> FileProbe:
    from pydicom.uid import MediaStorageDirectoryStorage

    from endoserve.frames.decoders import dicom_header

    dataset = dicom_header.read_dicom_dataset(file)
    if dicom_header.get_sop_class(dataset) == MediaStorageDirectoryStorage:
        return FileProbe(FileKind.DICOMDIR)
    study_uid = dicom_header.get_text(dataset, "StudyInstanceUID") or None
    try:
        header = dicom_header.build_dicom_header(dataset, file)
    except NotEndoscopyError as error:
        return FileProbe(FileKind.OTHER_MODALITY, str(error), study_uid=study_uid)
    except BadInputError as error:
        return FileProbe(FileKind.UNREADABLE, str(error), study_uid=study_uid)
    kind = FileKind.STILL if header.is_still else FileKind.RECORDING
    return FileProbe(kind, dicom_header=header, study_uid=study_uid)
