import cv2
import numpy as np
import pytest

from endoserve.frames.frame import Frame
from endoserve.frames.motion import is_same_image
from tests.support.samples import pan_view, render_screen


def add_noise(rgb, sigma, seed):
    noise = sigma * np.random.default_rng(seed).standard_normal(rgb.shape, np.float32)
    return Frame.from_rgb((rgb + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("sigma", [0, 3, 8])
def test_noise_is_distinguished_from_motion(sigma):
    reference = add_noise(render_screen(), sigma, 0)
    assert is_same_image(reference, add_noise(render_screen(), sigma, 1))
    assert not is_same_image(reference, add_noise(pan_view(render_screen(), 3, 0), sigma, 1))


def test_clock_outside_view_is_ignored():
    with_clock = cv2.putText(render_screen().copy(), "10:15:01", (20, 300), 0, 1, (255,) * 3, 2)
    assert is_same_image(Frame.from_rgb(render_screen()), Frame.from_rgb(with_clock))


def test_change_of_resolution_is_change():
    frames = [Frame.from_rgb(render_screen(size_wh)) for size_wh in ((960, 540), (480, 270))]
    assert not is_same_image(*frames)
