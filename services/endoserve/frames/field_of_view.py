"""Finds the images on a screen that also shows borders, text and insets."""

from dataclasses import dataclass

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.screen_background import find_backgrounds, measure_side_coverage

Xyxy = tuple[int, int, int, int]

THUMBNAIL_HEIGHT = 144
MAX_BLACK_LEVEL = 32  # video black is 16, and some processors lift it further
MIN_VIEW_AREA_FRACTION = 0.04  # of the frame
MIN_EXTRA_VIEW_AREA_FRACTION = 0.05  # a smaller image is a thumbnail of an earlier capture
MIN_PANEL_AREA_FRACTION = 0.015
_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_KERNEL_5X5 = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class FieldOfView:
    """A convex outline minus the insets that cover it, in pixels of the searched image."""

    xyxy: Xyxy
    outline_xy: Array
    insets_xyxy: tuple[Xyxy, ...] = ()
    found: bool = True

    def draw_mask(self, region_xyxy: Xyxy, size_wh: tuple[int, int]) -> Array:
        """Returns a mask that is 255 where `region_xyxy`, resized to `size_wh`, shows tissue."""
        origin = np.array(region_xyxy[:2])
        scale = np.array(size_wh) / (np.array(region_xyxy[2:]) - origin)
        mask = np.zeros(size_wh[::-1], np.uint8)
        cv2.fillConvexPoly(mask, np.rint((self.outline_xy - origin) * scale).astype(np.int32), 255)
        for inset in self.insets_xyxy:
            start, end = np.rint((np.reshape(inset, (2, 2)) - origin) * scale).astype(int).clip(0)
            mask[start[1] : end[1], start[0] : end[0]] = 0
        return mask


