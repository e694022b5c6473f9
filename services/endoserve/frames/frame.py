"""A decoded frame, and the crops of it that models receive."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.anatomy import Anatomy
from endoserve.frames.field_of_view import FieldOfView, Xyxy, find_fields_of_view
from endoserve.frames.resolution import reduce_to_working_size, resize_image

MIN_REGION_SIZE = 8


@dataclass
class Frame:
    """A decoded frame.

    `width` and `height` are the source's size, in which findings are reported. `rgb` is the
    working image, which may be smaller. `declared_anatomy` comes from a DICOM header.
    """

    rgb: Array
    width: int
    height: int
    declared_anatomy: Anatomy | None = None
    _views: dict[tuple[int, int], Array] = field(default_factory=dict, init=False, repr=False)
    _masks: dict[tuple[int, int], Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_rgb(cls, rgb: Array, full_size: bool = False) -> Self:
        """Creates a frame from source pixels, reduced to the working size unless `full_size`."""
        return cls(rgb if full_size else reduce_to_working_size(rgb), rgb.shape[1], rgb.shape[0])

    @cached_property
    def _fields_of_view(self) -> list[FieldOfView]:
        return find_fields_of_view(self.rgb)

    @cached_property
    def _extra_views(self) -> list[Frame]:
        return [self.with_fields_of_view([extra]) for extra in self._fields_of_view[1:]]

    @property
    def field_of_view(self) -> FieldOfView:
        """The area of the largest image on the screen, in working pixels."""
        return self._fields_of_view[0]

    @property
    def source_scale_xy(self) -> Array:
        """Source pixels per working pixel."""
        return np.array([self.width / self.rgb.shape[1], self.height / self.rgb.shape[0]])

    def with_fields_of_view(self, fields_of_view: list[FieldOfView]) -> Frame:
        """Returns a frame that shares these pixels, with the given fields of view, main first."""
        frame = replace(self)
        frame._fields_of_view = fields_of_view
        return frame

    def split_views(self) -> list[Frame]:
        """Returns one frame for each image on the screen, largest first, starting with this one.

        They share the pixels and the coordinate system, and differ in `field_of_view`.
        """
        return [self, *self._extra_views]

    def select_view(self, box_xyxy: Array) -> Frame:
        """Returns the frame of `split_views` that is nearest to a box, given in source pixels."""
        center_xy = (np.reshape(box_xyxy, (2, 2)).mean(axis=0) / self.source_scale_xy).tolist()
        return max(
            self.split_views(),
            key=lambda view: cv2.pointPolygonTest(
                view.field_of_view.outline_xy.astype(np.float32), center_xy, True
            ),
        )

    def crop_region(self, region_xyxy: Xyxy, size_wh: tuple[int, int]) -> Array:
        """Returns a resized region of the working image, black outside the field of view."""
        mask = self.field_of_view.draw_mask(region_xyxy, size_wh)
        return self._crop_with_mask(region_xyxy, size_wh, mask)

    def get_view(self, size_wh: tuple[int, int]) -> Array:
        """Returns the field of view at `size_wh`, black outside its outline. Cached per size."""
        if size_wh not in self._views:
            mask = self.get_tissue_mask(size_wh)
            self._views[size_wh] = self._crop_with_mask(self.field_of_view.xyxy, size_wh, mask)
        return self._views[size_wh]

    def get_tissue_mask(self, size_wh: tuple[int, int]) -> Array:
        """Returns a mask that is 255 where `get_view(size_wh)` shows tissue. Cached per size."""
        if size_wh not in self._masks:
            self._masks[size_wh] = self.field_of_view.draw_mask(self.field_of_view.xyxy, size_wh)
        return self._masks[size_wh]

    def compute_square_region(self, box_xyxy: Array, margin: float) -> Xyxy:
        """Returns a square around a box, `margin` times as wide, inside the field of view.

        `box_xyxy` is in source pixels, and the result is in working pixels.
        """
        corners = np.reshape(box_xyxy, (2, 2)) / self.source_scale_xy
        view_start, view_end = np.reshape(self.field_of_view.xyxy, (2, 2))
        square_size = max(np.ptp(corners, axis=0).max() * margin, MIN_REGION_SIZE)
        size_wh = np.minimum(square_size, view_end - view_start)
        start = np.clip(corners.mean(axis=0) - size_wh / 2, view_start, view_end - size_wh)
        x_min, y_min, x_max, y_max = np.rint([*start, *(start + size_wh)]).astype(int).tolist()
        return x_min, y_min, x_max, y_max

    def _crop_with_mask(self, region_xyxy: Xyxy, size_wh: tuple[int, int], mask: Array) -> Array:
        x_min, y_min, x_max, y_max = region_xyxy
        return cv2.copyTo(resize_image(self.rgb[y_min:y_max, x_min:x_max], size_wh), mask)
