"""One live examination: its frames, its gaps, and whether the scope has left the body."""

import copy
import secrets
from datetime import datetime

from endoserve.analysis.options import AnalysisOptions
from endoserve.live.capture import CapturedFrame
from endoserve.reports.formatting import format_time
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFailure, InputFile, InputFrame
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.review_pb2 import Review

MIN_INSIDE_MS = 1000  # a shorter run of frames inside the body may be the scene model's error
MIN_OMISSION_MS = 1000  # a shorter gap only lowers the analyzed fraction
NO_VIDEO, NO_ANALYSIS = "no video arrived", "the analysis was unavailable"
_OUTSIDE_QUALITIES = pb.QUALITY_OUTSIDE_BODY, pb.QUALITY_POSSIBLY_OUTSIDE_BODY
# A processor without a scope shows these too.
_UNINFORMATIVE_QUALITIES = (
    pb.QUALITY_UNSPECIFIED,
    pb.QUALITY_DARK,
    pb.QUALITY_NO_FIELD_OF_VIEW,
    pb.QUALITY_FROZEN,
)


def has_alert(findings: pb.Findings) -> bool:
    """Returns whether a polyp or bleeding is alerting."""
    return findings.bleeding.alert or any(polyp.alert for polyp in findings.polyps)


def is_inside_body(findings: pb.Findings) -> bool:
    """Returns whether a frame is evidence that the scope is inside the body."""
    excluded_qualities = *_OUTSIDE_QUALITIES, *_UNINFORMATIVE_QUALITIES
    return findings.quality not in excluded_qualities or has_alert(findings)


class Examination:
    """Accumulates a `Study`, whose times count from `start_ms` on the capture's clock."""

    def __init__(self, options: AnalysisOptions, start_ms: float) -> None:
        now = datetime.now().astimezone()
        # The suffix separates rooms that share an output directory.
        name = f"live-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.study = Study(name, options, include_thumbnails=True)
        self.review = Review(date=now.date().isoformat())
        self.start_ms = self.last_analyzed_ms = start_ms
        self.left_body_ms: float | None = None  # None while the scope is inside
        self.is_established = False  # until then, any frame that is not inside discards it
        self.has_scene = False  # whether a model can tell that the scope is outside
        self.suggested_caecum_ms: float | None = None  # as of the latest checkpoint
        self.alerted_track_ids: set[int] = set()
        self._input_file = InputFile(0, name, name, name, is_recording=True)
        self.study.input_files.append(self._input_file)
        self._inside_since_ms: float | None = None
        self._frame_count = 0

    def add_result(self, result: FrameResult[CapturedFrame], gap_cause: str) -> None:
        """Adds the next frame. `gap_cause` explains a gap since the last analyzed frame."""
        source, findings = result.source, result.findings
        findings.time_ms = source.time_ms - self.start_ms
        findings.frame_id = f"frame {self._frame_count}"
        frame = InputFrame(
            lambda full_size=False: source.get_frame(),
            findings.time_ms,
            input_file=self._input_file,
            index=self._frame_count,
        )
        self.study.add_result(
            FrameResult(frame, findings, self._frame_count, result.outcome, result.detail)
        )
        self._frame_count += 1
        for polyp in findings.polyps:
            self.alerted_track_ids.difference_update(polyp.merged_track_ids)
            if polyp.alert:
                self.alerted_track_ids.add(polyp.track_id)
        if findings.width:  # the models ran
            self._add_gap(self.study, source.time_ms, gap_cause, duration_ms=0)
            self.last_analyzed_ms = source.time_ms
            self._update_location(findings, source.time_ms)

    def mark_caecum(self, time_ms: float | None = None) -> None:
        """Marks the caecum at `time_ms` from the start, or by default at the latest frame."""
        self.review.caecum_ms = self.study.timeline.times_ms[-1] if time_ms is None else time_ms

    def add_omission(self, cause: str) -> None:
        """Records that a part of unknown duration is missing."""
        self.study.add_failure(InputFailure("", cause, is_gap=True))

    def record_open_gap(self, time_ms: float, gap_cause: str) -> None:
        """Records a gap that is still open at `time_ms`."""
        if self.left_body_ms is None or gap_cause != NO_VIDEO:  # else the processor was turned off
            self._add_open_gap(self.study, time_ms, gap_cause)

    def create_checkpoint(self, time_ms: float, gap_cause: str) -> Study:
        """Returns a copy of the study, marked as incomplete: it is what a crash leaves behind."""
        study = copy.deepcopy(self.study)
        self._add_open_gap(study, time_ms, gap_cause)
        elapsed_text = format_time(time_ms - self.start_ms)
        cause = f"the examination had not ended when this report was saved, at {elapsed_text}"
        study.add_failure(InputFailure("", cause, is_gap=True))
        return study

    def _add_open_gap(self, study: Study, time_ms: float, cause: str) -> None:
        uncounted_ms = time_ms - self.start_ms - study.timeline.times_ms[-1]
        self._add_gap(study, time_ms, cause, max(uncounted_ms, 0))

    def _add_gap(self, study: Study, end_ms: float, cause: str, duration_ms: float) -> None:
        """`duration_ms` is the part of the gap that the frames' times do not account for."""
        if end_ms - self.last_analyzed_ms >= MIN_OMISSION_MS:
            start, end = (format_time(ms - self.start_ms) for ms in (self.last_analyzed_ms, end_ms))
            message = f"not analysed from {start} to {end}: {cause}"
            study.add_failure(InputFailure("", message, duration_ms=duration_ms))

    def _update_location(self, findings: pb.Findings, time_ms: float) -> None:
        self.has_scene |= findings.scene.HasField("outside_body")
        if is_inside_body(findings):
            if self._inside_since_ms is None:
                self._inside_since_ms = time_ms
            if has_alert(findings) or time_ms - self._inside_since_ms >= MIN_INSIDE_MS:
                self.is_established, self.left_body_ms = True, None
        elif findings.quality in _OUTSIDE_QUALITIES:
            self._inside_since_ms = None
            if self.left_body_ms is None:
                self.left_body_ms = time_ms
