"""Joins the parts of a polyp's outline, and smooths it over time."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from endoserve.analysis.geometry import box_to_xyxy, xyxy_to_box
from endoserve.analysis.masks import encode_mask, render_grayscale_mask
from endoserve.arrays import Array
from endoserve.v1 import findings_pb2 as pb

TIME_CONSTANT_MS = 80
MAX_JITTER_FRACTION = 0.1  # of the polyp's size; a larger displacement is followed without lag
_POINT_COUNT = 48
_CYCLIC_SHIFTS = np.add.outer(np.arange(_POINT_COUNT), np.arange(_POINT_COUNT)) % _POINT_COUNT


def join_polyps(parts: Sequence[pb.Polyp]) -> pb.Polyp:
    """Returns one polyp that encloses `parts`, with the center and pathology of the first."""
    polyp = pb.Polyp()
    polyp.CopyFrom(parts[0])
    if len(parts) == 1:
        return polyp
    corners_xy = np.reshape([box_to_xyxy(part.box) for part in parts], (-1, 2))
    box_xyxy = np.concatenate([corners_xy.min(axis=0), corners_xy.max(axis=0)])
    points_xy = np.concatenate([_get_outline_xy(part) for part in parts]).astype(np.float32)
    _set_outline(polyp, cv2.convexHull(points_xy, clockwise=True)[:, 0], box_xyxy)
    polyp.score = max(part.score for part in parts)
    polyp.found_by[:] = dict.fromkeys(name for part in parts for name in part.found_by)
    if polyp.HasField("mask"):
        polyp.mask.CopyFrom(_join_masks([part.mask for part in parts], box_xyxy, binary=True))
    if polyp.HasField("heat_map"):
        heat_maps = [part.heat_map for part in parts]
        polyp.heat_map.CopyFrom(_join_masks(heat_maps, box_xyxy, binary=False))
    return polyp


class OutlineFilter:
    """A low-pass filter on one track's outline. It damps jitter, and follows real motion."""

    def __init__(self) -> None:
        self._points_xy: Array | None = None
        self._size_wh = 0, 0
        self._time_ms = 0.0

    def smooth_outline(self, polyp: pb.Polyp, size_wh: tuple[int, int], time_ms: float) -> None:
        """Replaces the outline and box of `polyp`, which is in a frame of `size_wh`."""
        points_xy = _resample_outline(_get_outline_xy(polyp))
        if self._points_xy is not None and size_wh == self._size_wh:
            gain = 1 - math.exp((self._time_ms - time_ms) / TIME_CONSTANT_MS)
            smoothed_xy = _blend_outlines(self._points_xy, points_xy, gain).clip(0, size_wh)
            center_xy = polyp.center.x, polyp.center.y
            # An outline that excludes the marker is out of date, so the filter restarts.
            if cv2.pointPolygonTest(smoothed_xy.astype(np.float32), center_xy, False) > 0:
                points_xy = smoothed_xy
                box_xyxy = np.concatenate([points_xy.min(axis=0), points_xy.max(axis=0)])
                _set_outline(polyp, points_xy, box_xyxy)
        self._points_xy, self._size_wh, self._time_ms = points_xy, size_wh, time_ms


def _blend_outlines(previous_xy: Array, current_xy: Array, gain: float) -> Array:
    """Filters the position and the shape separately, so that motion does not distort the shape."""
    previous_center_xy, center_xy = previous_xy.mean(axis=0), current_xy.mean(axis=0)
    shape_xy = current_xy - center_xy
    candidates_xy = (previous_xy - previous_center_xy)[_CYCLIC_SHIFTS]
    previous_shape_xy = candidates_xy[np.square(candidates_xy - shape_xy).sum(axis=(1, 2)).argmin()]
    step_xy = center_xy - previous_center_xy
    max_jitter = MAX_JITTER_FRACTION * max(np.ptp(current_xy, axis=0).max(), 1)
    position_gain = np.clip(np.hypot(*step_xy) / max_jitter, gain, 1)
    position_xy = previous_center_xy + position_gain * step_xy
    return np.asarray(position_xy + previous_shape_xy + gain * (shape_xy - previous_shape_xy))


def _resample_outline(points_xy: Array) -> Array:
    """Returns `_POINT_COUNT` evenly spaced points of a closed polygon."""
    closed_xy = np.vstack([points_xy, points_xy[:1]])
    lengths = np.concatenate([[0], np.hypot(*np.diff(closed_xy, axis=0).T).cumsum()])
    positions = np.linspace(0, lengths[-1], _POINT_COUNT, endpoint=False)
    return np.column_stack([np.interp(positions, lengths, values) for values in closed_xy.T])


def _join_masks(masks: Sequence[pb.Mask], box_xyxy: Array, *, binary: bool) -> pb.Mask:
    x_min, y_min, x_max, y_max = np.rint(box_xyxy).astype(int).tolist()
    canvas = render_grayscale_mask(masks, (x_max, y_max))
    return encode_mask(canvas[y_min:, x_min:], box_xyxy, binary=binary)


def _get_outline_xy(polyp: pb.Polyp) -> Array:
    return np.array([(point.x, point.y) for point in polyp.outline])


def _set_outline(polyp: pb.Polyp, points_xy: Array, box_xyxy: Array) -> None:
    del polyp.outline[:]
    polyp.outline.extend(pb.Point(x=x, y=y) for x, y in points_xy.tolist())
    polyp.box.CopyFrom(xyxy_to_box(box_xyxy))
