"""The recipe for the pathology classifier: training, calibration and its two thresholds."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from rich.progress import track
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from endoserve.arrays import Array
from endoserve.datasets.manifest import PATHOLOGY_LABELS
from endoserve.datasets.masks import is_neoplastic, split_polyp_masks
from endoserve.errors import BadInputError
from endoserve.frames.frame import Frame
from endoserve_train.architectures.pathology import PathologyClassifier
from endoserve_train.architectures.trunks import STEM_NODE_PATTERN
from endoserve_train.data.augmentation import degrade_image, jitter_color
from endoserve_train.data.selection import require_rows
from endoserve_train.data.views import subsample_images
from endoserve_train.export.quantization import PAPER_SCOPE, QuantizationScope
from endoserve_train.training.pathology import FineTuner, LinearProbe
from endoserve_train.training.pathology_thresholds import choose_pathology_thresholds
from endoserve_train.training.run import TrainingResult, TrainingRun

CROP_MARGIN = 1.25
FOLD_COUNT = 5
MAX_VIEW_COUNT = 16
LITE_SCOPE = QuantizationScope("^/network/trunk/", exclude=STEM_NODE_PATTERN)
LIMITS = [
    "It separates neoplastic from non-neoplastic as the manifest labels them. In BKAI-IGH NeoPolyp "
    "those labels are endoscopists' opinions, not confirmed histology, and are a proxy for "
    "adenoma and non-adenoma.",
    "It cannot distinguish a hyperplastic polyp from a sessile serrated one.",
    "A crop still reveals the polyp's size, and size alone predicts the label. Read the metrics "
    "for small polyps separately.",
    "Its probabilities are calibrated for the prevalence of neoplasia in its training data.",
]


def train_pathology(network: PathologyClassifier, run: TrainingRun) -> TrainingResult:
    """Trains on train and val, and calibrates on cross-validated predictions.

    Each epoch adds one view of every polyp.
    """
    rows = require_rows(
        [row for row in run.rows if row.label in PATHOLOGY_LABELS and row.has_locations],
        "neoplastic or non_neoplastic rows with a mask or a box in train or val",
    )
    rng = np.random.default_rng(run.seed)
    crops, polyp_labels, groups = [], [], []
    for row in track(rows, "Reading polyps"):
        frame = row.read_frame()
        mask = row.read_mask((frame.width, frame.height))
        for polyp_mask in split_polyp_masks(mask):
            crops.append(_crop_views(frame, polyp_mask, run, rng))
            polyp_labels.append(is_neoplastic(mask, polyp_mask))
            groups.append(row.group_key)
    labels = np.array(polyp_labels)
    for name, label in (("non_neoplastic", False), ("neoplastic", True)):
        if (group_count := len(set(np.array(groups)[labels == label]))) < FOLD_COUNT:
            raise BadInputError(
                f"{name} polyps must appear in at least {FOLD_COUNT} groups of train and val; "
                f"got {group_count}"
            )

    is_lite = run.config.system == "lite"
    learner = (LinearProbe if is_lite or run.config.frozen else FineTuner)(
        network, crops, labels, run
    )
    logits = np.zeros(len(labels))
    for fitted, held_out in StratifiedGroupKFold(FOLD_COUNT).split(labels, labels, groups):
        learner.fit_subset(fitted)
        logits[held_out] = learner.predict_logits(held_out)
    platt = LogisticRegression().fit(logits[:, None], labels)
    learner.fit_subset(np.arange(len(labels)))
    with torch.no_grad():
        for weight in network.cpu().heads.parameters():
            weight.mul_(platt.coef_.item())
        network.heads[0].get_parameter("bias").add_(platt.intercept_.item())
    probabilities = platt.predict_proba(logits[:, None])[:, 1]
    method = f"in {FOLD_COUNT}-fold cross-validation over the groups of train and val"
    thresholds, npv_lower_bound = choose_pathology_thresholds(probabilities, labels, method)
    is_cleared = probabilities < thresholds["non_adenoma"].value
    return TrainingResult(
        rows=rows,
        description="Gives the probability that the polyp in a crop is neoplastic: a sigmoid head "
        f"on {run.config.backbone}, with Platt scaling on held-out groups.",
        limits=LIMITS,
        choose_thresholds=lambda _: thresholds,
        quantization_scope=LITE_SCOPE if is_lite else PAPER_SCOPE,
        calibration_samples=subsample_images([views[-1] for views in crops]),
        crop_margin=CROP_MARGIN,
        npv_lower_bound=npv_lower_bound,
        metrics={
            "cross_validation/pathology_auc": roc_auc_score(labels, logits),
            "cross_validation/polyps_below_non_adenoma": int(is_cleared.sum()),
            "cross_validation/neoplastic_polyps_below_non_adenoma": int(labels[is_cleared].sum()),
        },
    )


def _crop_views(frame: Frame, polyp_mask: Array, run: TrainingRun, rng: Generator) -> Array:
    """Returns a polyp's exact crop, followed by augmented ones."""
    x, y, width, height = cv2.boundingRect(polyp_mask.astype(np.uint8))
    box_xyxy, size_wh = np.array([x, y, x + width, y + height]), (run.config.input_size,) * 2
    crops = [frame.crop_region(frame.compute_square_region(box_xyxy, CROP_MARGIN), size_wh)]
    for _ in range(min(run.epochs, MAX_VIEW_COUNT) - 1):
        # A localizer's box is never exact.
        jittered_xyxy = box_xyxy + rng.normal(0, 0.06 * max(width, height), 4)
        crop = frame.crop_region(frame.compute_square_region(jittered_xyxy, CROP_MARGIN), size_wh)
        crop = np.rot90(crop, int(rng.integers(4)))
        crop = np.ascontiguousarray(crop[:: rng.choice([-1, 1])])
        crops.append(degrade_image(jitter_color(crop, rng, 0.4), rng))
    return np.stack(crops)
