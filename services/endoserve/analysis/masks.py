"""Encodes and renders Mask messages: PNG patches positioned in the source frame."""

from collections.abc import Iterable

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.v1 import findings_pb2 as pb


def encode_mask(patch: Array, box_xyxy: Array, *, binary: bool) -> pb.Mask:
    """Resizes a uint8 `patch` to `box_xyxy`, and encodes it as a 1-bit or 8-bit PNG."""
    x_min, y_min, x_max, y_max = np.rint(box_xyxy).astype(int).tolist()
    patch = cv2.resize(patch, (max(1, x_max - x_min), max(1, y_max - y_min)))
    if binary:
        patch = cv2.threshold(patch, 127, 255, cv2.THRESH_BINARY)[1]
    png = cv2.imencode(".png", patch, [cv2.IMWRITE_PNG_BILEVEL, int(binary)])[1]
    return pb.Mask(x=x_min, y=y_min, png=png.tobytes())


def render_grayscale_mask(masks: Iterable[pb.Mask], size_wh: tuple[int, int]) -> Array:
    """Renders the pixelwise maximum of `masks` as a uint8 image of `size_wh`."""
    canvas = np.zeros(size_wh[::-1], np.uint8)
    for mask in masks:
        patch = np.asarray(cv2.imdecode(np.frombuffer(mask.png, np.uint8), cv2.IMREAD_GRAYSCALE))
        window = canvas[mask.y : mask.y + patch.shape[0], mask.x : mask.x + patch.shape[1]]
        np.maximum(window, patch[: window.shape[0], : window.shape[1]], out=window)
    return canvas


def render_binary_mask(masks: Iterable[pb.Mask], size_wh: tuple[int, int]) -> Array:
    """Renders the union of `masks` as a boolean image of `size_wh`."""
    return render_grayscale_mask(masks, size_wh) > 0
