"""Renders a study's report as one self-contained HTML page."""

import base64
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import jinja2
import numpy as np

from endoserve.arrays import Array
from endoserve.reports import formatting, lesion_text
from endoserve.reports.study_header import find_procedure_date
from endoserve.streams.account import MAX_FRAME_DURATION_MS
from endoserve.streams.presence import FindingKind, get_coverage
from endoserve.studies.review import ReviewedStudy, apply_review
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2
from endoserve.v1.review_pb2 import Review

COLUMN_COUNT = 600
# The CSS classes and their legend, in ascending priority: a column that covers several frames
# shows the highest.
LEGEND = {
    "outside": "outside the body",
    "analysed": "analysed",
    "unvalidated": "not validated",
    "unreadable": "unreadable",
    "missing": "not analysed",
    "brief": "brief or rejected detection",
    "found": "finding",
}
_CSS_CLASSES = tuple(LEGEND)
_OUTSIDE, _ANALYZED, _NOT_VALIDATED, _UNREADABLE, _MISSING, _BRIEF, _FOUND = range(len(LEGEND))
_STATUS_PRIORITIES: dict[int, int] = {
    pb.ANALYSIS_STATUS_ANALYSED: _ANALYZED,
    pb.ANALYSIS_STATUS_NOT_VALIDATED: _NOT_VALIDATED,
    pb.ANALYSIS_STATUS_UNREADABLE: _UNREADABLE,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("endoserve.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class LaneSegment(NamedTuple):
    """A run of timeline columns, out of COLUMN_COUNT, with one key of LEGEND."""

    first_column: int
    column_count: int
    css_class: str


def render_report(study: Study, review: Review | None = None) -> Iterator[str]:
    """Yields the page in chunks, so that only one thumbnail is in memory at a time."""
    reviewed = apply_review(study, review)

    def encode_thumbnail(kind: FindingKind, sighting_id: int) -> str:
        return base64.b64encode(study.get_thumbnail(kind, sighting_id)).decode()

    return _TEMPLATES.get_template("report.html").generate(
        reviewed=reviewed,
        study=study,
        summary=reviewed.summary,
        review=reviewed.review,
        procedure_date=find_procedure_date(reviewed),
        coverages={kind: get_coverage(reviewed.summary, kind) for kind in reviewed.lesions},
        lanes={kind: compute_segments(reviewed, kind) for kind in reviewed.lesions},
        legend=LEGEND,
        column_count=COLUMN_COUNT,
        encode_thumbnail=encode_thumbnail,
        formatting=formatting,
        lesion_text=lesion_text,
        summary_pb2=summary_pb2,
    )


def compute_segments(reviewed: ReviewedStudy, kind: FindingKind) -> list[LaneSegment]:
    """Returns the timeline of `kind` as consecutive segments."""
    timeline = reviewed.study.timeline
    if not timeline.times_ms:
        return [LaneSegment(0, COLUMN_COUNT, _CSS_CLASSES[_MISSING])]
    priorities = [_STATUS_PRIORITIES.get(status, _MISSING) for status in timeline.statuses[kind]]
    frame_priorities = np.where(timeline.is_outside_body, _OUTSIDE, priorities)
    detection_priorities = np.where(_find_lesion_frames(reviewed, kind), _FOUND, _BRIEF)
    frame_priorities = np.where(timeline.detections[kind], detection_priorities, frame_priorities)
    times_ms = np.array(timeline.times_ms) - timeline.times_ms[0]
    end_ms = times_ms[-1] * len(times_ms) / (len(times_ms) - 1) if times_ms[-1] else 1
    frame_columns = (times_ms / end_ms * COLUMN_COUNT).astype(int).clip(0, COLUMN_COUNT - 1)
    columns = np.arange(COLUMN_COUNT)
    latest_frames = np.searchsorted(frame_columns, columns, side="right") - 1
    is_in_gap = columns * end_ms / COLUMN_COUNT - times_ms[latest_frames] > MAX_FRAME_DURATION_MS
    column_priorities = np.where(is_in_gap, _MISSING, frame_priorities[latest_frames])
    np.maximum.at(column_priorities, frame_columns, frame_priorities)
    runs = [list(run) for _, run in groupby(range(COLUMN_COUNT), column_priorities.__getitem__)]
    return [LaneSegment(run[0], len(run), _CSS_CLASSES[column_priorities[run[0]]]) for run in runs]


def _find_lesion_frames(reviewed: ReviewedStudy, kind: FindingKind) -> Array:
    """Returns whether each frame may show a lesion that is present."""
    study = reviewed.study
    times_ms = np.array(study.timeline.times_ms)
    sightings = [
        sighting
        for lesion in reviewed.lesions[kind]
        if lesion.presence == summary_pb2.PRESENCE_PRESENT
        for sighting in lesion.sightings
    ]
    # A sighting's times are on the timeline's clock only in a single recording.
    if len(study.input_files) > 1 or not study.has_timestamps or not study.input_files:
        return np.full(len(times_ms), bool(sightings))
    is_in_lesion = np.zeros(len(times_ms), bool)
    for sighting in sightings:  # the margin covers the timeline's single precision
        is_in_lesion |= (sighting.first_ms - 1 <= times_ms) & (times_ms <= sighting.last_ms + 1)
    return is_in_lesion
