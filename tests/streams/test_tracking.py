import cv2
import numpy as np
import pytest

from endoserve.analysis.masks import render_binary_mask
from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.streams.processor import analyze_stream
from tests.support.fakes import build_scripted_pipeline, make_blob_map
from tests.support.samples import pan_view, render_clean_screen, render_screen
from tests.support.streams import (
    LEFT_XY,
    RIGHT_XY,
    SMALL_SIZE_WH,
    build_moving_sources,
    build_ordered_pipeline,
    build_source,
    iterate_async,
    run_map_stream,
    run_scripted_stream,
    run_stream,
)

EMPTY_MAP, LEFT_MAP = make_blob_map(), make_blob_map(LEFT_XY)
WHOLE_MAP = make_blob_map((0.475, 0.5), radius=0.15)
SPLIT_MAP = make_blob_map(LEFT_XY, RIGHT_XY)
THREE_PART_MAP = make_blob_map(LEFT_XY, RIGHT_XY, (0.475, 0.4))
THRESHOLD = build_scripted_pipeline().cards["localizer"].get_threshold("score")
WEAK_SCORE = max(0.8 * THRESHOLD, (0.5 + THRESHOLD) / 2)


def list_track_ids(output):
    return [sorted(polyp.track_id for polyp in findings.polyps) for findings in output.findings]


async def test_polyp_keeps_its_track_through_motion_blur_and_a_gap(analyzer):
    def pan_frame(rgb, index):
        return pan_view(rgb, -9 * index, 60 * np.sin(index / 5))

    frames = [pan_frame(render_screen(), index) for index in range(40)]
    frames[10:13] = [cv2.blur(rgb, (45, 5)) for rgb in frames[10:13]]
    frames[20:30] = [pan_frame(render_clean_screen(), index) for index in range(20, 30)]
    output = await run_stream(analyzer.pipeline, [build_source(rgb) for rgb in frames])
    (track,) = output.summary.polyps
    assert track.alerted and track.frames >= 26 and track.last_ms == pytest.approx(1300)
    assert next(findings.time_ms for findings in output.findings if findings.polyps[0].alert) < 150


async def test_adjacent_polyps_keep_separate_tracks():
    output = await run_scripted_stream(
        [[RIGHT_XY], [LEFT_XY, RIGHT_XY], [LEFT_XY], [LEFT_XY, RIGHT_XY]]
    )
    polyps = [polyp for findings in output.findings for polyp in findings.polyps]
    tracks_by_x = sorted({(round(polyp.center.x), polyp.track_id) for polyp in polyps})
    assert [track_id for _, track_id in tracks_by_x] == [2, 1]


async def test_long_gap_starts_a_new_track_and_counts_as_not_analyzed():
    sources = [build_source(render_screen(SMALL_SIZE_WH), time_ms) for time_ms in (0, 40, 60_000)]
    summary = (await run_scripted_stream([[LEFT_XY]] * 3, sources)).summary
    assert [track.id for track in summary.polyps] == [1, 2]
    assert summary.polyp_coverage.not_analysed > 0.8


async def test_frame_size_change_keeps_the_track():
    sources = [build_source(render_screen(SMALL_SIZE_WH)), build_source(render_screen())]
    output = await run_scripted_stream([[LEFT_XY]] * 2, sources)
    assert len(output.summary.polyps) == 1


async def test_track_ids_start_at_first_track_id():
    pipeline = build_scripted_pipeline(localizer=make_blob_map(LEFT_XY))
    output = await run_stream(pipeline, build_moving_sources(1), first_track_id=7)
    assert output.findings[0].polyps[0].track_id == output.summary.polyps[0].id == 7


async def test_split_outline_is_one_polyp():
    maps = [WHOLE_MAP] * 3 + [SPLIT_MAP, LEFT_MAP, THREE_PART_MAP] * 2 + [WHOLE_MAP]
    output = await run_map_stream(maps)
    assert list_track_ids(output) == [[1]] * 10
    assert [(sighting.frames, sighting.alerted) for sighting in output.summary.polyps] == [(10, 1)]


async def test_joined_polyp_has_the_mask_of_every_part():
    pipeline = build_ordered_pipeline(localizer=iter([WHOLE_MAP, SPLIT_MAP]).__next__)
    options = AnalysisOptions(include_masks=True, include_heat_maps=True)
    sources = iterate_async(build_moving_sources(2))
    results = [item async for item in analyze_stream(pipeline, sources, options, StreamOptions())]
    (polyp,) = results[-1].findings.polyps
    for mask in polyp.mask, polyp.heat_map:
        label_count, _ = cv2.connectedComponents(
            render_binary_mask([mask], SMALL_SIZE_WH).view(np.uint8)
        )
        assert label_count == 3  # the background, and two parts


async def test_polyp_that_first_appears_in_parts_becomes_one_sighting():
    output = await run_map_stream([THREE_PART_MAP] * 5 + [WHOLE_MAP] * 15 + [THREE_PART_MAP])
    (sighting,) = output.summary.polyps
    assert sorted([sighting.id, *sighting.merged_ids]) == [1, 2, 3]
    assert (sighting.frames, output.summary.polyp_conclusion.present_count) == (21, 1)
    (polyp,) = output.findings[-1].polyps
    assert (polyp.track_id, polyp.merged_track_ids) == (sighting.id, sighting.merged_ids)


async def test_two_polyps_keep_their_tracks_through_a_long_merged_outline():
    maps = [SPLIT_MAP] * 8 + [WHOLE_MAP] * 20 + [SPLIT_MAP]
    output = await run_map_stream(maps, build_moving_sources(len(maps), 200))
    assert list_track_ids(output)[-1] == [1, 2]
    assert [sighting.alerted for sighting in output.summary.polyps] == [True, True]


async def test_parts_that_stay_separate_become_two_polyps():
    output = await run_map_stream([WHOLE_MAP] + [SPLIT_MAP] * 8, build_moving_sources(9, 200))
    assert list_track_ids(output) == [[1]] * 6 + [[1, 2]] * 3


async def test_weak_detection_continues_a_track_but_starts_none():
    far_map = WEAK_SCORE * make_blob_map((0.7, 0.7))
    maps = [WEAK_SCORE * LEFT_MAP] + [LEFT_MAP] * 2 + [WEAK_SCORE * LEFT_MAP + far_map] * 9
    output = await run_map_stream(maps, build_moving_sources(len(maps), 400))
    assert list_track_ids(output) == [[]] + [[1]] * 9 + [[]] * 2
    (polyp,) = output.findings[9].polyps
    assert polyp.alert and polyp.score < THRESHOLD and polyp.HasField("pathology")


async def test_weak_detections_raise_no_alert():
    output = await run_map_stream([LEFT_MAP] + [WEAK_SCORE * LEFT_MAP] * 8 + [LEFT_MAP])
    assert [(sighting.frames, sighting.alerted) for sighting in output.summary.polyps] == [(10, 0)]


async def test_brief_track_does_not_take_the_detection_of_an_alerted_one():
    maps = [LEFT_MAP] * 6 + [make_blob_map(LEFT_XY, (0.52, 0.5)), make_blob_map((0.465, 0.5))]
    assert list_track_ids(await run_map_stream(maps))[-2:] == [[1, 2], [1]]
