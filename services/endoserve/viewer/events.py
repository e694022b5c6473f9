"""Builds a study from its frames, and the JSON events that describe both.

The page displays the events' text unchanged.
"""

import json
from typing import Any

from endoserve.analysis.options import AnalysisOptions
from endoserve.reports import formatting, lesion_text
from endoserve.serialization.protobuf import format_enum_value, format_json
from endoserve.streams.account import is_outside_body
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFrame
from endoserve.studies.review import apply_review, compute_findings_id
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.summary_pb2 import Presence
from endoserve.viewer.review import build_review_result
from endoserve.viewer.snapshot import build_snapshot

type Event = dict[str, Any]


class StudyRecorder:
    """Adds frames to `study`, and describes them with the study's times and polyp numbers."""

    def __init__(self, name: str, options: AnalysisOptions) -> None:
        self.study = Study(name, options, include_thumbnails=True)
        self._polyp_numbers: list[int] = []  # of the last frame
        self._max_polyp_number = self._track_id_offset = 0
        self._detection_times_ms: dict[tuple[int, int | None], float] = {}  # by file and frame

    @property
    def time_ms(self) -> float:
        """The last frame's time on the study's timeline."""
        return self.study.timeline.times_ms[-1]

    def add_result(self, result: FrameResult[InputFrame]) -> None:
        """Add the next frame."""
        self.study.add_result(result)
        source, findings = result.source, result.findings
        if has_detection(findings):
            self._detection_times_ms[source.input_file.index, source.index] = self.time_ms
        # As in the summary: each recording's tracks, and each still's polyps, get new numbers.
        if result.sequence == 0:
            self._track_id_offset = self._max_polyp_number
        self._polyp_numbers = [
            self._track_id_offset + (polyp.track_id or position)
            for position, polyp in enumerate(findings.polyps, 1)
        ]
        self._max_polyp_number = max([self._max_polyp_number, *self._polyp_numbers])

    def build_frame_event(self, result: FrameResult[InputFrame]) -> Event:
        """Describe `result`, which must be the last frame that was added."""
        findings = result.findings
        return {
            "kind": "frame",
            "file_index": result.source.input_file.index,
            "time_ms": self.time_ms,
            "findings": json.loads(format_json(findings)),
            "polyp_numbers": self._polyp_numbers,
            "pathology_texts": [
                formatting.format_pathology(polyp.pathology) for polyp in findings.polyps
            ],
            "is_outside_body": is_outside_body(findings),
            "caption": [
                {"text": text, "is_warning": is_warning}
                for text, is_warning in _list_caption_parts(findings)
            ],
            "intended_use": formatting.format_intended_use(findings),
        }

    def build_study_event(self) -> Event:
        """Describe the finished study, before any review."""
        study = self.study
        reviewed, sightings = apply_review(study), []
        for kind, lesions in reviewed.lesions.items():
            for lesion in lesions:
                best = study.best_frames[kind, lesion.number]
                sightings.append(
                    {
                        "kind": kind,
                        "id": lesion.number,
                        "label": lesion.label,
                        "state": format_enum_value(Presence, lesion.presence),
                        "text": lesion_text.list_sighting_texts(study, lesion)[0],
                        "pathology_text": formatting.format_pathology(
                            lesion.sightings[0].pathology
                        ),
                        "time_ms": self._detection_times_ms[
                            best.input_file.index, best.frame_index
                        ],
                    }
                )
        times_ms = study.timeline.times_ms or [0.0]
        return {
            "kind": "study",
            "findings_id": compute_findings_id(study),
            "summary": json.loads(format_json(reviewed.summary)),
            "sightings": sightings,
            "has_timestamps": study.has_timestamps,
            "start_ms": times_ms[0],
            "end_ms": times_ms[-1] + (times_ms[-1] - times_ms[0]) / max(len(times_ms) - 1, 1),
            "result": build_review_result(reviewed),
            "snapshot": build_snapshot(reviewed),
        }


def build_error_event(message: str) -> Event:
    """Describe an error."""
    return {"kind": "error", "text": message}


def has_detection(findings: pb.Findings) -> bool:
    """Return whether the frame shows a polyp or bleeding."""
    return bool(findings.polyps) or findings.bleeding.detected


def _list_caption_parts(findings: pb.Findings) -> list[tuple[str, bool]]:
    """Return each text, and whether it warns.

    None says "none found", which a reader could take for the whole study's result.
    """
    if is_outside_body(findings):
        return [("outside the body", False)]
    polyp_text = formatting.format_polyp_result(findings)
    results = (
        (polyp_text if findings.polyps else f"polyps: {polyp_text}", findings.polyp_status),
        (f"bleeding: {formatting.format_bleeding_result(findings)}", findings.bleeding_status),
    )
    parts = [
        (text, status != pb.ANALYSIS_STATUS_ANALYSED)
        for text, status in results
        if formatting.NONE_FOUND not in text
    ]
    if findings.quality > pb.QUALITY_OK:
        parts.insert(0, (formatting.format_quality(findings), True))
    return parts or [("analysed", False)]
