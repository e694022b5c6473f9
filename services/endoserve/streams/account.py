"""Accounts for every file, track, frame and second of an examination.

Each ends up analyzed, not validated, unreadable, outside the body, or not analyzed.
"""

import statistics
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from endoserve.streams.presence import decide_coverage_status
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.summary_pb2 import Coverage, Summary

# An interval between frames is a gap if it exceeds GAP_FACTOR typical intervals and MIN_GAP_MS.
GAP_FACTOR = 4
MIN_GAP_MS = 250
MAX_FRAME_DURATION_MS = 2000  # whatever the frame rate, a frame represents no more than this
STILL_DURATION_MS = 1000  # the weight of a still image, relative to a recording's frames
INTERVAL_WINDOW = 9  # the typical interval is the median of this many
MAX_OMISSION_COUNT = 1000  # bounds the memory of a stream whose frames fail in many ways

type Status = pb.AnalysisStatus.ValueType


class _State(NamedTuple):
    polyp_status: Status
    bleeding_status: Status
    is_outside_body: bool = False


_MISSING = _State(pb.ANALYSIS_STATUS_SKIPPED, pb.ANALYSIS_STATUS_SKIPPED)


def is_outside_body(findings: pb.Findings) -> bool:
    """Returns whether a frame is certainly outside the body. A doubtful one is unreadable."""
    return findings.quality == pb.QUALITY_OUTSIDE_BODY


class Account:
    """The time that an examination spent in each state, and what was omitted from it."""

    def __init__(self) -> None:
        self._durations_ms: defaultdict[_State, float] = defaultdict(float)
        self._omissions = Counter[tuple[str, str]]()  # by name and cause
        self._has_unknown_duration = False
        self._elapsed_ms = 0.0
        self._recording = _RecordingState()

    def start_recording(self) -> None:
        """Marks the next frame's time as unrelated to the last frame's."""
        self._durations_ms = self._collect_durations_ms()
        self._recording = _RecordingState()

    def add_frame(self, findings: pb.Findings, name: str = "", cause: str = "") -> None:
        """Records a frame. If it failed, it is an omission of the input `name`, due to `cause`."""
        state = _State(findings.polyp_status, findings.bleeding_status, is_outside_body(findings))
        if pb.ANALYSIS_STATUS_FAILED in (state.polyp_status, state.bleeding_status):
            self._count_omission(name, cause or "a model failed")
        if not findings.HasField("time_ms"):
            self._durations_ms[state] += STILL_DURATION_MS
            return
        recording = self._recording
        if recording.open_frames and findings.time_ms > recording.time_ms:
            self._close_interval(findings.time_ms - recording.time_ms, findings.modality)
        recording.time_ms = findings.time_ms
        recording.open_frames[state] += 1

    def add_omission(
        self, name: str, cause: str, duration_ms: float | None = None, *, is_gap: bool = False
    ) -> None:
        """Records content of the input `name` that was not analyzed: the examination is incomplete.

        `duration_ms` is None if it is unknown. `is_gap` means that it lies between frames of the
        current recording, where it may have been counted already.
        """
        self._count_omission(name, cause)
        if duration_ms is None:
            self._has_unknown_duration = True
            duration_ms = 0 if is_gap else STILL_DURATION_MS
        elif is_gap:
            counted_ms = min(duration_ms, self._recording.unexplained_gap_ms)
            self._recording.unexplained_gap_ms -= counted_ms
            duration_ms -= counted_ms
        self._durations_ms[_MISSING] += duration_ms

    def discard_last_gap(self) -> None:
        """Removes the gap before the last frame, whose timestamp turned out to be wrong."""
        gap_ms, self._recording.last_gap_ms = self._recording.last_gap_ms, 0
        self._recording.unexplained_gap_ms -= gap_ms
        self._durations_ms[_MISSING] -= gap_ms
        self._elapsed_ms -= gap_ms

    def write_summary(self, summary: Summary) -> None:
        """Sets the duration, the completeness, the omissions and the coverages of `summary`."""
        summary.duration_ms = self._elapsed_ms
        summary.complete = not self._omissions
        summary.coverage_is_upper_bound = self._has_unknown_duration
        for (name, cause), count in self._omissions.items():
            summary.omissions.add(name=_escape_text(name), cause=_escape_text(cause), count=count)
        durations_ms = self._collect_durations_ms()
        for index, coverage in enumerate((summary.polyp_coverage, summary.bleeding_coverage)):
            coverage.CopyFrom(_build_coverage(durations_ms, index, summary.complete))

    def _count_omission(self, name: str, cause: str) -> None:
        key = name, cause
        if key not in self._omissions and len(self._omissions) >= MAX_OMISSION_COUNT:
            key = "", "further inputs were not analysed"
        self._omissions[key] += 1

    def _close_interval(self, interval_ms: float, modality: int) -> None:
        """Divides the time until the next frame between the open frames and a gap."""
        recording = self._recording
        frame_count = recording.open_frames.total()
        frame_interval_ms = covered_ms = interval_ms / frame_count
        # A capsule varies its frame rate with its speed.
        if (
            frame_interval_ms > MIN_GAP_MS
            and recording.intervals_ms
            and modality != MODALITY_CAPSULE
        ):
            typical_ms = statistics.median_low(recording.intervals_ms)
            if frame_interval_ms > GAP_FACTOR * typical_ms:
                covered_ms = typical_ms
        covered_ms = min(covered_ms, MAX_FRAME_DURATION_MS)
        for state, count in recording.open_frames.items():
            self._durations_ms[state] += count * covered_ms
        recording.open_frames.clear()
        recording.intervals_ms.append(frame_interval_ms)
        recording.last_gap_ms = frame_count * (frame_interval_ms - covered_ms)
        recording.unexplained_gap_ms += recording.last_gap_ms
        self._durations_ms[_MISSING] += recording.last_gap_ms
        self._elapsed_ms += interval_ms

    def _collect_durations_ms(self) -> defaultdict[_State, float]:
        """Also weights the last frames, which have no successor, by the typical interval."""
        durations_ms = self._durations_ms.copy()
        typical_ms = statistics.median_low(self._recording.intervals_ms or [STILL_DURATION_MS])
        for state, count in self._recording.open_frames.items():
            durations_ms[state] += count * min(typical_ms, MAX_FRAME_DURATION_MS)
        return durations_ms


