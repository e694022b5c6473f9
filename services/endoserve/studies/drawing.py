"""Drawing primitives that thumbnails and overlays share."""

from collections.abc import Iterable

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.v1 import findings_pb2 as pb

type Rgb = tuple[int, int, int]

# Neither color occurs in tissue, and color-blind readers can distinguish them.
POLYP_RGB: Rgb = 0, 255, 120
BLEEDING_RGB: Rgb = 60, 160, 255


def get_outline_xy(outline: Iterable[pb.Point]) -> Array:
    """Returns the points of `outline` as an array of shape (n, 2)."""
    return np.array([(point.x, point.y) for point in outline])


def draw_outlines(rgb: Array, outlines_xy: list[Array], color: Rgb) -> None:
    """Draws closed polygons on `rgb` in place, with a line width that suits its height."""
    polygons = [np.rint(outline).astype(np.int32) for outline in outlines_xy]
    cv2.polylines(rgb, polygons, True, color, max(2, round(len(rgb) / 320)), cv2.LINE_AA)


def encode_jpeg(rgb: Array, quality: int = 90) -> bytes:
    """Encodes `rgb` as a JPEG."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
