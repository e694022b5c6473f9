"""One polyp's state in a stream, and the detections that are assigned to it.

A box here is a 2x2 array, [[x_min, y_min], [x_max, y_max]], in fractions of the field of view,
so that a change of frame size does not move a track.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from endoserve.analysis.geometry import box_to_xyxy, get_view_xyxy
from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.streams.alerts import MAX_ABSENCE_MS, AlertTimer
from endoserve.streams.appearance import compute_descriptor
from endoserve.streams.outlines import OutlineFilter
from endoserve.streams.pathology_pool import PathologyPool
from endoserve.v1 import findings_pb2 as pb

MAX_SPLIT_MS = 1000  # parts that are separate for longer are different polyps
MAX_DESCRIPTOR_COUNT = 32
DESCRIPTOR_INTERVAL_MS = 100


@dataclass(eq=False)
class Detection:
    """A polyp in one frame. A weak one scores below the threshold, and cannot start a track."""

    polyp: pb.Polyp
    frame: Frame
    is_weak: bool = False

    @cached_property
    def box(self) -> Array:
        """The bounding box, in fractions of the field of view."""
        start_xy, end_xy = get_view_xyxy(self.frame).reshape(2, 2)
        corners_xy = box_to_xyxy(self.polyp.box).reshape(2, 2)
        return np.asarray((corners_xy - start_xy) / (end_xy - start_xy))

    @cached_property
    def descriptor(self) -> Array:
        """The appearance descriptor."""
        return compute_descriptor(self.frame, box_to_xyxy(self.polyp.box))


@dataclass(eq=False)
class Track:
    """One polyp's position, history, appearance and pathology."""

    box: Array
    first_seen_ms: float
    last_seen_ms: float  # detected, or covered by another track's outline
    id: int = 0  # 0 until the track is first reported
    camera_shift_xy: Array = field(default_factory=lambda: np.zeros(2))  # since `box` was detected
    has_alerted: bool = False
    last_detected_ms: float = -math.inf
    covered_since_ms: float | None = None
    merged_ids: list[int] = field(default_factory=list)
    descriptors: deque[Array] = field(default_factory=lambda: deque(maxlen=MAX_DESCRIPTOR_COUNT))
    alert_timer: AlertTimer = field(default_factory=AlertTimer)
    pathology_pool: PathologyPool = field(default_factory=PathologyPool)
    outline_filter: OutlineFilter = field(default_factory=OutlineFilter)
    _next_descriptor_ms: float = -math.inf
    # The last detection that was neither split nor a fragment, moved with the camera.
    _whole_box: Array = field(default_factory=lambda: np.zeros((2, 2)))
    _last_whole_ms: float = -math.inf

    def is_live(self, time_ms: float) -> bool:
        """Returns whether the track is recent enough to be matched by position."""
        return time_ms - self.last_seen_ms <= MAX_ABSENCE_MS

    def apply_camera_shift(self, shift_xy: Array) -> None:
        """Moves the predicted position by `shift_xy`."""
        self.camera_shift_xy += shift_xy
        self._whole_box = self._whole_box + shift_xy

    def list_enclosing_boxes(self, time_ms: float) -> list[Array]:
        """Returns the boxes in which a further detection is a part of this polyp."""
        if time_ms - self._last_whole_ms > MAX_SPLIT_MS:
            return []
        return [self._whole_box, *self.get_predicted_boxes()]

    def get_predicted_boxes(self) -> Array:
        """Returns the last box, and that box moved with the camera.

        Phase correlation can be wrong, as when the polyp moves against its background.
        """
        return np.array([self.box, self.box + self.camera_shift_xy])

    def compute_distance(self, box: Array, time_ms: float) -> float:
        """Returns a normalized distance to `box`: below 1 if it may be this polyp."""
        offsets_xy = self.get_predicted_boxes().mean(axis=1) - box.mean(axis=0)
        size = max(np.ptp(box, axis=0).max(), np.ptp(self.box, axis=0).max())
        absence_s = (time_ms - self.last_detected_ms) / 1000
        max_distance = 0.5 * size + 0.04 + 0.2 * min(absence_s, 0.75)
        return float(np.hypot(*offsets_xy.T).min() / max_distance)

    def record_detections(self, parts: list[Detection], time_ms: float) -> None:
        """Updates the track with its `parts` in the frame at `time_ms`, if there are any."""
        is_strong = any(not part.is_weak for part in parts)
        self.alert_timer.record_detection(is_strong, time_ms)
        self.has_alerted |= self.alert_timer.is_alerting
        if not parts:
            return
        corners_xy = np.concatenate([part.box for part in parts])
        self.box = np.array([corners_xy.min(axis=0), corners_xy.max(axis=0)])
        self.camera_shift_xy, self.covered_since_ms = np.zeros(2), None
        self.last_seen_ms = self.last_detected_ms = time_ms
        is_fragment = (
            compute_area(self.box) < 0.5 * compute_area(self._whole_box)
            and time_ms - self._last_whole_ms <= MAX_SPLIT_MS
        )
        if len(parts) == 1 and not is_fragment:
            self._whole_box, self._last_whole_ms = self.box, time_ms
            if is_strong and time_ms >= self._next_descriptor_ms:
                self.descriptors.append(parts[0].descriptor)
                self._next_descriptor_ms = time_ms + DESCRIPTOR_INTERVAL_MS

    def merge_track(self, other: Track) -> None:
        """Records that `other` is the same polyp as this track."""
        self.merged_ids += [other.id, *other.merged_ids] if other.id else []
        self.has_alerted |= other.has_alerted


def compute_area(box: Array) -> float:
    """Returns the area of `box`, as a fraction of the field of view."""
    return float((box[1] - box[0]).prod())


def compute_containment(inner: Array, outer: Array) -> float:
    """Returns the fraction of box `inner` inside box `outer`. For a stack of boxes, the highest."""
    start_xy = np.maximum(inner[..., 0, :], outer[..., 0, :])
    end_xy = np.minimum(inner[..., 1, :], outer[..., 1, :])
    intersections = (end_xy - start_xy).clip(0).prod(axis=-1)
    return float(np.max(intersections / np.ptp(inner, axis=-2).prod(axis=-1)))
