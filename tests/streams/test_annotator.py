import numpy as np
import pytest

from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import build_scripted_pipeline
from tests.support.samples import pan_view, render_screen
from tests.support.streams import (
    LEFT_XY,
    SMALL_SIZE_WH,
    build_moving_sources,
    build_source,
    run_scripted_stream,
    run_stream,
)


async def test_pathology_is_pooled_over_readable_frames_only():
    sources = [*build_moving_sources(2), build_source(render_screen(SMALL_SIZE_WH) // 6, 70)]
    probabilities = iter([0.9, 0.7, 0.0])
    output = await run_scripted_stream([[LEFT_XY]] * 3, sources, pathology=probabilities.__next__)
    pooled = [findings.polyps[0].pathology for findings in output.findings]
    assert [pathology.adenoma_probability for pathology in pooled] == pytest.approx([0.9, 0.8, 0.8])
    assert output.summary.polyps[0].pathology == pooled[-1]


async def test_frozen_image_becomes_unreadable():
    sources = [build_source(render_screen(SMALL_SIZE_WH), 500 * index) for index in range(6)]
    output = await run_stream(build_scripted_pipeline(), sources + build_moving_sources(2)[1:])
    is_frozen = [findings.quality == pb.QUALITY_FROZEN for findings in output.findings]
    assert is_frozen == [0, 0, 0, 0, 1, 1, 0]
    assert output.findings[5].polyp_status == pb.ANALYSIS_STATUS_UNREADABLE


@pytest.mark.parametrize("noise_sigma", [2, 6])
@pytest.mark.parametrize(("shift_per_frame", "is_frozen"), [(0, True), (1, False)])
async def test_sensor_noise_is_not_motion(noise_sigma, shift_per_frame, is_frozen):
    rng, sources = np.random.default_rng(0), []
    for index in range(12):
        rgb = pan_view(render_screen(SMALL_SIZE_WH), shift_per_frame * index, 0)
        noisy = (rgb + rng.normal(0, noise_sigma, rgb.shape)).clip(0, 255).astype(np.uint8)
        sources.append(build_source(noisy, 250 * index))
    output = await run_stream(build_scripted_pipeline(), sources)
    assert output.findings[-1].quality == (pb.QUALITY_FROZEN if is_frozen else pb.QUALITY_OK)
