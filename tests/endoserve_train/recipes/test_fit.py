"""`endoserve-train fit`, on tiny networks and synthetic frames."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from endoserve.models.store import load_model
from tests.support.calls import run_train_command

# The first test to run also trains both models, however busy the machine is.
pytestmark = pytest.mark.timeout(3600)
TINY_OPTIONS = "--backbone=mobilenetv2_035", "--no-pretrained", "--side=64"
EPOCHS = {"pathology": 2, "bleeding": 100}


@pytest.fixture(scope="module")
def store(manifest, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for role, epochs in EPOCHS.items():
        run_train_command("fit", role, manifest, store / role, *TINY_OPTIONS, f"--epochs={epochs}")
    assert sorted(path.name for path in store.iterdir()) == sorted(EPOCHS)
    return store


def test_bleeding_model_is_validated_only_where_it_has_positive_frames(store):
    card = load_model(store / "bleeding").card
    assert card.figures["test/blood/bleeding_frame_mcc"] == 1
    assert card.get_threshold("score", "capsule") <= card.thresholds["score_colonoscopy"].value
    assert card.tested_modalities == ["capsule"]


@pytest.mark.parametrize("role", EPOCHS)
def test_test_split_is_not_training_data(store, role):
    lines = load_model(store / role).card.data
    assert lines and not any("test" in line for line in lines)


def test_trained_models_serve_as_a_profile(call_cli, manifest, store):
    (store / "profiles").mkdir()
    (store / "profiles/custom.json").write_text(json.dumps(["polyp-localizer-lite", *EPOCHS]))
    frame = manifest.with_name("test-0-neoplastic.png")
    output = call_cli("analyze", frame, "--json", "--model-store", store, "--profile", "custom")
    findings = json.loads(output.out)
    assert set(EPOCHS) <= {run["name"] for run in findings["models"]}
    assert findings["polyps"][0]["pathology"]["adenoma_probability"] > 0.5


def test_few_polyps_cannot_support_the_non_adenoma_label(store):
    card = load_model(store / "pathology").card
    assert 0 < card.npv_lower_bound < 0.9 and not card.supports_non_adenoma


def test_bleeding_model_learns_from_whole_frame_labels(manifest, tmp_path):
    labels = manifest.with_name("without-bleeding-masks.csv")
    labels.write_text(re.sub(r"[^,]*bleeding-capsule.mask.png", "", manifest.read_text()))
    options = *TINY_OPTIONS, "--epochs=60", "--allow-missing-masks"
    run_train_command("fit", "bleeding", labels, tmp_path / "model", *options)
    assert load_model(tmp_path / "model").card.figures["test/blood/bleeding_frame_mcc"] == 1


def test_existing_directory_is_not_overwritten(manifest, tmp_path):
    command = Path(sys.executable).with_name("endoserve-train"), "fit", "bleeding"
    completed = subprocess.run([*command, manifest, tmp_path], capture_output=True, text=True)
    assert completed.returncode == 1 and "already exists" in completed.stderr
