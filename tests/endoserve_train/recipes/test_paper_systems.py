"""Tiny versions of the papers' systems, from training through every export to Triton."""

import json
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch

from endoserve.errors import BadInputError
from endoserve.frames.frame import Frame
from endoserve.models.store import load_model, load_profile
from endoserve_tools.processes import run_service, run_triton
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.weights import load_network
from endoserve_train.recipes.merge_rule import add_merge_rule
from endoserve_train.training.predictor import Predictor
from tests.support.agreement import assert_findings_agree
from tests.support.calls import analyze_frame, run_train_command
from tests.support.exports import analyze_in_float32, assert_exports_agree
from tests.support.manifests import write_manifest
from tests.support.samples import build_request, render_screen

# The first test to run also trains all four models, however busy the machine is.
pytestmark = pytest.mark.timeout(3600)
RCNN_OPTIONS = "--width=32", "--proposals=8"
OPTIONS = {
    "localizer": ["--backbone=test_resnet", "--side=64", "--epochs=130", *RCNN_OPTIONS],
    "detector": ["--backbone=vgg11", "--side=128", "--epochs=60", *RCNN_OPTIONS],
    "pathology": ["--backbone=test_resnet", "--side=64"],
    "bleeding": ["--side=96"],
}


@pytest.fixture(scope="module")
def store(manifest, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for role, options in OPTIONS.items():
        common = "--system=paper", "--no-pretrained", "--exports", store / ".fit-exports"
        run_train_command("fit", role, manifest, store / role, *options, *common)
    (store / "profiles").mkdir()
    (store / "profiles/custom.json").write_text(json.dumps(list(OPTIONS)))
    run_train_command("export", "--model-store", store, "--exports", store / ".exports")
    return store


@pytest.fixture(scope="module")
def models(store):
    return {model.card.role: model for model in load_profile("custom", store, store / ".exports")}


def test_each_system_learns_its_task(models):
    for role in ("localizer", "detector"):
        assert models[role].card.figures["test/polyps/recall"] == 1
    bleeding = models["bleeding"].card.figures
    assert bleeding["test/blood/bleeding_frame_mcc"] == 1
    assert sum(name.count("/") == 2 and "cross_validation" in name for name in bleeding) == 15
    assert models["pathology"].card.figures["cross_validation/pathology_auc"] > 0.95


@pytest.mark.parametrize("role", OPTIONS)
def test_graph_rebuilt_without_frames_equals_the_measured_graph(store, models, role):
    rebuilt, frame = models[role], Frame(render_screen(), 960, 540)
    measured = replace(rebuilt, exports_directory=store / ".fit-exports")
    outputs = (Predictor(model).predict_frame(frame).values for model in (rebuilt, measured))
    assert np.array_equal(*outputs)


@pytest.mark.parametrize("role", OPTIONS)
def test_every_export_agrees_with_the_eager_network(models, role):
    assert_exports_agree(models[role])


@pytest.mark.parametrize("precision", ["int8", "torchscript"])
def test_triton_serves_all_four_systems(
    call_cli, store, models, triton_repository, tmp_path, precision
):
    profile = "--profile", "custom", "--model-store", store
    exports = "--exports", store / ".exports"
    call_cli("models", "repository", tmp_path, "--precision", precision, *profile, *exports)
    with (
        run_triton("--model-repository", tmp_path) as triton,
        run_service(
            *profile, "--backend=triton", "--backend-address", triton.grpc_address
        ) as remote,
    ):
        actual = analyze_frame(remote, build_request())
    if precision == "int8":
        with run_service(*profile, *exports) as embedded:
            expected = analyze_frame(embedded, build_request())
    else:
        expected = analyze_in_float32(list(models.values()), build_request())
    assert_findings_agree(expected, actual)
    assert [run.role for run in actual.models if run.latency_ms] == list(OPTIONS)
    assert actual.polyps[0].found_by == ["localizer", "detector"] and actual.bleeding.detected


def test_merge_rule_is_fitted_on_val(store, models, tmp_path):
    manifest = write_manifest(tmp_path, (("val", 4),))
    with pytest.raises(BadInputError, match="expected a localizer; got a detector"):
        add_merge_rule([manifest], models["detector"], models["localizer"])
    # One polyp is mislabeled as clean, so that there is a false finding to fit.
    manifest.write_text(
        manifest.read_text().replace("val-0-neoplastic.mask.png,colonoscopy,neoplastic", ",,none")
    )
    directories = store / "localizer", store / "detector"
    run_train_command("merge", manifest, *directories, "--exports", store / ".exports")
    localizer, detector = (load_model(directory).card for directory in directories)
    assert detector.served_name == models["detector"].card.served_name
    rule = detector.merges[localizer.served_name]
    assert rule.compute_probability([1, 1, 4, 4]) > rule.threshold.value


@pytest.mark.parametrize("role", ["localizer", "detector", "pathology"])
def test_unfrozen_training_updates_the_first_and_last_layers(manifest, tmp_path, role):
    options = *OPTIONS[role], "--unfrozen", "--no-pretrained", "--epochs=1", "--exports", tmp_path
    run_train_command("fit", role, manifest, tmp_path / role, *options)
    model = load_model(tmp_path / role)
    torch.manual_seed(0)
    initial = ModelConfig.from_card(model.card).build_network(load_pretrained=False).trunk
    weights = zip(initial.parameters(), load_network(model).trunk.parameters(), strict=True)
    first, *_, last = [(old.half(), new.half()) for old, new in weights if old.ndim == 4]
    assert first[0].shape[1] == 3 and not torch.equal(*first) and not torch.equal(*last)
