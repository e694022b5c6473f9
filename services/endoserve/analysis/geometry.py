"""Boxes in source coordinates: pixels of the frame as the client sent it."""

import numpy as np

from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb


def xyxy_to_box(xyxy: Array) -> pb.Box:
    """Converts (x_min, y_min, x_max, y_max) to a Box message."""
    x_min, y_min, x_max, y_max = xyxy.tolist()
    return pb.Box(x_min=x_min, y_min=y_min, x_max=x_max, y_max=y_max)


def box_to_xyxy(box: pb.Box) -> Array:
    """Converts a Box message to (x_min, y_min, x_max, y_max)."""
    return np.array([box.x_min, box.y_min, box.x_max, box.y_max])


def get_view_xyxy(frame: Frame) -> Array:
    """Returns the bounding box of the field of view, in source coordinates."""
    return np.ravel(np.array(frame.field_of_view.xyxy).reshape(2, 2) * frame.source_scale_xy)
