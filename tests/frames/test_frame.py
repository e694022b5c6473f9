from unittest.mock import patch

import numpy as np

from endoserve.frames.field_of_view import FieldOfView
from endoserve.frames.frame import Frame
from tests.support.samples import render_screen


def test_view_and_tissue_mask_share_one_drawn_mask():
    frame, size_wh = Frame.from_rgb(render_screen()), (160, 160)
    with patch.object(
        FieldOfView, "draw_mask", autospec=True, side_effect=FieldOfView.draw_mask
    ) as draw_mask:
        view, mask = frame.get_view(size_wh), frame.get_tissue_mask(size_wh)
    assert draw_mask.call_count == 1
    assert not view[mask == 0].any()
    assert np.array_equal(view, frame.crop_region(frame.field_of_view.xyxy, size_wh))
