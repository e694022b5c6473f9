"""Builds studies from scripted findings, without running a model."""

from unittest.mock import Mock

import numpy as np
from pydicom import uid

from endoserve.analysis.geometry import get_view_xyxy, xyxy_to_box
from endoserve.analysis.masks import encode_mask
from endoserve.analysis.options import AnalysisOptions
from endoserve.frames.frame import Frame
from endoserve.frames.source import FrameSource
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFile, InputFrame
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import surveillance_pb2
from endoserve.v1.review_pb2 import Review
from tests.support.samples import build_dicom, render_screen
from tests.support.streams import build_findings

FRAME_INTERVAL_MS = 200
FRAME = Frame.from_rgb(render_screen())
HISTORY = surveillance_pb2.History(
    complete_to_caecum=True,
    adequate_preparation=True,
    complete_resection=True,
    baseline=True,
    hereditary_syndrome=False,
    inflammatory_bowel_disease=False,
    personal_cancer_history=False,
    family_cancer_history=False,
)
LARGE_ADENOMA = surveillance_pb2.RemovedPolyp(
    size_mm=15,
    site="SITE_SIGMOID",
    histology="HISTOLOGY_TUBULAR_ADENOMA",
    dysplasia="DYSPLASIA_LOW_GRADE",
)
OUTSIDE_BODY = {"quality": pb.QUALITY_OUTSIDE_BODY, "status": pb.ANALYSIS_STATUS_UNREADABLE}
UNREADABLE = {"quality": pb.QUALITY_BLURRED, "status": pb.ANALYSIS_STATUS_UNREADABLE}
CECUM = {"scene": pb.Scene(cecum=pb.SceneLabel(detected=True))}


def build_polyp_fields(track_id, alert=True, left=500, adenoma_probability=0.98):
    """Returns the fields of a frame that shows one polyp."""
    box_xyxy = np.array([left, 200, left + 100, 300])
    corners = box_xyxy[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    label = "ADENOMA" if adenoma_probability > 0.5 else "NON_ADENOMA"
    polyp = pb.Polyp(
        score=0.9,
        track_id=track_id,
        alert=alert,
        box=xyxy_to_box(box_xyxy),
        outline=[pb.Point(x=x, y=y) for x, y in corners],
        mask=encode_mask(np.full((4, 4), 255, np.uint8), box_xyxy, binary=True),
        pathology={"label": f"PATHOLOGY_LABEL_{label}", "adenoma_probability": adenoma_probability},
    )
    return {"polyps": [polyp]}


def build_frame_findings(time_ms=None, **fields):
    """Returns findings for FRAME."""
    view_box = xyxy_to_box(get_view_xyxy(FRAME))
    geometry = {"width": FRAME.width, "height": FRAME.height, "field_of_view": view_box}
    return build_findings(time_ms, **geometry | fields)


def build_study(all_fields, name="video.dcm", **attributes):
    """Returns the study of a DICOM video that has one frame for each dict of Findings fields."""
    attributes = {"SOPInstanceUID": "2.25.77", "NumberOfFrames": len(all_fields)} | attributes
    dataset = build_dicom(sop_class=uid.VideoEndoscopicImageStorage, **attributes)
    del dataset.PixelData
    input_file = InputFile(0, name, name, name, True, Mock(dataset=dataset))
    study = Study(name, AnalysisOptions(), include_thumbnails=True)
    study.input_files = [input_file]
    decoder = FrameSource.from_frame(FRAME).decoder
    for index, fields in enumerate(all_fields):
        time_ms = index * FRAME_INTERVAL_MS
        source = InputFrame(decoder, time_ms, input_file=input_file, index=index)
        study.add_result(FrameResult(source, build_frame_findings(time_ms, **fields), index))
    return study


def build_review(**fields):
    """Returns a review with a guideline and a history that excludes nothing."""
    return Review(**{"guideline": "GUIDELINE_USMSTF_2020", "history": HISTORY} | fields)
