from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from endoserve.errors import BadInputError
from endoserve.frames.media import decode_still
from endoserve.frames.source import FrameSource
from tests.support.samples import encode_image, render_screen


def test_frame_is_decoded_once():
    decoder = Mock(side_effect=partial(decode_still, encode_image(format="BMP")))
    source = FrameSource(decoder)
    assert source.get_frame() is source.get_frame()
    assert np.array_equal(source.get_full_size_rgb(), render_screen())
    assert decoder.call_count == 1


def test_reduced_frame_provides_full_size_pixels():
    rgb = render_screen((1920, 1080))
    source = FrameSource(partial(decode_still, encode_image(rgb, "BMP")))
    assert source.get_frame().rgb.shape == (540, 960, 3)
    assert np.array_equal(source.get_full_size_rgb(), rgb)


def test_error_source_raises_its_message():
    with pytest.raises(BadInputError, match="the frame is damaged"):
        FrameSource.from_error("the frame is damaged").get_frame()
