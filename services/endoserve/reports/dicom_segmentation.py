"""Builds the DICOM Segmentation of one source frame."""

import copy
from dataclasses import dataclass
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import DataElement, Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from endoserve.analysis.masks import render_binary_mask
from endoserve.v1.findings_pb2 import Mask

MAX_LONG_STRING_LENGTH = 64  # of the value representation LO


@dataclass(frozen=True)
class Segment:
    """One sighting's masks, and how a Segmentation describes them."""

    label: str
    finding_code: Code
    algorithm: tuple[str, str]  # the name and the version
    tracking_id: str
    tracking_uid: str
    masks: list[Mask]


def build_segmentation(
    header: Dataset, frame_index: int | None, segments: list[Segment], **attributes: Any
) -> Dataset:
    """Returns a Segmentation of one frame of `header`. `attributes` go to highdicom."""
    size_wh = header.Columns, header.Rows
    masks = [render_binary_mask(segment.masks, size_wh) for segment in segments]
    segmentation = hd.seg.Segmentation(
        [_copy_as_single_frame(header)],
        # A planar array with a moved axis: highdicom sums interleaved masks very slowly.
        np.moveaxis(np.stack(masks), 0, -1)[None],
        "BINARY",
        [_describe_segment(number, segment) for number, segment in enumerate(segments, 1)],
        series_number=9002,
        device_serial_number="0",
        content_description="Unverified machine output",
        series_description="endoserve outlines (unverified)",
        **attributes,
    )
    segmentation.setdefault("PatientOrientation", None)
    _restore_source_references(segmentation, header, frame_index)
    return segmentation


def _describe_segment(number: int, segment: Segment) -> hd.seg.SegmentDescription:
    name, version = (text[:MAX_LONG_STRING_LENGTH] for text in segment.algorithm)
    return hd.seg.SegmentDescription(
        number,
        segment.label,
        codes.SCT.MorphologicallyAbnormalStructure,
        segment.finding_code,
        "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(name, codes.DCM.ArtificialIntelligence, version),
        tracking_uid=segment.tracking_uid,
        tracking_id=segment.tracking_id,
    )


def _copy_as_single_frame(header: Dataset) -> Dataset:
    # highdicom segments a multi-frame image only as a whole, and only in patient coordinates.
    single_frame = copy.deepcopy(header)
    single_frame.SOPClassUID = uid.VLEndoscopicImageStorage
    for keyword in ("NumberOfFrames", "FrameOfReferenceUID"):
        single_frame.pop(keyword, None)
    return single_frame


def _restore_source_references(
    segmentation: Dataset, header: Dataset, frame_index: int | None
) -> None:
    """Restores the SOP class and the frame number that `_copy_as_single_frame` removed."""

    def restore_sop_class(item: Dataset, element: DataElement) -> None:
        if element.keyword == "ReferencedSOPInstanceUID" and element.value == header.SOPInstanceUID:
            item.ReferencedSOPClassUID = header.SOPClassUID

    segmentation.walk(restore_sop_class)
    if frame_index is not None:
        for frame in segmentation.PerFrameFunctionalGroupsSequence:
            source_image = frame.DerivationImageSequence[0].SourceImageSequence[0]
            source_image.ReferencedFrameNumber = frame_index + 1
