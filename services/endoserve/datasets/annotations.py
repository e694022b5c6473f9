"""Findings that are labeled by a box, polygons or run lengths instead of a mask file."""

import re
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.serialization.cells import normalize_keyword

type FindingClass = Literal["polyp", "neoplastic", "non_neoplastic", "bleeding"]

# The names of COCO categories and YOLO classes. None marks a class that is not a finding.
_CLASS_PATTERNS: dict[FindingClass | None, str] = {
    "polyp": r"(colon_|colorectal_)?(polyps?|lesions?)|(sessile_)?serrated(_polyps?|_lesions?)?",
    "neoplastic": r"(neoplastic|adenomas?|adenomatous)(_polyps?)?",
    "non_neoplastic": r"(non_?(neoplastic|adenomas?|adenomatous)|hyperplastic)(_polyps?)?",
    "bleeding": r"bleeding|bleed|blood",
    None: r"background|other|instruments?|tools?|bubbles?|specularity|art[ie]facts?",
}
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Annotation:
    """One finding. Coordinates are pixels, or fractions of the image if `is_normalized`."""

    finding_class: FindingClass
    box_xyxy: tuple[float, ...] = ()
    polygons: tuple[tuple[float, ...], ...] = ()  # each is x1, y1, x2, y2, ...
    run_lengths: tuple[int, ...] = ()  # in column order, starting with background
    is_normalized: bool = False

    @property
    def has_outline(self) -> bool:
        """False if there is only a box."""
        return bool(self.polygons or self.run_lengths)

    def draw_mask(self, size_wh: tuple[int, int], *, fill_box: bool = False) -> Array:
        """Draw the finding as a boolean mask: a box as its inscribed ellipse, unless `fill_box`."""
        width, height = size_wh
        scale_xy = size_wh if self.is_normalized else (1, 1)
        if self.run_lengths:
            if sum(self.run_lengths) != width * height:
                raise BadInputError(
                    f"run lengths must total {width * height} pixels; got {sum(self.run_lengths)}"
                )
            is_foreground = np.arange(len(self.run_lengths)) % 2 == 1
            return np.repeat(is_foreground, self.run_lengths).reshape(width, height).T
        if self.polygons:
            mask = np.zeros((height, width), np.uint8)
            for polygon in self.polygons:
                # OpenCV puts a pixel's center, not its corner, at integer coordinates.
                points = (np.reshape(polygon, (-1, 2)) * scale_xy - 0.5) * 2**_SUBPIXEL_BITS
                cv2.fillPoly(mask, [np.rint(points).astype(np.int32)], 1, shift=_SUBPIXEL_BITS)
            return mask > 0
        corners = np.reshape(self.box_xyxy, (2, 2)) * scale_xy
        center_xy, radius_xy = corners.mean(axis=0), (corners[1] - corners[0]) / 2
        if (radius_xy <= 0).any():
            raise BadInputError("a box must have a positive width and height")
        x = np.abs(np.arange(width) + 0.5 - center_xy[0]) / radius_xy[0]
        y = np.abs(np.arange(height)[:, None] + 0.5 - center_xy[1]) / radius_xy[1]
        return np.asarray((np.maximum(x, y) if fill_box else np.hypot(x, y)) <= 1)


def parse_class_name(name: str) -> FindingClass | None:
    """Return the finding that a class name means, or None for a class that is not a finding.

    Raises BadInputError for an unknown name, because ignoring it could hide polyps.
    """
    for finding_class, pattern in _CLASS_PATTERNS.items():
        if re.fullmatch(pattern, normalize_keyword(name)):
            return finding_class
    raise BadInputError(
        f"unknown class {name!r}; rename it to polyp, neoplastic, non_neoplastic or bleeding, "
        "or to other if it is not a finding"
    )
