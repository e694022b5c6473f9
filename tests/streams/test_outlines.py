import numpy as np

from endoserve.analysis.geometry import box_to_xyxy
from tests.support.fakes import make_blob_map
from tests.support.streams import build_moving_sources, run_map_stream


async def compute_boxes(maps, interval_ms):
    output = await run_map_stream(maps, build_moving_sources(len(maps), interval_ms))
    return np.array([box_to_xyxy(findings.polyps[0].box) for findings in output.findings])


async def test_jitter_is_damped():
    maps = [make_blob_map((0.5, 0.5), radius=0.12), make_blob_map((0.505, 0.5), radius=0.14)] * 6
    smoothed, unsmoothed = [await compute_boxes(maps, interval_ms) for interval_ms in (33, 1000)]
    assert smoothed[4:].std(axis=0).sum() < 0.35 * unsmoothed[4:].std(axis=0).sum()


async def test_fast_motion_is_followed_without_lag():
    maps = [make_blob_map((0.3 + 0.05 * index, 0.5), radius=0.1) for index in range(8)]
    smoothed, unsmoothed = [await compute_boxes(maps, interval_ms) for interval_ms in (33, 1000)]
    assert np.abs(smoothed - unsmoothed).max() < 2
