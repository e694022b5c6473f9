"""Training frames, decoded once and cropped exactly as the server crops them."""

import tempfile
from dataclasses import dataclass

import cv2
import numpy as np
from rich.progress import track

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import resize_image


@dataclass(frozen=True)
class ViewDataset:
    """For each row, the field of view in RGB with the finding's mask as a fourth channel."""

    rows: list[ManifestRow]
    rgbm: Array

    def compute_area_fractions(self) -> Array:
        """Returns the fraction of each view that its mask covers."""
        return np.array([rgbm[::2, ::2, 3].mean() / 255 for rgbm in self.rgbm])


def compute_size_weights(area_fractions: Array) -> Array:
    """Returns sampling weights that favor small polyps, which models miss most often."""
    return np.where((area_fractions > 0) & (area_fractions < 0.03), 1.6, 1.0)


def crop_mask_to_view(frame: Frame, mask: Array, size: int) -> Array:
    """Crops a mask of the source frame's size as `Frame.get_view` crops the image."""
    x_min, y_min, x_max, y_max = frame.field_of_view.xyxy
    working = cv2.resize((mask > 0).astype(np.uint8) * 255, frame.rgb.shape[1::-1])
    return resize_image(working[y_min:y_max, x_min:x_max], (size, size))


def wrap_image(rgb: Array) -> Frame:
    """Returns the frame of an image that is already decoded and at working size."""
    return Frame(rgb, rgb.shape[1], rgb.shape[0])


def allocate_on_disk(shape: tuple[int, ...], dtype: type = np.uint8) -> Array:
    """Returns zeros backed by a temporary file, so that a data set need not fit in memory."""
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def load_views(rows: list[ManifestRow], size: int) -> ViewDataset:
    """Decodes each row's frame and mask to `size` x `size`."""
    rgbm = allocate_on_disk((len(rows), size, size, 4))
    for index, row in enumerate(track(rows, "Reading frames")):
        frame = row.read_frame()
        mask = crop_mask_to_view(frame, row.read_mask((frame.width, frame.height)), size)
        rgbm[index] = np.dstack([frame.get_view((size, size)), mask])
    return ViewDataset(rows, rgbm)


def subsample_images(images: Array | list[Array], count: int = 160) -> list[Array]:
    """Returns the RGB channels of about `count` evenly spaced images."""
    return [image[..., :3].copy() for image in images[:: max(1, len(images) // count)]]
