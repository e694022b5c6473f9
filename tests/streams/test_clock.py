import math
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endoserve.errors import BadInputError
from endoserve.streams import clock
from endoserve.streams.clock import StreamClock
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.summary_pb2 import PRESENCE_INDETERMINATE, PRESENCE_PRESENT
from tests.support.fakes import build_scripted_pipeline, make_blob_map
from tests.support.samples import render_screen
from tests.support.streams import (
    LEFT_XY,
    SMALL_SIZE_WH,
    build_findings,
    build_moving_sources,
    build_source,
    open_stream,
    run_scripted_stream,
    run_stream,
    summarize_findings,
)

INTERVAL_MS = 1000 / 30
FAULT_INDEX = 6
# Each maps a frame's index and its true time to the timestamp that the sender gives.
FAULTY_CLOCKS = {
    "always zero": lambda index, time_ms: 0,
    "stalls": lambda index, time_ms: min(time_ms, FAULT_INDEX * INTERVAL_MS),
    "stalls and catches up": lambda index, time_ms: 200 if 6 <= index < 16 else time_ms,
    "pauses": lambda index, time_ms: min(time_ms, 200) if index < 16 else time_ms - 300,
    "coarse": lambda index, time_ms: 250 * (time_ms // 250),
    "in seconds": lambda index, time_ms: time_ms / 1000,
    "in epoch seconds": lambda index, time_ms: 1.8e9 + time_ms / 1000,
    "in epoch nanoseconds": lambda index, time_ms: 1.8e18 + time_ms * 1e6,
    "steps back a little": lambda index, time_ms: time_ms - 600 * (index >= FAULT_INDEX),
    "steps back far": lambda index, time_ms: time_ms - 3.6e6 * (index >= FAULT_INDEX),
    "steps to epoch time": lambda index, time_ms: time_ms + 1.8e12 * (index >= FAULT_INDEX),
    "one slightly late": lambda index, time_ms: time_ms + 900 * (index == FAULT_INDEX),
    "one an hour late": lambda index, time_ms: time_ms + 3.6e6 * (index == FAULT_INDEX),
    "one huge": lambda index, time_ms: 1e300 if index == FAULT_INDEX else time_ms,
    "one zero": lambda index, time_ms: 0 if index == FAULT_INDEX else time_ms + 60_000,
    "one NaN": lambda index, time_ms: math.nan if index == FAULT_INDEX else time_ms,
}


def assign_times(timestamps, modality="colonoscopy", live=False):
    stream_clock = StreamClock(modality, live=live)
    return [stream_clock.assign_time(timestamp).time_ms for timestamp in timestamps]


def test_reordered_frame_is_held_and_a_reset_clock_continues():
    times_ms = assign_times([5000, 5066, 5033, 5100, 0, 40])
    assert times_ms == pytest.approx([5000, 5066, 5066, 5100, 5133, 5173], abs=1)


@pytest.mark.parametrize(
    "timestamps",
    [
        [0, 40, 80, 20_000, 20_040],
        [0, 0, 40, 40, 80, 80, 120, 120],
        [0, 1, 2, 3, 4, 5, 38, 71],
        [0, 10_000, 20_000, 30_000, 40_000, 50_000],
        [1.8e12 + 40 * index for index in range(6)],
    ],
    ids=["gap", "duplicates", "burst", "sparse", "epoch"],
)
def test_plausible_timestamps_are_unchanged(timestamps):
    assert assign_times(timestamps) == timestamps


@pytest.mark.parametrize("fault", FAULTY_CLOCKS)
async def test_faulty_clock_still_alerts_and_has_true_coverage(fault):
    sources = build_moving_sources(20)
    for index, source in enumerate(sources):
        source.time_ms = FAULTY_CLOCKS[fault](index, source.time_ms)
    output = await run_scripted_stream([[]] * 7 + [[LEFT_XY]] * 7 + [[]] * 6, sources)
    assert [sighting.alerted for sighting in output.summary.polyps] == [True]
    assert output.summary.polyp_conclusion.presence == PRESENCE_PRESENT
    assert output.summary.polyp_coverage.analysed == pytest.approx(1)
    assert output.summary.duration_ms == pytest.approx(19 * INTERVAL_MS, abs=4 * INTERVAL_MS)


@pytest.mark.parametrize("fault", ["always zero", "in seconds", "stalls", "steps back a little"])
def test_faulty_clock_does_not_hide_unreadable_frames(fault):
    times_ms = assign_times(FAULTY_CLOCKS[fault](index, index * INTERVAL_MS) for index in range(20))
    statuses = [pb.ANALYSIS_STATUS_ANALYSED] * 6 + [pb.ANALYSIS_STATUS_UNREADABLE] * 14
    frames = map(build_findings, times_ms, statuses, strict=True)
    summary = summarize_findings(frames).build_summary()
    assert summary.polyp_coverage.unreadable == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(("modality", "interval_s"), [("colonoscopy", 0.04), ("capsule", 0.5)])
def test_clock_in_seconds_keeps_its_gaps(modality, interval_s):
    timestamps_s = [interval_s * index + 30 * (index >= 8) for index in range(12)]
    expected_ms = [1000 * timestamp_s for timestamp_s in timestamps_s]
    assert assign_times(timestamps_s, modality)[4:] == pytest.approx(expected_ms[4:])


@pytest.mark.parametrize("rate_hz", [10, 30, 60])
@pytest.mark.parametrize("start_ms", [0, 800])
def test_clock_with_whole_seconds_converges_to_the_frame_rate(rate_hz, start_ms):
    true_times_ms = [start_ms + 1000 * index / rate_hz for index in range(10 * rate_hz)]
    times_ms = assign_times(1000 * (time_ms // 1000) for time_ms in true_times_ms)
    assert times_ms[-1] - times_ms[-1 - 4 * rate_hz] == pytest.approx(4000, rel=0.05)


def test_initial_burst_is_not_taken_for_seconds_for_long():
    times_ms = assign_times([0, 0.1, 0.2, 0.3, 0.4, 40, 80, 120, 160])
    assert times_ms[-1] - times_ms[-2] == pytest.approx(40)


def test_live_jump_is_a_gap_only_if_the_frames_arrive_that_late(monkeypatch):
    timestamps = [0, 40, 3_600_000, 3_600_040]
    monkeypatch.setattr(clock, "monotonic", count(0, 0.04).__next__)
    assert assign_times(timestamps, live=True) == pytest.approx([0, 40, 80, 120])
    monkeypatch.setattr(clock, "monotonic", iter([0, 0.04, 3600, 3600.04]).__next__)
    assert assign_times(timestamps, live=True) == timestamps


@pytest.mark.parametrize("units_per_ms", [1e3, 1e6])
@pytest.mark.parametrize("rate_hz", [25, 120])
def test_live_clock_in_a_smaller_unit_follows_the_arrivals(monkeypatch, units_per_ms, rate_hz):
    monkeypatch.setattr(clock, "monotonic", count(0, 1 / rate_hz).__next__)
    times_ms = assign_times(
        [index * units_per_ms * 1000 / rate_hz for index in range(9)], live=True
    )
    assert times_ms[-1] - times_ms[2] == pytest.approx(6000 / rate_hz)


@pytest.mark.parametrize("units_per_ms", [1e3, 1e6])
@pytest.mark.parametrize(("frame_count", "expected_result_count"), [(6, 6), (40, 31)])
async def test_recorded_clock_in_a_smaller_unit_fails_with_the_cause(
    units_per_ms, frame_count, expected_result_count
):
    pipeline, responses = build_scripted_pipeline(localizer=make_blob_map(LEFT_XY)), []
    sources = build_moving_sources(frame_count, units_per_ms * INTERVAL_MS)
    with pytest.raises(BadInputError, match="must be in milliseconds"):
        async for response in open_stream(pipeline, sources):
            responses.append(response)
    summary = responses[-1].summary
    assert summary.frames == expected_result_count and summary.polyps
    assert "microseconds" in summary.omissions[0].cause


async def test_stalled_clock_does_not_hide_a_frozen_image():
    sources = [build_source(render_screen(SMALL_SIZE_WH), 0) for _ in range(90)]
    output = await run_stream(build_scripted_pipeline(), sources)
    assert output.findings[-1].quality == pb.QUALITY_FROZEN
    assert output.summary.polyp_conclusion.presence == PRESENCE_INDETERMINATE


@given(st.lists(st.none() | st.floats() | st.floats(0, 3) | st.integers(0, 3000), max_size=40))
def test_time_is_finite_never_decreases_and_never_stalls_for_long(timestamps):
    times_ms = assign_times(timestamps)
    assert all(map(math.isfinite, times_ms)) and times_ms == sorted(times_ms)
    later_times_ms = times_ms[clock.MAX_HELD_FRAMES + 1 :]
    assert all(earlier < later for earlier, later in zip(times_ms, later_times_ms, strict=False))
