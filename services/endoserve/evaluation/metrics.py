"""A set's metrics, with bootstrap confidence intervals.

Every formula takes a matrix of weights with a column for each frame. Its first row is all ones and
gives the point estimate; each other row is one bootstrap resample.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.evaluation.scoring import SIZE_CLASSES, FrameScore, PathologyPrediction
from endoserve.evaluation.statistics import compute_auc, compute_f_score, compute_mcc
from endoserve.v1 import findings_pb2 as pb

RESAMPLE_COUNT = 1000
MIN_GROUP_COUNT = 10
_CONFUSION_CELLS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class MetricEstimate:
    """A metric and its 95% confidence interval. The field names are JSON keys."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SetMetrics:
    """A set's frame count, resampling unit and metrics. The field names are JSON keys."""

    frames: int
    resampled: str
    figures: dict[str, MetricEstimate]


def compute_set_metrics(scores: list[FrameScore]) -> SetMetrics:
    """Compute every metric that is defined for one set's frames."""
    weights, resampling_unit = _draw_bootstrap_weights([score.row for score in scores])
    with np.errstate(invalid="ignore", divide="ignore"):
        totals = _sum_counts(scores, weights)
        values = _compute_polyp_metrics(totals) if totals["tp"][0] + totals["fn"][0] else {}
        values |= _compute_detection_metrics(totals) if totals["polyp_frames"][0] else {}
        values |= _compute_frame_metrics(totals) | _compute_pathology_metrics(scores, weights)
    estimates = {
        name: MetricEstimate(float(value[0]), *np.nanpercentile(value[1:], [2.5, 97.5]).tolist())
        for name, value in values.items()
        if np.isfinite(value[0])
    }
    return SetMetrics(len(scores), resampling_unit, estimates)


def _draw_bootstrap_weights(rows: list[ManifestRow]) -> tuple[Array, str]:
    """Return the weights, and a description of what was resampled: groups, or else frames."""
    groups, unit_indices = np.unique([row.group_key for row in rows], return_inverse=True)
    description = f"{len(groups)} groups"
    if len(groups) < MIN_GROUP_COUNT or len(groups) == len(rows):
        unit_indices, description = np.arange(len(rows)), "frames"
        if any(row.group for row in rows) and len(groups) < MIN_GROUP_COUNT:
            description += f" (under {MIN_GROUP_COUNT} groups, so too narrow)"
    unit_count = unit_indices.max() + 1
    probabilities = np.full(unit_count, 1 / unit_count)
    draws = np.random.default_rng(0).multinomial(unit_count, probabilities, RESAMPLE_COUNT)
    return np.vstack([np.ones(unit_count), draws])[:, unit_indices], description


def _sum_counts(scores: list[FrameScore], weights: Array) -> dict[str, Array]:
    totals: dict[str, Array] = defaultdict(lambda: np.zeros(len(weights)))
    for name in {name for score in scores for name in score.counts}:
        totals[name] = weights @ [float(score.counts.get(name, 0)) for score in scores]
    return totals


def _compute_polyp_metrics(totals: dict[str, Array]) -> dict[str, Array]:
    tp, fp, fn = totals["tp"], totals["fp"], totals["fn"]
    return {
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        **{
            f"recall_{size}": totals[f"{size}_tp"] / (totals[f"{size}_tp"] + totals[f"{size}_fn"])
            for size in SIZE_CLASSES
        },
        "f1": compute_f_score(tp, fp, fn),
        "f2": compute_f_score(tp, fp, fn, beta=2),
        "dice": totals["dice"] / totals["outlined_frames"],
        "iou": totals["iou"] / totals["outlined_frames"],
        "mean_distance_px": totals["distance"] / tp,
    }


def _compute_detection_metrics(totals: dict[str, Array]) -> dict[str, Array]:
    """Compute the detector paper's metrics, in which any finding makes a frame positive."""
    tp, fp = totals["polyp_flagged"], totals["clean_flagged"]
    fn, tn = totals["polyp_frames"] - tp, totals["clean"] - fp
    return {
        "detection_accuracy": (tp + tn) / (tp + fp + fn + tn),
        "detection_precision": tp / (tp + fp),
        "detection_recall": tp / (tp + fn),
        "detection_f1": compute_f_score(tp, fp, fn),
        "detection_f2": compute_f_score(tp, fp, fn, beta=2),
    }


def _compute_frame_metrics(totals: dict[str, Array]) -> dict[str, Array]:
    tp, fp, fn, tn = (totals[f"frame_{cell}"] for cell in _CONFUSION_CELLS)
    return {
        "reaction_frames": totals["reaction_frames"] / totals["sequences"],
        "clean_frames_flagged": totals["clean_flagged"] / totals["clean"],
        "bleeding_frame_mcc": compute_mcc(tp, fp, fn, tn),
        "bleeding_pixel_mcc": compute_mcc(*(totals[f"pixel_{cell}"] for cell in _CONFUSION_CELLS)),
        "bleeding_frame_recall": tp / (tp + fn),
        "clean_frames_called_bleeding": fp / (fp + tn),
    }


def _compute_pathology_metrics(scores: list[FrameScore], weights: Array) -> dict[str, Array]:
    subsets: dict[str, list[tuple[int, PathologyPrediction]]] = defaultdict(list)
    for frame_index, score in enumerate(scores):
        for prediction in score.predictions:
            for suffix in _list_subset_suffixes(score.row, prediction):
                subsets[suffix].append((frame_index, prediction))
    values: dict[str, Array] = {}
    for suffix, members in sorted(subsets.items()):
        predictions = [prediction for _, prediction in members]
        if any(prediction.pathology for prediction in predictions):
            subset_weights = weights[:, [frame_index for frame_index, _ in members]]
            for name, value in _compute_prediction_metrics(predictions, subset_weights).items():
                values[f"pathology_{name}{suffix}"] = value
    return values


def _list_subset_suffixes(row: ManifestRow, prediction: PathologyPrediction) -> Iterator[str]:
    yield ""
    if prediction.is_small:
        yield "_small"
    if row.light_source:
        yield f"_light_{row.light_source}"
    if row.size_mm:
        yield (
            "_to_5_mm" if row.size_mm <= 5 else "_6_to_9_mm" if row.size_mm < 10 else "_from_10_mm"
        )


def _compute_prediction_metrics(
    predictions: list[PathologyPrediction], weights: Array
) -> dict[str, Array]:
    """Compute pathology metrics. A missed polyp lowers coverage, and is left out of the AUC."""
    pathologies = [prediction.pathology or pb.Pathology() for prediction in predictions]
    neoplastic = np.array([prediction.is_neoplastic for prediction in predictions])
    labels = np.array([pathology.label for pathology in pathologies])
    probabilities = np.array([pathology.adenoma_probability for pathology in pathologies])
    negative = labels == pb.PATHOLOGY_LABEL_NON_ADENOMA
    decided = negative | (labels == pb.PATHOLOGY_LABEL_ADENOMA)
    found_weights = weights * (labels != pb.PATHOLOGY_LABEL_UNSPECIFIED)
    true_negatives = weights @ (negative & ~neoplastic)
    # The pathology paper's accuracy classifies every polyp, at a threshold of 0.5.
    is_correct = (probabilities >= 0.5) == neoplastic
    return {
        "auc": compute_auc(probabilities, neoplastic, found_weights),
        "accuracy": found_weights @ is_correct / found_weights.sum(axis=1),
        "npv": true_negatives / (weights @ negative),
        "coverage": weights @ decided / weights.sum(axis=1),
        "non_neoplastic_cleared": true_negatives / (weights @ ~neoplastic),
    }
