import numpy as np
import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

from endoserve.models.card import RoleSpec
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.data.targets import FRAME_LABELS
from endoserve_train.training.scene_thresholds import (
    SceneScores,
    choose_scene_spec,
    compute_scene_metrics,
    list_safe_modalities,
    omit_unspecific_labels,
)

OUTPUT = ModelConfig("localizer", 64, extra_roles=("scene",)).extra_outputs["scene"]
DRAFT = RoleSpec(output=OUTPUT, thresholds={}, tested_modalities=[])
OUTSIDE_BODY, UPPER_GI = map(FRAME_LABELS.index, ("outside_body", "upper_gi"))


def build_scores():
    """Returns a perfect model's scores on 20 photographs, 20 upper GI frames and 60 others."""
    targets = np.zeros((100, len(FRAME_LABELS)))
    targets[:20, OUTSIDE_BODY] = targets[20:40, UPPER_GI] = 1
    modalities = np.array(["colonoscopy"] * 90 + ["capsule"] * 10)
    probabilities = targets.clip(0.01, 0.999)
    return SceneScores(probabilities, targets, modalities, probabilities[50:70], probabilities[:5])


def test_only_labels_with_evidence_on_val_are_served():
    spec = choose_scene_spec(DRAFT, build_scores())
    assert [label for label in spec.output.labels if label] == ["outside_body", "upper_gi"]
    assert set(spec.thresholds) == spec.output.threshold_names
    metrics = compute_scene_metrics(spec, build_scores())
    assert metrics["upper_gi_recall"] == metrics["outside_body_certain_screen_recall"] == 1
    assert metrics["upper_gi_false_positive_rate"] == 0


def test_label_that_misses_its_recall_is_omitted():
    scores = build_scores()
    scores.probabilities[20:23, UPPER_GI] = 0.1
    assert "upper_gi" not in choose_scene_spec(DRAFT, scores).thresholds


def test_anatomy_label_that_flags_colonoscopy_on_test_is_omitted():
    spec, test_scores = choose_scene_spec(DRAFT, build_scores()), build_scores()
    assert omit_unspecific_labels(spec, test_scores) == spec
    test_scores.probabilities[60, UPPER_GI] = 0.9
    reduced = omit_unspecific_labels(spec, test_scores)
    assert [label for label in reduced.output.labels if label] == ["outside_body"]
    assert set(reduced.thresholds) == reduced.output.threshold_names


def test_constant_model_gets_no_scene_role():
    scores = build_scores()
    scores.probabilities[:] = 0.9
    assert choose_scene_spec(DRAFT, scores) is None


def test_certainty_exceeds_every_endoscopy_frame_of_val():
    scores = build_scores()
    scores.probabilities[60, OUTSIDE_BODY] = 0.99
    assert choose_scene_spec(DRAFT, scores).thresholds["outside_body_certain"].value == 0.995


def test_modality_with_a_removed_test_frame_is_not_validated():
    spec, test_scores = choose_scene_spec(DRAFT, build_scores()), build_scores()
    assert list_safe_modalities(spec, test_scores) == ["capsule", "colonoscopy"]
    test_scores.probabilities[95, OUTSIDE_BODY] = 0.999
    assert list_safe_modalities(spec, test_scores) == ["colonoscopy"]