class _RecordingState:
    def __init__(self) -> None:
        self.time_ms = 0.0
        self.open_frames = Counter[_State]()  # the frames at `time_ms`, not yet weighted
        self.intervals_ms = deque[float](maxlen=INTERVAL_WINDOW)
        self.last_gap_ms = 0.0
        self.unexplained_gap_ms = 0.0  # counted as missing, and matched by no omission


def _build_coverage(durations_ms: dict[_State, float], index: int, complete: bool) -> Coverage:
    """Builds the coverage of the analysis whose status is field `index` of `_State`."""
    inside_ms: defaultdict[int, float] = defaultdict(float)
    outside_ms = 0.0
    for state, duration_ms in durations_ms.items():
        if state.is_outside_body:
            outside_ms += duration_ms
        else:
            inside_ms[state[index]] += duration_ms

    if total_ms := sum(inside_ms.values()):
        coverage = Coverage(
            analysed=inside_ms.pop(pb.ANALYSIS_STATUS_ANALYSED, 0) / total_ms,
            not_validated=inside_ms.pop(pb.ANALYSIS_STATUS_NOT_VALIDATED, 0) / total_ms,
            unreadable=inside_ms.pop(pb.ANALYSIS_STATUS_UNREADABLE, 0) / total_ms,
            not_analysed=max(sum(inside_ms.values()), 0) / total_ms,
            outside_body=outside_ms / (outside_ms + total_ms),
        )
    elif outside_ms:
        coverage = Coverage(unreadable=1, outside_body=1)
    else:
        coverage = Coverage(not_analysed=1)
    if any(state[index] == pb.ANALYSIS_STATUS_NOT_REQUESTED for state in durations_ms):
        coverage.status = pb.ANALYSIS_STATUS_NOT_REQUESTED
    else:
        coverage.status = decide_coverage_status(coverage, complete=complete)
    return coverage


def _escape_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # a file name need not be valid UTF-8
