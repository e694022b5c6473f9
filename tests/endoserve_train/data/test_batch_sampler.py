import numpy as np
import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve.datasets.manifest import ManifestRow, read_manifest
from endoserve_train.data.batch_augmentation import resize_batch
from endoserve_train.data.batch_sampler import BatchSampler, compute_row_weights
from endoserve_train.data.frame_store import FrameStore
from endoserve_train.data.targets import POLYP
from endoserve_train.recipes.localizer import CATEGORY_WEIGHTS


def test_teacher_features_stay_aligned_with_the_targets(manifest):
    rows = [row for row in read_manifest(manifest) if row.polyp == "present"][:8]
    store = FrameStore(rows, 128, np.random.default_rng(0))
    store.teacher_features = store.map_targets[:, [POLYP]] / 255
    torch.manual_seed(0)
    batch = BatchSampler(store, "cpu", CATEGORY_WEIGHTS).sample_batch(64, 128)
    targets = resize_batch(batch.map_targets, 8)[:, POLYP]  # at the center of each feature cell
    is_original = batch.feature_weights > 0.99
    expected, actual = (x[is_original] > 0.5 for x in (targets, batch.teacher_features[:, 0]))
    assert expected.sum() > 50
    assert (expected & actual).sum() / (expected | actual).sum() > 0.9


def test_many_clean_frames_do_not_displace_the_polyps():
    polyps = [ManifestRow(image="polyp.png", mask="mask.png", label="polyp", split="train")]
    clean = [ManifestRow(image=f"{i}.png", label="none", split="train") for i in range(500)]
    assert compute_row_weights(polyps + clean, CATEGORY_WEIGHTS)[0] > 0.5
