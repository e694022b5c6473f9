"""Converts masks, boxes and whole-frame labels to one form of training target.

A frame's map targets are six planes: a value and a loss weight for the polyp, for neoplasia and for
blood. A weight of 0 marks a pixel as unknown.
"""

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.datasets.manifest import PATHOLOGY_LABELS, POLYP_LABELS, ManifestRow
from endoserve.frames.frame import Frame
from endoserve_train.data.views import crop_mask_to_view

POLYP, POLYP_WEIGHT, NEOPLASTIC, NEOPLASTIC_WEIGHT, BLOOD, BLOOD_WEIGHT = range(6)
PLANE_COUNT = 6
FRAME_LABELS = (
    "outside_body",
    "wrong_colors",
    "capsule",
    "obscured",
    "upper_gi",
    "cecum",
    "instrument",
)
UNKNOWN = -1.0  # a frame label that does not enter the loss
BOX_CORE_FRACTION = 0.62  # the axes of the ellipse that is certainly polyp, over the box's sides


def has_polyp_locations(row: ManifestRow) -> bool:
    """Returns whether `row` has a mask, polygons or boxes of polyps."""
    return row.label in POLYP_LABELS and row.has_locations


def build_map_targets(row: ManifestRow, frame: Frame, size: int) -> Array:
    """Returns uint8 planes of `size` x `size`, which cover the frame's field of view."""
    size_wh, tissue = (frame.width, frame.height), frame.get_tissue_mask((size, size)) / 255

    def crop_mask(mask: Array) -> Array:
        return np.asarray(crop_mask_to_view(frame, mask, size) / 255 * tissue)

    planes, mask = np.zeros((PLANE_COUNT, size, size)), row.read_mask(size_wh)
    if not has_polyp_locations(row):
        planes[POLYP_WEIGHT] = row.polyp == "none"
    elif row.has_pixel_labels:
        planes[POLYP], planes[POLYP_WEIGHT] = crop_mask(mask), 1
    else:  # a box's core is polyp, its outside is not, and the rest is unknown
        cores, boxes = map(crop_mask, _draw_boxes(row.read_boxes_xyxy(size_wh), size_wh))
        planes[POLYP], planes[POLYP_WEIGHT] = cores, 1 - boxes + cores
    if row.label in PATHOLOGY_LABELS:
        planes[NEOPLASTIC] = cv2.dilate(crop_mask(mask == 255), np.ones((3, 3)))
        planes[NEOPLASTIC_WEIGHT] = planes[POLYP]
    if row.label == "bleeding" and row.has_locations:
        planes[BLOOD], planes[BLOOD_WEIGHT] = crop_mask(mask), 1
    elif row.blood == "none":
        planes[BLOOD_WEIGHT] = 1
    elif row.blood == "unknown":  # a frame that was selected for its polyp seldom shows blood
        planes[BLOOD_WEIGHT] = 0.12 * (row.polyp == "present") + 0.5 * planes[POLYP]
    return np.asarray(np.rint(255 * planes.clip(0, 1)), np.uint8)


def build_frame_targets(row: ManifestRow) -> list[float]:
    """Returns 1, 0 or `UNKNOWN` for each of `FRAME_LABELS`."""
    # A manifest's frames are endoscopy unless it says otherwise.
    implied = {"outside_body": False, "capsule": row.modality == "capsule"}
    if not row.outside_body:
        implied["wrong_colors"] = False
        if row.modality == "capsule":
            implied |= {"cecum": False, "instrument": False}
        elif row.polyp != "unknown":
            implied["upper_gi"] = False
    if has_polyp_locations(row):
        implied["obscured"] = False
    stated = {
        name: value for name in FRAME_LABELS if (value := getattr(row, name, None)) is not None
    }
    return [float((implied | stated).get(name, UNKNOWN)) for name in FRAME_LABELS]


def find_largest_lesion(planes: Array) -> tuple[float, float, float] | None:
    """Returns the center and radius, in [-1, 1], of the largest polyp or bleeding in `planes`."""
    is_lesion = np.maximum(planes[POLYP], planes[BLOOD]) > 127
    if not is_lesion.any():
        return None
    is_lesion |= (planes[POLYP_WEIGHT] < 128) & planes[POLYP].any()  # the rest of a box
    stats = cv2.connectedComponentsWithStats(is_lesion.astype(np.uint8))[2][1:]
    x, y, width, height, _ = stats[stats[:, cv2.CC_STAT_AREA].argmax()] / len(is_lesion)
    return 2 * x + width - 1, 2 * y + height - 1, max(width, height, 0.04)


def _draw_boxes(boxes_xyxy: Array, size_wh: tuple[int, int]) -> tuple[Array, Array]:
    cores, boxes = np.zeros((2, *size_wh[::-1]), np.uint8)
    for x_min, y_min, x_max, y_max in boxes_xyxy.tolist():
        center = (x_min + x_max) / 2, (y_min + y_max) / 2
        axes = BOX_CORE_FRACTION * (x_max - x_min), BOX_CORE_FRACTION * (y_max - y_min)
        cv2.ellipse(cores, (center, axes, 0), 1, cv2.FILLED)
        boxes[round(y_min) : round(y_max), round(x_min) : round(x_max)] = 1
    return cores, boxes
