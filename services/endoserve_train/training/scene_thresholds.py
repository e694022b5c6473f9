"""Chooses the scene labels that a model may report, and their thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rich.progress import track

from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.frames.frame import Frame
from endoserve.models.card import RoleSpec, SceneLabel, Threshold
from endoserve.models.modality import Modality
from endoserve_train.data.synthetic_scenes import corrupt_colors, render_screen
from endoserve_train.data.targets import FRAME_LABELS, build_frame_targets
from endoserve_train.data.views import wrap_image
from endoserve_train.training.predictor import Predictor

MIN_POSITIVE_COUNT = 10
MIN_THRESHOLD = 0.3
MIN_CERTAIN_THRESHOLD = 0.98
MAX_TEST_FALSE_POSITIVE_RATE = 0.01
ROWS_PER_SYNTHETIC_FRAME = 10
_OUTSIDE_BODY = FRAME_LABELS.index("outside_body")


class Requirement(NamedTuple):
    """What a label must achieve on val to be served."""

    min_recall: float
    max_false_positive_rate: float  # on colonoscopy frames, if val has any


# Wrong colors, capsule and upper GI may together withdraw 1% of colonoscopy frames.
REQUIREMENTS: dict[SceneLabel, Requirement] = {
    "outside_body": Requirement(0.98, 0.002),
    "wrong_colors": Requirement(0.9, 0.003),
    "capsule": Requirement(0.9, 0.003),
    "upper_gi": Requirement(0.9, 0.004),
    "obscured": Requirement(0.8, 0.01),
    "cecum": Requirement(0.8, 0.03),
}


@dataclass(frozen=True)
class SceneScores:
    """A model's probabilities, frames x `FRAME_LABELS`, on labeled and synthetic frames."""

    probabilities: Array
    targets: Array  # of the rows, which are the first frames
    modalities: Array  # of the rows
    corrupted: Array  # probabilities on corrupted copies of some rows
    screens: Array  # probabilities on synthetic screens

    def get_positives(self, label: str) -> Array:
        """Returns the probability of `label` on the frames that have it."""
        column = FRAME_LABELS.index(label)
        if label == "wrong_colors":
            return self.corrupted[:, column]
        return np.asarray(self.probabilities[self.targets[:, column] == 1, column])

    def get_negatives(self, label: str, modality: Modality | None = None) -> Array:
        """Returns the probability of `label` on the endoscopy frames that do not have it."""
        column = FRAME_LABELS.index(label)
        is_negative = (self.targets[:, column] == 0) & (self.targets[:, _OUTSIDE_BODY] == 0)
        if modality:
            is_negative &= self.modalities == modality
        return np.asarray(self.probabilities[is_negative, column])


def score_scenes(predictor: Predictor, rows: list[ManifestRow]) -> SceneScores:
    """Runs the scene output on `rows`, on corrupted copies of some, and on synthetic screens."""
    rng = np.random.default_rng(len(rows))
    sources = [row for row in rows if not row.outside_body][::ROWS_PER_SYNTHETIC_FRAME]

    def predict_frames(frames: Iterator[Frame]) -> Array:
        outputs = [predictor.predict_frame(frame, "scene").values for frame in frames]
        return np.reshape(outputs, (-1, len(FRAME_LABELS)))

    corrupted = (corrupt_colors(row.read_frame().rgb, rng) for row in sources)
    return SceneScores(
        predict_frames(row.read_frame() for row in track(rows, "Classifying scenes")),
        np.reshape([build_frame_targets(row) for row in rows], (-1, len(FRAME_LABELS))),
        np.array([row.modality for row in rows]),
        predict_frames(map(wrap_image, corrupted)),
        predict_frames(wrap_image(render_screen(rng)) for _ in sources),
    )


