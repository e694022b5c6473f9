"""Blacks out the pixels of a screen that may identify a patient."""

import math

import cv2
import numpy as np

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.arrays import Array
from endoserve.frames.field_of_view import THUMBNAIL_HEIGHT, FieldOfView, Xyxy, find_fields_of_view
from endoserve.streams.account import is_outside_body
from endoserve.v1 import findings_pb2 as pb


def redact_screen(rgb: Array, findings: pb.Findings, *, show_screen: bool = False) -> Array:
    """Returns a copy of `rgb`, at any scale, that is black outside the analyzed endoscope images.

    `show_screen` keeps the rest of the screen, except an image that is outside the body. A frame
    that is outside the body, or that was not analyzed and so could be, is always black.
    """
    if is_outside_body(findings) or not findings.width:
        return np.zeros(rgb.shape, rgb.dtype)
    boxes = [findings.field_of_view] if findings.HasField("field_of_view") else []
    scale_xy = np.divide(rgb.shape[1::-1], (findings.width, findings.height))
    boxes_xyxy = [
        box_to_xyxy(box) * np.tile(scale_xy, 2)
        for box in (*boxes, *findings.additional_fields_of_view)
    ]
    redacted = rgb.copy() if show_screen else np.zeros(rgb.shape, rgb.dtype)
    # Findings have only boxes, and a processor also prints text in a box's masked corners.
    for view in find_fields_of_view(rgb):
        regions_xyxy = [region for box in boxes_xyxy if (region := _intersect_view(view, box))]
        if show_screen and view.found and not regions_xyxy:
            margin = math.ceil(len(rgb) / THUMBNAIL_HEIGHT)  # the precision of a view's box
            x_min, y_min, x_max, y_max = np.add(view.xyxy, [-margin] * 2 + [margin] * 2).clip(0)
            redacted[y_min:y_max, x_min:x_max] = 0
        elif view.found and not show_screen:
            for x_min, y_min, x_max, y_max in regions_xyxy:
                window = np.s_[y_min:y_max, x_min:x_max]
                mask = view.draw_mask((x_min, y_min, x_max, y_max), (x_max - x_min, y_max - y_min))
                cv2.copyTo(rgb[window], mask, redacted[window])
    return redacted


def _intersect_view(view: FieldOfView, box_xyxy: Array) -> Xyxy | None:
    """Returns the intersection of the view's box and `box_xyxy`, or None if it is empty."""
    box = np.rint(box_xyxy).astype(int)
    x_min, y_min = np.maximum(view.xyxy[:2], box[:2]).tolist()
    x_max, y_max = np.minimum(view.xyxy[2:], box[2:]).tolist()
    return (x_min, y_min, x_max, y_max) if x_min < x_max and y_min < y_max else None
