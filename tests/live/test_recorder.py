"""Examinations and their reports, from scripted findings on a simulated clock."""

import shutil

import pytest

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.status import build_unanalyzed_findings
from endoserve.live import display as display_module
from endoserve.live.capture import CapturedFrame
from endoserve.live.display import RoomDisplay
from endoserve.live.recorder import ExaminationRecorder
from endoserve.settings import LiveSettings
from endoserve.streams.result import FrameResult
from endoserve.studies.review import apply_review
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.review_pb2 import Review
from tests.support.studies import FRAME, OUTSIDE_BODY, build_frame_findings, build_polyp_fields

INTERVAL_MS = 100
SCENE = pb.Scene(outside_body=pb.SceneLabel())
POLYP = build_polyp_fields(1)


class SimulatedRoom:
    def __init__(self, directory):
        self.directory, self.time_ms = directory, 1e6
        settings = LiveSettings(report=directory, exit_delay_s=5)
        self.recorder = ExaminationRecorder(AnalysisOptions(), settings)
        self.display = RoomDisplay(self.recorder)

    async def add_frames(self, duration_s, is_analyzed=True, **fields):
        for _ in range(round(1000 * duration_s / INTERVAL_MS)):
            self.time_ms += INTERVAL_MS
            findings = build_unanalyzed_findings(AnalysisOptions(), pb.ANALYSIS_STATUS_SKIPPED)
            if is_analyzed:
                findings = build_frame_findings(**{"scene": SCENE} | fields)
            result = FrameResult(CapturedFrame(lambda: FRAME, time_ms=self.time_ms), findings)
            self.recorder.add_result(result)
            self.display.record_capture(result.source)
            if is_analyzed:
                self.display.show_result(result)
        await self.advance_time(0)

    async def advance_time(self, duration_s):
        self.time_ms += 1000 * duration_s
        await self.recorder.update_reports(self.time_ms)

    def read_reports(self):
        return [path.read_text() for path in self.directory.iterdir()]


@pytest.fixture
async def room(tmp_path, monkeypatch):
    room = SimulatedRoom(tmp_path / "reports")
    monkeypatch.setattr(display_module, "get_time_ms", lambda: room.time_ms)
    await room.add_frames(1, **OUTSIDE_BODY)
    return room


async def test_report_is_incomplete_until_the_scope_has_left_the_body(room):
    await room.add_frames(4)
    (checkpoint,) = room.read_reports()
    assert "had not ended" in checkpoint and "none found" not in checkpoint
    room.recorder.examination.mark_caecum()
    await room.add_frames(2, **OUTSIDE_BODY)  # a brief exit, as to retrieve a polyp
    await room.add_frames(4)
    await room.add_frames(3, **OUTSIDE_BODY)
    await room.advance_time(3)  # the processor is turned off
    (report,) = room.read_reports()
    assert "none found" in report and "had not ended" not in report
    assert "0:06.0" in report  # the withdrawal time
    assert room.recorder.last_report_text.endswith("Polyps: none found. Bleeding: none found")


async def test_each_patient_gets_a_report_and_a_flicker_gets_none(room):
    for fields in (POLYP, {}):
        await room.add_frames(2, **fields)
        await room.add_frames(3, **OUTSIDE_BODY)
        await room.add_frames(0.3)
        await room.add_frames(3, **OUTSIDE_BODY)
        await room.add_frames(0.3)
        await room.add_frames(6, **OUTSIDE_BODY)
    assert sorted("1 polyp" in report for report in room.read_reports()) == [False, True]


async def test_gaps_are_named_and_counted_once(room):
    await room.add_frames(2)
    await room.advance_time(3)
    await room.add_frames(2)
    await room.add_frames(3, is_analyzed=False)
    await room.add_frames(2)
    await room.advance_time(3)
    study = room.recorder.examination.study
    room.recorder.finish_examination(room.time_ms)
    summary = study.build_summary()
    assert [omission.cause for omission in summary.omissions] == [
        "not analysed from 0:01.9 to 0:05.0: no video arrived",
        "not analysed from 0:06.9 to 0:10.0: the analysis was unavailable",
        "not analysed from 0:11.9 to 0:14.9: no video arrived",
    ]
    assert summary.polyp_coverage.analysed == pytest.approx(6 / 15)


async def test_unobserved_start_and_end_are_omissions(tmp_path):
    room = SimulatedRoom(tmp_path)
    await room.add_frames(2)
    room.recorder.finish_examination(room.time_ms, is_interrupted=True)
    await room.recorder.save_reports()
    (report,) = room.read_reports()
    assert "the start is missing: the analysis began with the scope inside the body" in report
    assert "the end is missing: the analysis was stopped with the scope inside the body" in report
    assert "indeterminate (incomplete analysis" in report and "none found" not in report


async def test_merged_track_is_counted_once_and_its_number_is_not_reused(room):
    rejoined = build_polyp_fields(1)
    rejoined["polyps"][0].merged_track_ids.append(2)
    for fields in POLYP, build_polyp_fields(2), rejoined:
        await room.add_frames(0.5, **fields)
    examination = room.recorder.examination
    assert examination.alerted_track_ids == {1}
    reviewed = apply_review(examination.study, Review(missed_polyps=[{}]))
    assert [lesion.number for lesion in reviewed.lesions["polyp"]] == [1, 3]


async def test_failed_write_is_displayed_and_retried(room):
    shutil.rmtree(room.directory)
    await room.add_frames(2, **POLYP)
    await room.add_frames(6, **OUTSIDE_BODY)
    assert (await room.display.build_message())["warning"] == "The report cannot be saved"
    room.directory.mkdir()
    await room.advance_time(1)
    assert "1 polyp" in room.read_reports()[0] and not room.recorder.write_error


async def test_display_is_clear_only_for_a_recent_analyzed_frame(room):
    async def get_fields(*keys):
        message = await room.display.build_message()
        return tuple(message.get(key) for key in keys)

    assert await get_fields("state", "picture") == ("outside", None)
    await room.add_frames(1, **POLYP)
    assert await get_fields("state", "alertCount") == ("alert", 1)
    await room.add_frames(0.1, status=pb.ANALYSIS_STATUS_FAILED)
    assert await get_fields("state") == ("limited",)
    await room.add_frames(0.1)
    assert await get_fields("state") == ("clear",)
    await room.advance_time(1)
    assert await get_fields("state", "detail", "picture") == ("fault", "No video", None)
    await room.add_frames(3, is_analyzed=False)
    assert await get_fields("state", "detail") == ("fault", "No result from the models")
    await room.add_frames(0.1, **POLYP)
    assert await get_fields("state", "alertCount") == ("alert", 2)
