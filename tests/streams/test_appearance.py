import cv2
import numpy as np
import pytest

from endoserve.frames.synthetic import POLYP_XY, render_synthetic_view
from tests.support.fakes import make_blob_map
from tests.support.streams import build_source, run_map_stream

SIZE = 270
POLYP_RADIUS = 0.125
VIEW = cv2.resize(render_synthetic_view(blood=False), (SIZE, SIZE), interpolation=cv2.INTER_AREA)


def render_polyp(seed, center_xy=POLYP_XY, angle_degrees=0, scale=1.0, exposure=1.0):
    """Returns an image and its localizer map. `seed` changes only the texture of the tissue."""
    noise = np.random.default_rng(seed).standard_normal((SIZE, SIZE), np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), 3)
    rgb = exposure * VIEW * (1 + 0.08 * texture / texture.std())[..., None]
    matrix = cv2.getRotationMatrix2D(np.multiply(POLYP_XY, SIZE), angle_degrees, scale)
    matrix[:, 2] += np.subtract(center_xy, POLYP_XY) * SIZE
    rgb = cv2.warpAffine(rgb, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)
    return rgb.clip(0, 255).astype(np.uint8), make_blob_map(center_xy, radius=scale * POLYP_RADIUS)


async def run_scenes(*scenes):
    """Runs three frames of each scene, given as its start in ms, its image and its map."""
    sources = [
        build_source(rgb, start_ms + 100 * index)
        for start_ms, rgb, _ in scenes
        for index in range(3)
    ]
    return await run_map_stream([scene[2] for scene in scenes for _ in range(3)], sources)


async def test_returning_polyp_continues_its_track():
    returned = render_polyp(1, (0.4, 0.6), angle_degrees=70, scale=0.8, exposure=0.8)
    output = await run_scenes((0, *render_polyp(1)), (3000, *render_polyp(2)), (8000, *returned))
    first, second = output.summary.polyps
    assert (first.frames, first.last_ms, second.frames) == (6, 8200, 3)
    assert [(polyp.track_id, polyp.alert) for polyp in output.findings[6].polyps] == [(1, True)]


@pytest.mark.parametrize("seed", range(2, 6))
async def test_other_polyp_of_the_same_shape_and_color_gets_its_own_track(seed):
    output = await run_scenes((0, *render_polyp(1)), (3000, *render_polyp(seed)))
    assert output.summary.polyp_conclusion.present_count == 2


async def test_identical_polyp_after_a_long_absence_gets_its_own_track():
    output = await run_scenes((0, *render_polyp(1)), (40_000, *render_polyp(1)))
    assert output.summary.polyp_conclusion.present_count == 2


async def test_polyp_that_is_recognized_late_is_merged_into_its_earlier_sighting():
    rgb, localizer_map = render_polyp(1)
    unrecognizable_rgb, _ = render_polyp(2)
    output = await run_scenes(
        (0, rgb, localizer_map),
        (3000, unrecognizable_rgb, localizer_map),
        (3300, rgb, localizer_map),
    )
    (sighting,) = output.summary.polyps
    assert (sighting.id, sighting.merged_ids, sighting.frames) == (1, [2], 9)
