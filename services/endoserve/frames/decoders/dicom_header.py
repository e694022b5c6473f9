"""Reads and validates DICOM headers. A header identifies a patient, so errors never quote it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import pydicom
from pydicom import Dataset, uid

from endoserve.errors import BadInputError, NotEndoscopyError
from endoserve.frames.anatomy import Anatomy, classify_anatomy
from endoserve.frames.decoders.dicom_pixel_data import (
    PixelData,
    group_fragments,
    list_fragments,
    read_pixel_data_element,
)
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.resolution import validate_frame_size
from endoserve.frames.source import validate_frame_count

_ENDOSCOPIC_CLASSES = {uid.VLEndoscopicImageStorage, uid.VideoEndoscopicImageStorage}
# Frame grabbers and gateways also store endoscopy under classes with these words in their names.
_CAMERA_CLASS_WORDS = "VL ", "Video ", "Secondary Capture", "Ultrasound", "Raw Data"
_UNSPECIFIC_MODALITIES = {"OT", "SC", "XC", ""}
_OTHER_MODALITIES = {"CT", "MR", "US", "CR", "DX", "MG", "PT", "NM", "XA", "RF", "SM", "SR", "DOC"}
_ANATOMY_KEYWORDS = (
    "BodyPartExamined",
    "SeriesDescription",
    "ProtocolName",
    "StudyDescription",
    "PerformedProcedureStepDescription",
    "RequestedProcedureDescription",
)
_ANATOMY_SEQUENCE_KEYWORDS = "AnatomicRegionSequence", "ProcedureCodeSequence"
_DAMAGED_HEADER = "the DICOM header is truncated or damaged"


@dataclass(frozen=True, eq=False)
class DicomHeader:
    """The attributes that precede a file's pixel data, and that data's layout.

    `frame_count` is the larger of Number of Frames and the count in the pixel data.
    `photometric` is corrected if the length of uncompressed pixel data contradicts it.
    """

    dataset: Dataset = field(repr=False)
    pixel_data: PixelData
    transfer_syntax: uid.UID
    size_wh: tuple[int, int]
    photometric: str
    frame_count: int
    declared_frame_count: int | None
    anatomy: Anatomy | None

    @property
    def is_video(self) -> bool:
        """Whether the pixel data is an MPEG stream."""
        return self.transfer_syntax in uid.MPEGTransferSyntaxes

    @property
    def is_still(self) -> bool:
        """Whether the file holds one frame. A video's Number of Frames is not trusted."""
        return self.frame_count == 1 and not self.is_video


def might_hold_endoscopy(sop_class_uid: str | None) -> bool:
    """Returns False only for a standard SOP class that cannot hold a camera's images."""
    sop_class = uid.UID(sop_class_uid or "")
    return not sop_class.keyword or any(word in sop_class.name for word in _CAMERA_CLASS_WORDS)


def read_dicom_header(file: BinaryIO) -> DicomHeader:
    """Reads a DICOM header. Raises NotEndoscopyError for a valid object of another kind."""
    return build_dicom_header(read_dicom_dataset(file), file)


def read_dicom_dataset(file: BinaryIO) -> Dataset:
    """Reads the attributes of any DICOM object, and leaves `file` at its pixel data."""
    # pydicom would inflate the whole file in memory first, however large.
    if uid.DeflatedExplicitVRLittleEndian.encode() in file.read(1024):
        raise BadInputError("deflated DICOM is not supported; use another transfer syntax")
    file.seek(0)
    with convert_decode_errors(_DAMAGED_HEADER):
        return pydicom.dcmread(file, stop_before_pixels=True)


def get_text(dataset: Dataset, keyword: str) -> str:
    """Returns an attribute's value as text, which is empty if the attribute is absent."""
    with convert_decode_errors(_DAMAGED_HEADER):
        return str(dataset.get(keyword) or "")


def get_sop_class(dataset: Dataset) -> uid.UID:
    """Returns the object's SOP class, which is empty if the header states none."""
    return uid.UID(
        get_text(dataset, "SOPClassUID") or get_text(dataset.file_meta, "MediaStorageSOPClassUID")
    )


