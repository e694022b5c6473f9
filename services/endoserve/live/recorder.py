"""Divides a live stream into examinations, and keeps their reports on disk."""

import asyncio
import copy
import logging
from contextlib import suppress

from endoserve.analysis.options import AnalysisOptions
from endoserve.live.capture import CapturedFrame
from endoserve.live.examination import (
    MIN_OMISSION_MS,
    NO_ANALYSIS,
    NO_VIDEO,
    Examination,
    is_inside_body,
)
from endoserve.reports.formatting import format_study_results
from endoserve.reports.writer import ReportWriter
from endoserve.settings import LiveSettings, OutputSettings
from endoserve.streams.result import FrameResult
from endoserve.studies.examination_times import compute_examination_times
from endoserve.studies.inputs import format_cause
from endoserve.studies.study import Study
from endoserve.v1.review_pb2 import Review

logger = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_MS = 3000
MAX_GAP_MS = 5 * 60_000  # after a longer gap, the video may be of the next patient
MISSING_START = "the start is missing: the analysis began with the scope inside the body"
MISSING_END = "the end is missing: the analysis was stopped with the scope inside the body"


class ExaminationRecorder:
    """Starts an examination when the scope enters the body, and ends it when the scope leaves."""

    def __init__(self, options: AnalysisOptions, settings: LiveSettings) -> None:
        self.examination: Examination | None = None
        self.finished_count = 0
        self.last_report_text = ""
        self.write_error: OSError | None = None  # of the latest attempt
        self._options, self._exit_delay_ms = options, 1000 * settings.exit_delay_s
        self._writer = ReportWriter(OutputSettings(report=settings.report, fhir=settings.fhir))
        self._unsaved: list[Examination] = []
        self._last_checkpoint_ms = 0.0
        self._last_analyzed_ms: float | None = None
        self._last_frame_ms: float | None = None
        self._first_unanalyzed_ms: float | None = None  # since the last analyzed frame
        self._was_outside = False  # no frame has shown the inside since one that did not

    def add_result(self, result: FrameResult[CapturedFrame]) -> None:
        """Adds the next frame, analyzed or not. Outside an examination, nothing of it is kept."""
        findings, time_ms = result.findings, result.source.time_ms
        if not self.examination and is_inside_body(findings):
            self._start_examination(result)
        if examination := self.examination:
            examination.add_result(result, self._get_gap_cause())
            if findings.width and not (examination.is_established or is_inside_body(findings)):
                self.examination = None
        self._last_frame_ms = time_ms
        if findings.width:
            self._last_analyzed_ms, self._first_unanalyzed_ms = time_ms, None
            self._was_outside = not is_inside_body(findings)
        elif self._first_unanalyzed_ms is None:
            self._first_unanalyzed_ms = time_ms

    def finish_examination(self, time_ms: float, *, is_interrupted: bool = False) -> None:
        """Ends the current examination, if there is one. `save_reports` writes its report."""
        if not (examination := self.examination):
            return
        examination.record_open_gap(time_ms, self._get_gap_cause())
        if is_interrupted and examination.has_scene and examination.left_body_ms is None:
            examination.add_omission(MISSING_END)
        self._unsaved.append(examination)
        self.examination = None
        self.finished_count += 1

    async def update_reports(self, time_ms: float) -> None:
        """Ends the examination if that is due, and writes each report that is due."""
        if examination := self.examination:
            outside_ms = time_ms - (examination.left_body_ms or time_ms)
            gap_ms = time_ms - examination.last_analyzed_ms
            if outside_ms >= self._exit_delay_ms or gap_ms >= MAX_GAP_MS:
                if examination.is_established:
                    self.finish_examination(time_ms)
                self.examination = None
        with suppress(OSError):  # it is in `write_error`, and the next call retries
            await self.save_reports()
            if time_ms - self._last_checkpoint_ms >= CHECKPOINT_INTERVAL_MS:
                await self._save_checkpoint(time_ms)

    async def save_reports(self) -> None:
        """Writes the report of each finished examination. Raises OSError if one fails."""
        while self._unsaved:
            study = self._unsaved[0].study
            await self._write_study(study, self._unsaved[0].review)
            del self._unsaved[0]
            polyp_text, bleeding_text = format_study_results(study.build_summary())
            self.last_report_text = f"{study.name}. Polyps: {polyp_text}. Bleeding: {bleeding_text}"
            logger.info("saved the report of %s", study.name)

    async def _save_checkpoint(self, time_ms: float) -> None:
        if not (examination := self.examination) or not examination.is_established:
            return
        self._last_checkpoint_ms = time_ms
        study = examination.create_checkpoint(time_ms, self._get_gap_cause())
        if times := compute_examination_times(study.timeline):
            examination.suggested_caecum_ms = times.suggested_caecum_ms
        await self._write_study(study, copy.copy(examination.review))

    async def _write_study(self, study: Study, review: Review) -> None:
        try:
            await asyncio.to_thread(self._writer.write_study, study, review)
        except OSError as error:
            if not self.write_error:
                logger.error("cannot save the report: %s; retrying", format_cause(error))
            self.write_error = error
            raise
        self.write_error = None

    def _start_examination(self, result: FrameResult[CapturedFrame]) -> None:
        time_ms = result.source.time_ms
        self.examination = Examination(self._options, time_ms)
        gap_ms = time_ms - (self._last_analyzed_ms or self._first_unanalyzed_ms or time_ms)
        can_see_entry = result.findings.scene.HasField("outside_body")
        if gap_ms >= MIN_OMISSION_MS or (can_see_entry and not self._was_outside):
            self.examination.add_omission(MISSING_START)

    def _get_gap_cause(self) -> str:
        """Returns the cause of the time since the last analyzed frame."""
        if self._first_unanalyzed_ms is None or self._last_frame_ms is None:
            return NO_VIDEO
        has_video = self._last_frame_ms - self._first_unanalyzed_ms >= MIN_OMISSION_MS / 2
        return NO_ANALYSIS if has_video else NO_VIDEO
