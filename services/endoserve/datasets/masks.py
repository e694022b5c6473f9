"""Ground-truth masks: reading them from image files, and the polyps in them."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from endoserve.arrays import Array
from endoserve.errors import BadInputError

NON_NEOPLASTIC_LEVEL = 128
FINDING_LEVEL = 255  # a neoplastic polyp, a polyp of unknown pathology, or blood
MIN_POLYP_AREA_PX = 16  # smaller components are annotation noise
MAX_CLASS_INDEX = 32  # a lossless mask with no higher value holds class or instance indices


def read_mask_levels(path: Path) -> Array:
    """Read a mask of any depth, palette or alpha as uint8 levels, with 0 for the background."""
    try:
        with Image.open(path) as file:
            is_lossy = file.format in ("JPEG", "MPO")
            is_16_bit_color = file.mode in ("RGB", "RGBA") and ";16" in str(file.tile)
            image = _read_16_bit_color(path) if is_16_bit_color else ImageOps.exif_transpose(file)
    except FileNotFoundError:
        raise BadInputError(f"the mask {path} does not exist") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadInputError(f"the mask {path} is not a readable image: {error}") from None
    if image.mode[0] in "IF":  # Pillow's conversion to 8 bits would clip these
        levels = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
    elif image.mode in ("1", "L") and not image.has_transparency_data:
        levels = np.asarray(image.convert("L"))
    else:
        levels = _convert_colors_to_levels(image)
    if not is_lossy and image.mode != "F" and levels.max() <= MAX_CLASS_INDEX:
        return (levels > 0).astype(np.uint8) * FINDING_LEVEL
    if levels.dtype == np.uint8:
        return levels if levels.max() > MAX_CLASS_INDEX else np.zeros_like(levels)  # JPEG noise
    return cv2.convertScaleAbs(levels, alpha=FINDING_LEVEL / float(levels.max() or 1))


def _read_16_bit_color(path: Path) -> Image.Image:
    """Scale to 8 bits by the maximum. Pillow keeps only the high byte, so it reads 255 as 0."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixel data is damaged")
    colors, alpha = np.dsplit(pixels, [3])
    scaled = [part * (255 / part.max(initial=1)) for part in (colors, alpha)]
    return Image.fromarray(np.ceil(np.dstack(scaled)).clip(0, 255).astype(np.uint8))


def _convert_colors_to_levels(image: Image.Image) -> Array:
    red, green, blue, alpha = cv2.split(np.asarray(image.convert("RGBA")))
    levels: Array = cv2.max(cv2.max(red, green), blue)
    if alpha.min() < alpha.max():
        # Strokes that are all black are visible only through their alpha.
        return np.minimum(levels, alpha) if levels[alpha > 0].any() else alpha
    if not alpha.any() and not np.ptp(levels):
        return np.zeros_like(levels)
    if image.mode == "P" and not levels.any():  # indices that were saved with a blank palette
        return np.asarray(image)
    if levels.min() > MAX_CLASS_INDEX and not (
        np.array_equal(red, green) and np.array_equal(red, blue)
    ):
        # A color map has no black. Its background is the most common color on the border.
        rgb = np.dstack([red, green, blue])
        colors, counts = np.unique(get_border_pixels(rgb), axis=0, return_counts=True)
        levels = np.abs(rgb.astype(np.int16) - colors[counts.argmax()]).max(axis=2).astype(np.uint8)
    return levels


def get_border_pixels(image: Array) -> Array:
    """Return the pixels of an image's outermost rows and columns."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def split_polyp_masks(mask: Array) -> list[Array]:
    """Return a boolean mask for each connected component of at least `MIN_POLYP_AREA_PX`."""
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats((mask > 0).astype(np.uint8))
    return [
        labels == label
        for label in range(1, label_count)
        if stats[label, cv2.CC_STAT_AREA] >= MIN_POLYP_AREA_PX
    ]


def is_neoplastic(mask: Array, polyp_mask: Array) -> bool:
    """Return whether most of the polyp's pixels are at `FINDING_LEVEL` in `mask`."""
    return bool(np.mean(mask[polyp_mask] == FINDING_LEVEL) > 0.5)