def build_dicom_header(dataset: Dataset, file: BinaryIO) -> DicomHeader:
    """Validates `dataset`, and counts the frames of the pixel data at the file's position."""
    _validate_endoscopic_object(dataset)
    syntax = uid.UID(get_text(dataset.file_meta, "TransferSyntaxUID"))
    if not syntax.is_transfer_syntax:
        raise BadInputError("the DICOM transfer syntax is missing or unknown")
    pixel_data = read_pixel_data_element(file, syntax.is_little_endian)
    size_wh = _get_integer(dataset, "Columns"), _get_integer(dataset, "Rows")
    validate_frame_size(*size_wh)
    declared_count = None
    if get_text(dataset, "NumberOfFrames"):
        declared_count = max(1, _get_integer(dataset, "NumberOfFrames"))
        validate_frame_count(declared_count)

    photometric = get_text(dataset, "PhotometricInterpretation")
    if pixel_data.length is not None:
        if syntax.is_encapsulated:
            raise BadInputError(f"{_DAMAGED_HEADER}: compressed pixel data must be encapsulated")
        full_length = (declared_count or 1) * compute_frame_length(dataset, "YBR_FULL")
        if photometric == "YBR_FULL_422" and pixel_data.length - full_length in (0, 1):
            photometric = "YBR_FULL"  # decompressed without updating the header
        frame_count = _count_native_frames(dataset, photometric, pixel_data.length)
    elif syntax in uid.MPEGTransferSyntaxes:
        frame_count = 1
    else:
        fragments, _ = list_fragments(file, pixel_data)
        is_rle = syntax == uid.RLELossless
        frame_count = len(fragments if is_rle else group_fragments(file, fragments))
    frame_count = max(frame_count, declared_count or 1)
    validate_frame_count(frame_count)
    anatomy = classify_anatomy(_iterate_descriptions(dataset))
    return DicomHeader(
        dataset, pixel_data, syntax, size_wh, photometric, frame_count, declared_count, anatomy
    )


def compute_frame_length(dataset: Dataset, photometric: str) -> int:
    """Returns the number of bytes in one uncompressed frame."""
    sample_count = 2 if photometric == "YBR_FULL_422" else _get_integer(dataset, "SamplesPerPixel")
    bits_allocated = _get_integer(dataset, "BitsAllocated")
    if bits_allocated < 8:
        raise BadInputError("DICOM pixels must be unsigned, with at least 8 bits per sample")
    pixel_count = _get_integer(dataset, "Columns") * _get_integer(dataset, "Rows")
    return pixel_count * sample_count * bits_allocated // 8


def _count_native_frames(dataset: Dataset, photometric: str, length: int) -> int:
    frame_length = compute_frame_length(dataset, photometric)
    frame_count, remainder = divmod(length, frame_length)
    if remainder > 1:  # an odd length is padded with one byte
        raise BadInputError(
            f"the DICOM pixel data has {length} bytes, which is not a multiple of the "
            f"{frame_length} bytes per frame that the header declares"
        )
    return frame_count


def _get_integer(dataset: Dataset, keyword: str) -> int:
    with convert_decode_errors(_DAMAGED_HEADER):
        value = dataset.get(keyword)
    if not isinstance(value, int) or value <= 0:
        raise BadInputError(f"{_DAMAGED_HEADER}: {keyword} must be a positive integer")
    return int(value)


def _iterate_descriptions(dataset: Dataset) -> Iterator[str]:
    yield from (get_text(dataset, keyword) for keyword in _ANATOMY_KEYWORDS)
    for keyword in _ANATOMY_SEQUENCE_KEYWORDS:
        with convert_decode_errors(_DAMAGED_HEADER):
            codes = dataset.get(keyword)
        if isinstance(codes, pydicom.Sequence):
            yield " ".join(
                get_text(code, part) for code in codes for part in ("CodeValue", "CodeMeaning")
            )


def _validate_endoscopic_object(dataset: Dataset) -> None:
    """Raises NotEndoscopyError if the object cannot be endoscopy, or BadInputError if in doubt."""
    sop_class, modality = get_sop_class(dataset), get_text(dataset, "Modality").upper()
    class_name = sop_class.name if sop_class.keyword else "of an unknown class"
    if not might_hold_endoscopy(sop_class):
        raise NotEndoscopyError(f"the DICOM object is {class_name}, not an endoscopic image")
    if sop_class in _ENDOSCOPIC_CLASSES or modality == "ES":
        if modality not in _OTHER_MODALITIES:
            return
    elif modality in _OTHER_MODALITIES:
        raise NotEndoscopyError(f"the DICOM image is from {modality}, not from an endoscope")
    elif "Secondary Capture" in class_name and modality in _UNSPECIFIC_MODALITIES:
        return
    raise BadInputError(
        f"the DICOM object is {class_name} and might hold endoscopy, but its Modality is not ES"
    )
