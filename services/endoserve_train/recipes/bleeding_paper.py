"""The recipe for the bleeding paper's system: an SVM for frames, then the best trees for pixels."""

import math
from collections import Counter
from itertools import product

import cv2
import numpy as np
import torch
from rich.progress import track
from sklearn.metrics import matthews_corrcoef
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.svm import SVC

from endoserve.analysis.features.bleeding import (
    COLOR_CHANNELS,
    WELL_LIT_CHANNEL,
    compute_bleeding_features,
)
from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.models.card import Threshold
from endoserve_train.architectures.bleeding_paper import (
    MIN_BLEEDING_FRACTION,
    TwoPhaseBleedingModel,
)
from endoserve_train.data.bleeding_weights import compute_frame_mcc, compute_frame_weights
from endoserve_train.data.selection import select_bleeding_rows
from endoserve_train.data.views import ViewDataset, load_views
from endoserve_train.training.pixel_classifiers import CLASSIFIERS, FEATURE_SETS
from endoserve_train.training.run import TrainingResult, TrainingRun

FOLD_COUNT = 5
CELLS_PER_FRAME = 12  # of each class, on average
SVM_SAMPLE_COUNT = 1200  # bounds the number of support vectors, and so the inference time
SEARCH_GRID = 2.0 ** np.arange(-8, 9, 2)
LIMITS = [
    "It is designed for capsule frames, and takes much healthy colonoscopy mucosa for blood.",
    "It uses color and local texture, not shape. Red mucosa can be taken for blood. Old, dark or "
    "diluted blood can be missed.",
    "Its outlines are approximate, as its training masks are.",
    "A frame that its first phase classifies as clean has a score of 0.",
    "It is trained on val as well as train, so only its test metrics are held out.",
]
THRESHOLDS = {
    "pixel": Threshold(value=0.5, chosen="Fixed."),
    "score": Threshold(value=0.5, chosen="Fixed: the graph has already classified the frame."),
    "min_area": Threshold(value=0.00002, chosen="Fixed below one cell, for the same reason."),
}


def train_bleeding_paper(model: TwoPhaseBleedingModel, run: TrainingRun) -> TrainingResult:
    """Fits the SVM, then the classifier and feature set with the best cross-validated MCC."""
    rows = select_bleeding_rows([row for row in run.rows if row.has_pixel_labels])
    views, rng = load_views(rows, run.config.input_size), np.random.default_rng(run.seed)
    cells, labels, groups = _sample_cells(views, rng)
    for name, label in (("tissue without blood", False), ("blood", True)):
        if (group_count := len(set(groups[labels == label]))) < FOLD_COUNT:
            raise BadInputError(
                f"{name} must appear in at least {FOLD_COUNT} groups of train and val; "
                f"got {group_count}"
            )

    subset = rng.permutation(len(cells))[:SVM_SAMPLE_COUNT]
    metrics = _fit_svm(model, cells[subset, COLOR_CHANNELS], labels[subset], groups[subset])
    _calibrate_svm_bias(model, views)

    folds = list(StratifiedGroupKFold(FOLD_COUNT).split(cells, labels, groups))
    mccs = {}
    for name, feature_set in track(list(product(CLASSIFIERS, FEATURE_SETS)), "Cross-validating"):
        predicted, columns = np.zeros(len(cells), bool), FEATURE_SETS[feature_set]
        for fitted, held_out in folds:
            trees = CLASSIFIERS[name](cells[fitted], labels[fitted], columns, run.seed)
            predicted[held_out] = trees(torch.from_numpy(cells[held_out])) > 0.5
        mccs[name, feature_set] = matthews_corrcoef(labels, predicted)
    name, feature_set = max(mccs, key=mccs.__getitem__)
    model.trees = CLASSIFIERS[name](cells, labels, FEATURE_SETS[feature_set], run.seed)
    return TrainingResult(
        rows=rows,
        description="Outlines blood: an SVM on color classifies the frame, and a "
        f"{name.replace('_', ' ')} on the feature set `{feature_set}` classifies its pixels.",
        limits=LIMITS,
        choose_thresholds=lambda _: THRESHOLDS,
        metrics=metrics | {f"cross_validation/{'/'.join(key)}": mcc for key, mcc in mccs.items()},
    )


