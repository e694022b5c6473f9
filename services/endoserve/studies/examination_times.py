"""Derives an examination's start, end and withdrawal time from its timeline."""

from dataclasses import dataclass

import numpy as np

from endoserve.arrays import Array
from endoserve.studies.timeline import Timeline
from endoserve.v1 import findings_pb2 as pb

MIN_CECUM_DURATION_MS = 1000  # a shorter run of the scene model's `cecum` label suggests nothing
# A frame with another status never reached the scene model, so it could be outside the body.
_INFERRED_STATUSES = (
    pb.ANALYSIS_STATUS_ANALYSED,
    pb.ANALYSIS_STATUS_NOT_VALIDATED,
    pb.ANALYSIS_STATUS_UNREADABLE,
)


@dataclass(frozen=True)
class ExaminationTimes:
    """Times from the first frame. `start_ms` and `end_ms` bound the frames inside the body."""

    start_ms: float
    end_ms: float
    caecum_ms: float | None  # the clinician's mark
    suggested_caecum_ms: float | None

    @property
    def withdrawal_ms(self) -> float | None:
        """The time from the clinician's mark to the end, including any time spent on resection."""
        return None if self.caecum_ms is None else max(self.end_ms - self.caecum_ms, 0)


def compute_examination_times(
    timeline: Timeline, caecum_ms: float | None = None
) -> ExaminationTimes | None:
    """Returns the examination's times, or None if no analyzed frame is inside the body."""
    times_ms = np.array(timeline.times_ms)
    statuses = np.array([timeline.statuses["polyp"], timeline.statuses["bleeding"]])
    is_inside = np.isin(statuses, _INFERRED_STATUSES).any(axis=0)
    is_inside &= ~np.array(timeline.is_outside_body, bool)
    if not is_inside.any():
        return None
    start_ms, end_ms = times_ms[is_inside][[0, -1]].tolist()
    is_cecum = np.array(timeline.is_cecum, bool)
    suggested_ms = _find_first_sustained_run(times_ms[is_inside], is_cecum[is_inside])
    return ExaminationTimes(start_ms, end_ms, caecum_ms, suggested_ms)


def _find_first_sustained_run(times_ms: Array, is_detected: Array) -> float | None:
    runs = np.flatnonzero(np.diff(is_detected, prepend=False, append=False)).reshape(-1, 2)
    for start_index, stop_index in runs:
        if times_ms[stop_index - 1] - times_ms[start_index] >= MIN_CECUM_DURATION_MS:
            return float(times_ms[start_index])
    return None