def choose_scene_spec(draft: RoleSpec, scores: SceneScores) -> RoleSpec | None:
    """Returns `draft` with only the labels that meet their requirement, or None if none does."""
    thresholds = {}
    # A capsule view of debris resembles no mucosa, and is unreadable anyway: it must not raise the
    # threshold of doubt. It does count for `outside_body_certain`, which removes findings.
    modality: Modality | None = "colonoscopy" if "colonoscopy" in scores.modalities else None
    for label, (min_recall, max_rate) in REQUIREMENTS.items():
        positives = scores.get_positives(label)
        negatives = np.sort(scores.get_negatives(label, modality))
        if min(len(positives), len(negatives)) < MIN_POSITIVE_COUNT:
            print(f"scene label {label}: omitted; val has too few labeled frames")
            continue
        highest_unflagged = float(negatives[-1 - int(max_rate * len(negatives))])
        value = round(min(1, max(MIN_THRESHOLD, highest_unflagged + 1e-4)), 4)
        if (recall := np.mean(positives >= value)) < min_recall or value == 1:
            print(f"scene label {label}: omitted; recall {recall:.3f} at {value} < {min_recall}")
            continue
        thresholds[str(label)] = Threshold(
            value=value,
            chosen=f"The lowest from {MIN_THRESHOLD} that flags at most {max_rate:.1%} of val's "
            f"{modality or 'endoscopy'} frames without this label. Recall on val: {recall:.1%}.",
        )
    if not thresholds:
        return None
    if doubt := thresholds.get("outside_body"):
        midpoint = (1 + float(scores.get_negatives("outside_body").max())) / 2
        thresholds["outside_body_certain"] = Threshold(
            value=round(max(MIN_CERTAIN_THRESHOLD, doubt.value, midpoint), 4),
            chosen="Halfway from the highest probability of an endoscopy frame of val to 1, and "
            f"at least {MIN_CERTAIN_THRESHOLD}.",
        )
    return _build_spec(draft, thresholds)


def omit_unspecific_labels(spec: RoleSpec, test_scores: SceneScores) -> RoleSpec:
    """Returns `spec` without the anatomy labels that flag too many of test's other frames.

    Such a label would withdraw `ANALYSED` from colonoscopies at another hospital.
    """
    thresholds = dict(spec.thresholds)
    for label in thresholds.keys() & {"capsule", "upper_gi"}:
        is_flagged = test_scores.get_negatives(label, "colonoscopy") >= thresholds[label].value
        if is_flagged.sum() > MAX_TEST_FALSE_POSITIVE_RATE * len(is_flagged):
            print(f"scene label {label}: omitted; it flags {is_flagged.mean():.1%} of test")
            del thresholds[label]
    return _build_spec(spec, thresholds)


def _build_spec(draft: RoleSpec, thresholds: dict[str, Threshold]) -> RoleSpec:
    labels = tuple(label if label in thresholds else None for label in FRAME_LABELS)
    output = draft.output.model_copy(update={"labels": labels})
    return RoleSpec(output=output, thresholds=thresholds, tested_modalities=[])


def compute_scene_metrics(spec: RoleSpec, scores: SceneScores) -> dict[str, float]:
    """Returns the recall and the false positive rate at each of the thresholds in `spec`."""
    metrics = {}
    for name, threshold in spec.thresholds.items():
        label = name.removesuffix("_certain")
        subsets = {
            "recall": scores.get_positives(label),
            "false_positive_rate": scores.get_negatives(label),
        }
        if label == "outside_body":
            subsets["screen_recall"] = scores.screens[:, _OUTSIDE_BODY]
        for metric, probabilities in subsets.items():
            if len(probabilities):
                metrics[f"{name}_{metric}"] = float(np.mean(probabilities >= threshold.value))
    return metrics


def list_safe_modalities(spec: RoleSpec, scores: SceneScores) -> list[Modality]:
    """Returns the modalities in which no endoscopy frame would have its findings removed."""
    certain = spec.thresholds.get("outside_body_certain")
    modalities = sorted(set(scores.modalities[scores.targets[:, _OUTSIDE_BODY] == 0].tolist()))
    return [
        modality
        for modality in modalities
        if not certain or scores.get_negatives("outside_body", modality).max() < certain.value
    ]