def _compute_features(rgbm: Array) -> Array:
    return compute_bleeding_features(cv2.cvtColor(rgbm, cv2.COLOR_RGBA2RGB))


def _sample_cells(views: ViewDataset, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Returns the features, labels and groups of a weighted sample of well-lit cells."""
    cells, labels, groups, weights = [], [], [], compute_frame_weights(views)
    for index, row in enumerate(track(views.rows, "Extracting features")):
        rgbm = views.rgbm[index]
        features = _compute_features(rgbm)
        mask = cv2.resize(rgbm[..., 3], features.shape[:2], interpolation=cv2.INTER_AREA)
        count = math.ceil(CELLS_PER_FRAME * weights[index] * len(weights))
        for label, level in ((False, 0), (True, 255)):
            eligible = features[(mask == level) & (features[..., WELL_LIT_CHANNEL] > 0)]
            cells.append(eligible[rng.permutation(len(eligible))[:count]])
            labels += [label] * len(cells[-1])
            groups += [row.group_key] * len(cells[-1])
    return np.concatenate(cells), np.array(labels), np.array(groups)


def _fit_svm(
    model: TwoPhaseBleedingModel, colors: Array, labels: Array, groups: Array
) -> dict[str, float]:
    # Scaled by quartiles, because the ratio of red to green is unbounded.
    lower, median, upper = np.percentile(colors, [25, 50, 75], axis=0)
    scale = upper - lower + 1e-3
    search = GridSearchCV(
        SVC(),
        {"C": SEARCH_GRID, "gamma": SEARCH_GRID},
        scoring="matthews_corrcoef",
        cv=StratifiedGroupKFold(FOLD_COUNT),
    )
    svm = search.fit((colors - median) / scale, labels, groups=groups).best_estimator_
    state = {
        "mean": median,
        "scale": svm.gamma**0.5 / scale,
        "vectors": svm.gamma**0.5 * svm.support_vectors_,
        "coefficients": svm.dual_coef_[0],
        "bias": svm.intercept_,
    }
    model.svm.load_state_dict({name: torch.tensor(value).float() for name, value in state.items()})
    return {"svm/C": svm.C, "svm/gamma": svm.gamma, "cross_validation/svm": search.best_score_}


def _calibrate_svm_bias(model: TwoPhaseBleedingModel, views: ViewDataset) -> None:
    """Shifts the SVM's bias to maximize the frame-level MCC of the paper's 280-pixel rule.

    Each group has equal weight, and only modalities that have bleeding frames count.
    """
    modalities = {row.modality for row in views.rows if row.label == "bleeding"}
    rows = {index: row for index, row in enumerate(views.rows) if row.modality in modalities}
    group_sizes = Counter((row.group_key, row.label) for row in rows.values())
    weights = np.array([1 / group_sizes[row.group_key, row.label] for row in rows.values()])
    is_bleeding = np.array([row.label == "bleeding" for row in rows.values()])
    frame_margins = np.zeros(len(rows))
    for position, index in enumerate(track(rows, "Classifying frames")):
        features = torch.from_numpy(_compute_features(views.rgbm[index])[None])
        margins = model.compute_margins(features).flatten()
        cell_count = math.ceil(MIN_BLEEDING_FRACTION * len(margins))
        frame_margins[position] = margins.topk(cell_count).values[-1]
    levels = np.unique(frame_margins)
    candidates = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    mcc = compute_frame_mcc(frame_margins[:, None] > candidates, weights, is_bleeding, ~is_bleeding)
    model.svm.bias -= float(candidates[mcc.argmax()])
