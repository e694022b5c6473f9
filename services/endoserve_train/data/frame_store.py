"""The frames and targets that a multitask localizer trains on, decoded once."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import track

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.frames.resolution import resize_image
from endoserve.frames.synthetic import render_synthetic_screen
from endoserve_train.data.synthetic_scenes import corrupt_colors, degrade_view, render_screen
from endoserve_train.data.targets import (
    BLOOD,
    BLOOD_WEIGHT,
    FRAME_LABELS,
    PLANE_COUNT,
    POLYP,
    POLYP_WEIGHT,
    UNKNOWN,
    build_frame_targets,
    build_map_targets,
    find_largest_lesion,
)
from endoserve_train.data.views import allocate_on_disk, wrap_image

ROWS_PER_SYNTHETIC_FRAME = 20  # for each of the three synthetic types
DEMO_FRAME_COUNT = 4


class FrameStore:
    """Square views of `rows`, then screens and corrupted and degraded copies, then the demo frames.

    Every attribute but `rows` has one item for each of those frames.
    """

    def __init__(self, rows: list[ManifestRow], size: int, rng: Generator) -> None:
        self.rows, self._size = rows, size
        sources = [row for row in rows if not row.outside_body][::ROWS_PER_SYNTHETIC_FRAME]
        count = len(rows) + 3 * len(sources) + DEMO_FRAME_COUNT
        self.images = allocate_on_disk((count, size, size, 3))
        self.map_targets = allocate_on_disk((count, PLANE_COUNT, size // 2, size // 2))
        self.frame_targets = torch.full((count, len(FRAME_LABELS)), UNKNOWN)
        # Whether the frame is labeled as showing a polyp, and blood, with no location.
        self.is_unlocated = torch.zeros(count, 2, dtype=torch.bool)
        self.has_lesion = np.zeros(count, bool)
        # A frame without a lesion keeps a random location.
        self.lesions_xyr = torch.tensor(rng.uniform((-0.5, -0.5, 0.1), (0.5, 0.5, 0.3), (count, 3)))
        self.lesions_xyr = self.lesions_xyr.float()
        self.teacher_features: Array | None = None  # frames x channels x rows x columns

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for _ in track(pool.map(self._load_row, range(len(rows))), "Reading frames", len(rows)):
                pass
        for number, row in enumerate(sources):
            self._add_synthetic_frames(len(rows) + 3 * number, row.read_frame().rgb, rng)
        self._add_demo_frames()

    def locate_lesions(self, index: int) -> None:
        """Updates `has_lesion` and `lesions_xyr` from a frame's map targets."""
        if lesion_xyr := find_largest_lesion(self.map_targets[index]):
            self.has_lesion[index], self.lesions_xyr[index] = True, torch.tensor(lesion_xyr)

    def _add_demo_frames(self) -> None:
        """Labels the drawing that `endoserve check` sends as inside the body."""
        variants = product((False, True), repeat=2)
        for index, (has_polyp, has_blood) in enumerate(variants, -DEMO_FRAME_COUNT):
            rgb = render_synthetic_screen((960, 540), polyp=has_polyp, blood=has_blood)
            self.images[index] = wrap_image(rgb).get_view((self._size, self._size))
            self.frame_targets[index] = 0
            self.is_unlocated[index] = torch.tensor([has_polyp, has_blood])
            self.map_targets[index, POLYP_WEIGHT] = 0 if has_polyp else 255
            self.map_targets[index, BLOOD_WEIGHT] = 0 if has_blood else 255

    def _load_row(self, index: int) -> None:
        row = self.rows[index]
        frame = row.read_frame()
        self.images[index] = frame.get_view((self._size, self._size))
        self.map_targets[index] = build_map_targets(row, frame, self._size // 2)
        self.frame_targets[index] = torch.tensor(build_frame_targets(row))
        is_present = torch.tensor([row.polyp == "present", row.blood == "present"])
        is_located = torch.from_numpy(self.map_targets[index, [POLYP, BLOOD]].any(axis=(1, 2)))
        self.is_unlocated[index] = is_present & ~is_located
        self.locate_lesions(index)

    def _add_synthetic_frames(self, first_index: int, rgb: Array, rng: Generator) -> None:
        size_wh = self._size, self._size
        frames = (
            (render_screen(rng), {"outside_body": 1}),
            (corrupt_colors(rgb, rng), {"outside_body": 0, "wrong_colors": 1}),
            (degrade_view(rgb, rng), {"outside_body": 0, "wrong_colors": 0}),
        )
        for index, (image, labels) in enumerate(frames, first_index):
            is_cropped = rng.random() < 0.5  # serving may or may not find a field of view in it
            view = (
                wrap_image(image).get_view(size_wh) if is_cropped else resize_image(image, size_wh)
            )
            self.images[index] = view
            self.frame_targets[index] = torch.tensor(
                [labels.get(name, UNKNOWN) for name in FRAME_LABELS]
            )
        self.map_targets[first_index, [POLYP_WEIGHT, BLOOD_WEIGHT]] = 255  # a screen has neither
