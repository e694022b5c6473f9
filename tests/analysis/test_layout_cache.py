import itertools

import cv2
import numpy as np
import pytest

from endoserve.analysis.layout_cache import MAX_REUSE_COUNT, LayoutCache
from endoserve.frames.frame import Frame
from tests.support.samples import render_clean_screen, render_screen

VIEW_XYXY = 330, 20, 950, 520
BEIGE = 225, 205, 170


def render_layout(
    views_xyxy=(VIEW_XYXY,), panel=None, background=0, size_wh=(960, 540), source=None
):
    """Renders views, and a `panel` of (xyxy, color) over them, with JPEG artifacts."""
    view = (render_clean_screen() if source is None else source)[:, 285:]
    rgb = np.full((*size_wh[::-1], 3), background, np.uint8)
    for left, top, right, bottom in views_xyxy:
        image = cv2.resize(view, (right - left, bottom - top))
        np.copyto(rgb[top:bottom, left:right], image, where=image.max(axis=2, keepdims=True) > 20)
    if panel:
        (left, top, right, bottom), color = panel
        rgb[top:bottom, left:right] = color
        cv2.putText(rgb, "PATIENT", (left + 12, top + 40), 0, 0.7, (235,) * 3, 2)
    encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def is_reused(cache, rgb):
    frame = Frame.from_rgb(rgb)
    return cache.assign_fields_of_view(frame) is not frame


def describe_views(frame):
    fields_of_view = [view.field_of_view for view in frame.split_views()]
    return [(field.xyxy, field.outline_xy.tolist(), field.insets_xyxy) for field in fields_of_view]


@pytest.mark.parametrize("background", [0, 16, BEIGE])
def test_layout_is_reused_while_only_tissue_changes(background):
    cache = LayoutCache()
    assert not is_reused(cache, render_layout(background=background))
    assert is_reused(cache, render_layout(background=background, source=render_screen(blood=False)))


@pytest.mark.parametrize("background", [0, BEIGE])
def test_no_layout_is_reused_for_another(background):
    layouts = {
        "one view": {},
        "smaller": {"views_xyxy": [(350, 35, 930, 505)]},
        "moved": {"views_xyxy": [(310, 20, 930, 520)]},
        "second view": {"views_xyxy": [VIEW_XYXY, (10, 150, 300, 385)]},
        "split": {"views_xyxy": [(330, 150, 630, 390), (650, 150, 950, 390)]},
        "full screen": {"views_xyxy": [(0, 0, 960, 540)]},
        "no view": {"views_xyxy": []},
        "gray panel": {"panel": ((500, 200, 700, 320), 90)},
        "beige panel": {"panel": ((500, 200, 700, 320), BEIGE)},
        "small panel": {"panel": ((600, 200, 710, 280), (20, 40, 130))},
        "corner inset": {"panel": ((250, 380, 450, 540), (40, 180, 140))},
        "other size": {"size_wh": (1000, 540)},
    }
    frames = {
        name: Frame.from_rgb(render_layout(background=background, **layouts[name]))
        for name in layouts
    }
    stale_transitions = []
    for first, second in itertools.permutations(frames, 2):
        cache = LayoutCache()
        cache.assign_fields_of_view(frames[first])
        frame = cache.assign_fields_of_view(frames[second])
        if describe_views(frame) != describe_views(frames[second]):
            stale_transitions.append((first, second))
    assert stale_transitions == []


def test_view_that_was_partly_dark_grows_when_lit():
    lit = render_layout()
    partly_dark = lit.copy()
    partly_dark[:, :450] = 0
    cache = LayoutCache()
    assert not is_reused(cache, partly_dark) and not is_reused(cache, lit)


def test_layout_expires():
    cache, rgb = LayoutCache(), render_layout()
    reuses = [is_reused(cache, rgb) for _ in range(MAX_REUSE_COUNT + 3)]
    assert reuses == [False, *[True] * MAX_REUSE_COUNT, False, True]
