import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endoserve.analysis.masks import render_binary_mask
from endoserve.analysis.postprocessing.maps import extract_regions
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import reduce_to_working_size
from tests.support.fakes import make_blob_map
from tests.support.samples import render_screen


@given(
    width=st.integers(300, 1400),
    height=st.integers(300, 1100),
    left=st.integers(0, 500),
    top=st.integers(0, 90),
    x=st.floats(0.15, 0.85),
    y=st.floats(0.15, 0.85),
)
def test_region_maps_back_to_source_coordinates(width, height, left, top, x, y):
    rgb = np.zeros((height + top, width + left, 3), np.uint8)
    rgb[top:, left:] = 200, 60, 40
    disk_xy, radius = (int(left + x * width), int(top + y * height)), min(width, height) // 10
    cv2.circle(rgb, disk_xy, radius, (255, 240, 40), -1)
    frame = Frame(reduce_to_working_size(rgb), width + left, height + top)
    probabilities = frame.get_view((144, 144))[..., 1] / np.float32(255)
    (region,) = extract_regions(probabilities, frame, 0.59, 0.001)

    center, tolerance = region.compute_center(), max(width, height) / 144
    assert np.hypot(center.x - disk_xy[0], center.y - disk_xy[1]) < tolerance
    outline = region.trace_outline()
    radii = [np.hypot(point.x - disk_xy[0], point.y - disk_xy[1]) for point in outline]
    assert radii == pytest.approx([radius] * len(radii), abs=1.5 * tolerance)
    mask = render_binary_mask([region.encode_mask()], (frame.width, frame.height))
    assert np.argwhere(mask).mean(axis=0)[::-1] == pytest.approx(disk_xy, abs=tolerance)


def test_center_of_ring_is_inside_region():
    ring = make_blob_map((0.5, 0.5), radius=0.3) - make_blob_map((0.5, 0.5), radius=0.2)
    (region,) = extract_regions(ring, Frame(render_screen(), 960, 540), 0.5, 0.001)
    center = region.compute_center()
    assert render_binary_mask([region.encode_mask()], (960, 540))[int(center.y), int(center.x)]


def test_region_enclosed_by_ring_is_separate():
    disk, hole, outer = (make_blob_map((0.5, 0.5), radius=radius) for radius in (0.1, 0.2, 0.3))
    frame = Frame(render_screen(), 960, 540)
    regions = extract_regions(outer - hole + disk, frame, 0.5, 0.001)
    expected_areas = np.pi * 288**2 * np.array([0.3**2 - 0.2**2, 0.1**2])
    assert [region.area for region in regions] == pytest.approx(expected_areas, rel=0.03)
