"""A connected region of the field of view, into which every output kind is decoded."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from endoserve.analysis import masks
from endoserve.analysis.geometry import get_view_xyxy, xyxy_to_box
from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb

GRID_SIZE_WH = (288, 288)  # outputs are resized to this grid, for smooth outlines
MIN_MATCH_OVERLAP = 0.5  # two regions with at least this overlap are the same polyp
_ZERO_BORDER = cv2.BORDER_CONSTANT | cv2.BORDER_ISOLATED


@dataclass(frozen=True)
class Region:
    """Holds a scored, connected region on a grid that covers the field of view.

    Attributes:
        score: The model's confidence, in [0, 1].
        mask: A uint8 patch over the bounding box; 1 inside the region.
        probabilities: The model's pixel probabilities over the bounding box.
        corner_xy: The bounding box's top-left corner, on the grid.
        origin_xy: The grid's top-left corner, in source coordinates.
        scale_xy: The size of a grid cell, in source pixels.
        marker_xy: The center that the model specifies, if any, relative to the bounding box.
    """

    score: float
    mask: Array
    probabilities: Array
    corner_xy: Array
    origin_xy: Array
    scale_xy: Array
    marker_xy: Array | None = None

    @property
    def area(self) -> int:
        """The area, in grid cells."""
        return cv2.countNonZero(self.mask)

    @property
    def xyxy(self) -> Array:
        """The bounding box, in source coordinates."""
        return self._to_source_xy(np.array([(0, 0), self.mask.shape[::-1]])).ravel()

    def compute_intersection_area(self, other: Region) -> int:
        """Returns the number of grid cells that are in both regions."""
        start_xy = np.maximum(self.corner_xy, other.corner_xy)
        end_xy = np.minimum(
            self.corner_xy + self.mask.shape[::-1], other.corner_xy + other.mask.shape[::-1]
        )
        if (end_xy <= start_xy).any():
            return 0
        intersection = self._crop_mask(start_xy, end_xy) & other._crop_mask(start_xy, end_xy)
        return int(np.count_nonzero(intersection))

    def compute_overlap(self, other: Region) -> float:
        """Returns the intersection area divided by the smaller region's area."""
        return self.compute_intersection_area(other) / min(self.area, other.area)

    def crop_to_mask(self) -> Region:
        """Returns the region with its bounding box shrunk to fit the mask."""
        x, y, width, height = cv2.boundingRect(self.mask)
        window = np.s_[y : y + height, x : x + width]
        return replace(
            self,
            mask=self.mask[window],
            probabilities=self.probabilities[window],
            corner_xy=self.corner_xy + np.array([x, y]),
            marker_xy=None if self.marker_xy is None else self.marker_xy - (x, y),
        )

    def split_by_seeds(self, seeds: list[Region]) -> list[tuple[Region, Region]]:
        """Assigns each cell to the nearest seed, and returns (part, seed) pairs.

        Distances are to a seed's center, normalized by that seed's size.
        """
        grid_xy = np.indices(self.mask.shape)[::-1].transpose(1, 2, 0) + self.corner_xy + 0.5
        distances = []
        for seed in seeds:
            half_wh = np.array(seed.mask.shape[::-1]) / 2
            distances.append(np.linalg.norm((grid_xy - seed.corner_xy) / half_wh - 1, axis=2))
        seed_indices = np.where(self.mask, np.argmin(distances, axis=0), -1)
        parts = []
        for index in np.unique(seed_indices[seed_indices >= 0]):
            mask = select_largest_component(seed_indices == index)
            parts.append((replace(self, mask=mask, marker_xy=None).crop_to_mask(), seeds[index]))
        return parts

    def to_box(self) -> pb.Box:
        """Returns the bounding box, in source coordinates."""
        return xyxy_to_box(self.xyxy)

    def compute_center(self) -> pb.Point:
        """Returns the point of the region nearest to `marker_xy`, or else its innermost point."""
        eligible = self.mask
        if self.marker_xy is None:
            padded = cv2.copyMakeBorder(self.mask, 1, 1, 1, 1, _ZERO_BORDER)
            distance = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]
            # The centroid of the innermost cells is more stable than the single maximum.
            eligible = (distance >= 0.8 * distance.max()).view(np.uint8)
        points_xy = np.reshape(cv2.findNonZero(eligible), (-1, 2))
        target_xy = points_xy.mean(axis=0) if self.marker_xy is None else self.marker_xy
        nearest_xy = points_xy[np.hypot(*(points_xy - target_xy).T).argmin()]
        x, y = self._to_source_xy(nearest_xy + 0.5)
        return pb.Point(x=x, y=y)

    def trace_outline(self) -> list[pb.Point]:
        """Returns the simplified outer contour, in source coordinates."""
        # Upsampling by 2 gives even a one-cell-wide region a polygon with nonzero area.
        upsampled = cv2.resize(self.mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        (contour,), _ = cv2.findContours(upsampled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        simplified = cv2.approxPolyDP(contour, 1.5, closed=True)
        points_xy = (simplified if len(simplified) > 3 else contour)[:, 0]
        return [pb.Point(x=x, y=y) for x, y in self._to_source_xy((points_xy + 0.5) / 2).tolist()]

    def encode_mask(self) -> pb.Mask:
        """Encodes the mask as a 1-bit PNG at source resolution."""
        return masks.encode_mask(self.mask * 255, self.xyxy, binary=True)

    def encode_heat_map(self) -> pb.Mask:
        """Encodes the probabilities as an 8-bit PNG at source resolution."""
        heat_map = cv2.convertScaleAbs(self.probabilities, alpha=255)
        return masks.encode_mask(heat_map, self.xyxy, binary=False)

    def _crop_mask(self, start_xy: Array, end_xy: Array) -> Array:
        (left, top), (right, bottom) = start_xy - self.corner_xy, end_xy - self.corner_xy
        return self.mask[top:bottom, left:right]

    def _to_source_xy(self, points_xy: Array) -> Array:
        return np.asarray(self.origin_xy + (points_xy + self.corner_xy) * self.scale_xy)


def compute_grid_transform(frame: Frame) -> tuple[Array, Array]:
    """Returns the `origin_xy` and `scale_xy` of the regions of `frame`."""
    start_xy, end_xy = get_view_xyxy(frame).reshape(2, 2)
    return start_xy, (end_xy - start_xy) / GRID_SIZE_WH


def select_largest_component(mask: Array) -> Array:
    """Returns the largest connected component of a nonempty boolean `mask`, as uint8."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax(), np.uint8)
