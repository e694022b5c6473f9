"""The pathology recipe, on tiny networks and polyps whose two classes are separable."""

import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve.models.store import load_model
from endoserve_train.recipes import pathology
from endoserve_train.training.pathology import LinearProbe
from tests.support.calls import run_train_command

OPTIONS = {
    "lite": ["--backbone=mobilenetv2_035", "--side=64", "--epochs=24"],
    "paper": ["--system=paper", "--backbone=test_resnet", "--side=64"],
}


def train_classifier(manifest, directory, system):
    options = *OPTIONS[system], "--no-pretrained", "--exports", directory / "exports"
    run_train_command("fit", "pathology", manifest, directory / "model", *options)
    return load_model(directory / "model").card


def assert_classes_separated(card):
    """Chance ranks the 8 + 8 cross-validated polyps this well in under 1 of 1,000 runs."""
    assert card.figures["cross_validation/pathology_auc"] > 0.95
    assert card.figures["test/polyps/pathology_auc"] == 1
    assert card.figures["test/polyps/pathology_accuracy"] == 1


@pytest.mark.parametrize("system", OPTIONS)
def test_served_classifier_separates_the_classes(manifest, tmp_path, system):
    card = train_classifier(manifest, tmp_path, system)
    assert_classes_separated(card)
    assert card.tested_modalities == ["colonoscopy"]


def test_separation_check_rejects_a_classifier_that_ignores_its_input(
    manifest, tmp_path, monkeypatch
):
    crop_views = pathology._crop_views
    monkeypatch.setattr(pathology, "_crop_views", lambda *args: crop_views(*args) * 0)
    card = train_classifier(manifest, tmp_path, "paper")
    with pytest.raises(AssertionError):
        assert_classes_separated(card)


def test_separation_check_rejects_a_classifier_exported_with_inverted_heads(
    manifest, tmp_path, monkeypatch
):
    class InvertedProbe(LinearProbe):
        @torch.no_grad()
        def fit_subset(self, indices):
            super().fit_subset(indices)
            for weight in self._network.heads.parameters():
                weight.neg_()

    monkeypatch.setattr(pathology, "LinearProbe", InvertedProbe)
    card = train_classifier(manifest, tmp_path, "paper")
    assert card.figures["cross_validation/pathology_auc"] > 0.95
    assert card.tested_modalities == []
    with pytest.raises(AssertionError):
        assert_classes_separated(card)