def find_fields_of_view(rgb: Array) -> list[FieldOfView]:
    """Finds each image on the screen, largest first.

    If there is none, returns the whole screen with `found` False.
    """
    height, width = rgb.shape[:2]
    step = max(1.0, (height * width * 9 / 16) ** 0.5 / THUMBNAIL_HEIGHT)
    size_wh = max(1, round(width / step)), max(1, round(height / step))
    # Nearest-neighbor sampling reduces text to isolated pixels, which an opening removes.
    tissue, insets = _segment_tissue(
        cv2.resize(rgb, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
    )
    hulls = _compute_view_hulls(cv2.morphologyEx(tissue, cv2.MORPH_OPEN, _KERNEL_5X5))
    if not hulls:
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
        return [FieldOfView((0, 0, width, height), corners, found=False)]

    scale = np.array([width, height]) / size_wh
    insets_xyxy = tuple(_round_box(np.reshape(inset, (2, 2)) * scale) for inset in insets)
    fields_of_view = []
    for hull in hulls:
        # Each hull point is a thumbnail pixel: take its outer corner.
        center = (hull.min(axis=0) + hull.max(axis=0)) / 2
        outline = (hull + (hull > center)) * scale
        box_xyxy = _round_box(np.array([outline.min(axis=0), outline.max(axis=0)]))
        fields_of_view.append(FieldOfView(box_xyxy, outline, insets_xyxy))
    return fields_of_view


def _segment_tissue(thumbnail: Array) -> tuple[Array, list[Xyxy]]:
    """Returns a mask of the pixels that are neither black nor drawn, and the insets' boxes."""
    red, green, blue = cv2.split(thumbnail)
    brightness = cv2.max(red, cv2.max(green, blue))
    redness = cv2.subtract(red, cv2.min(green, blue))
    black_level = _estimate_black_level(brightness)
    is_lit = (brightness > black_level + 12) | ((redness > 5) & (brightness > black_level + 4))
    tissue = is_lit.astype(np.uint8)
    insets = _erase_panels(tissue, brightness, red.astype(np.int16) - cv2.max(green, blue))
    for background in find_backgrounds(thumbnail, is_lit):
        remainder = tissue & ~background
        # A view that is itself uniform, such as one filled with blood, is not a background.
        if np.count_nonzero(remainder) >= MIN_VIEW_AREA_FRACTION * tissue.size:
            tissue = remainder
    return tissue, insets


def _round_box(corners_xy: Array) -> Xyxy:
    x_min, y_min, x_max, y_max = np.rint(corners_xy).astype(int).ravel().tolist()
    return x_min, y_min, x_max, y_max


def _estimate_black_level(brightness: Array) -> int:
    border = np.concatenate([brightness[0], brightness[-1], brightness[:, 0], brightness[:, -1]])
    return int(np.bincount(border, minlength=MAX_BLACK_LEVEL)[:MAX_BLACK_LEVEL].argmax())


def _erase_panels(tissue: Array, brightness: Array, red_excess: Array) -> list[Xyxy]:
    """Clears drawn panels from `tissue`, and returns those that may lie on top of the view.

    A panel is flat, not tissue-colored, and has straight sides. Dye and glare can be flat too,
    but don't run along the sides of their bounding box.
    """
    flat = cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, _KERNEL_3X3) <= 6
    vivid = red_excess < -70  # a scope-position display's green and blue
    is_graphics = vivid | (flat & (red_excess < 4) & (brightness > MAX_BLACK_LEVEL))
    # The closing covers text and line drawings.
    graphics = cv2.morphologyEx(is_graphics.astype(np.uint8), cv2.MORPH_CLOSE, _KERNEL_5X5)
    insets = []
    for contour in cv2.findContours(graphics, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if width * height < MIN_PANEL_AREA_FRACTION * tissue.size or min(width, height) < 3:
            continue
        window = np.s_[y : y + height, x : x + width]
        panel = cv2.dilate(graphics[window], _KERNEL_3X3)
        if sorted(measure_side_coverage(panel))[1] <= 0.8:
            continue
        levels = np.sort(np.bincount(brightness[window][graphics[window] > 0]))
        if levels[-8:].sum() < 0.5 * levels.sum():
            continue
        spans_screen = height == tissue.shape[0] or width == tissue.shape[1]
        if spans_screen or width * height > tissue.size / 2:  # a background around the view
            tissue[window][panel > 0] = 0
        else:
            inset = max(x - 2, 0), max(y - 2, 0), x + width + 2, y + height + 2
            tissue[inset[1] : inset[3], inset[0] : inset[2]] = 0
            insets.append(inset)
    return insets


def _compute_view_hulls(tissue: Array) -> list[Array]:
    contours = cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    groups: list[list[Array]] = []  # each image's main contour, then its fragments
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        if not groups or _is_separate_image(contour, groups, tissue.size):
            groups.append([contour])
            continue
        # A dark lumen can split a view into fragments, and any fragment may hold a polyp.
        x, y, width, height = cv2.boundingRect(contour)
        center_xy = x + width / 2, y + height / 2
        nearest = max(groups, key=lambda group: cv2.pointPolygonTest(group[0], center_xy, True))
        if _is_view_fragment(contour, nearest[0]):
            nearest.append(contour)
    hulls = [cv2.convexHull(np.concatenate(group)) for group in groups]
    min_area = MIN_VIEW_AREA_FRACTION * tissue.size
    return [hull[:, 0] for hull in hulls if cv2.contourArea(hull) >= min_area]


def _is_separate_image(contour: Array, groups: list[list[Array]], screen_area: int) -> bool:
    """Returns whether `contour` is a further image, and not a fragment of one in `groups`."""
    if cv2.contourArea(cv2.convexHull(contour)) < MIN_EXTRA_VIEW_AREA_FRACTION * screen_area:
        return False
    mains = [group[0] for group in groups]
    if any(_has_box_overlap(contour, main) for main in mains):
        return False
    is_fragment = any(_is_view_fragment(contour, main) for main in mains)
    return not is_fragment or all(map(_is_image_shaped, [contour, *mains]))


def _has_box_overlap(first: Array, second: Array) -> bool:
    x, y, width, height = cv2.boundingRect(first)
    other_x, other_y, other_width, other_height = cv2.boundingRect(second)
    return -width < x - other_x < other_width and -height < y - other_y < other_height


def _is_image_shaped(contour: Array) -> bool:
    """Returns whether `contour` is shaped like an endoscope's view or a rectangular photograph."""
    _, _, width, height = cv2.boundingRect(contour)
    box_fill = cv2.contourArea(cv2.convexHull(contour)) / (width * height)
    aspect = width / height
    return (box_fill > 0.7 and 0.75 < aspect < 1.8) or (box_fill > 0.95 and 0.5 < aspect < 2.4)


def _is_view_fragment(fragment: Array, main: Array) -> bool:
    """Returns False for noise, and for a second, well-formed image beside the main one."""
    area = cv2.contourArea(fragment)
    if area < 0.01 * cv2.contourArea(main):
        return False
    x, y, width, height = cv2.boundingRect(fragment)
    main_x, main_y, main_width, main_height = cv2.boundingRect(main)
    beside = not (0 < x + width / 2 - main_x < main_width) or not (
        0 < y + height / 2 - main_y < main_height
    )
    main_is_whole = cv2.contourArea(cv2.convexHull(main)) > 0.7 * main_width * main_height
    view_shaped = 0.75 < main_width / main_height < 1.8
    # A fragment that a dark region separated is a narrow strip along the view's side.
    inset_shaped = 0.6 < width / height < 2.2 and height < 0.7 * main_height
    is_inset = inset_shaped or area < 0.04 * cv2.contourArea(main)
    return not (beside and main_is_whole and view_shaped and is_inset)
