"""Model directories and findings JSON that release 0.4.0 wrote still open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format

from endoserve.analysis.preprocessing import build_view_input
from endoserve.errors import ConfigurationError
from endoserve.frames.media import decode_still
from endoserve.models.store import compute_sha256, list_model_directories, load_model
from endoserve.serialization.protobuf import format_json
from endoserve.v1.findings_pb2 import Findings
from tests.support.agreement import assert_findings_agree_across_precisions
from tests.support.calls import run_train_command

RELEASE = Path(__file__).parent / "fixtures/release_0_4_0"
STORE = RELEASE / "store"
SERVED_NAMES = json.loads((RELEASE / "served_names.json").read_text())


def assert_contains(actual, expected):
    """Assert that two JSON values are equal, except for keys that only `actual` has."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def assert_profile_reproduces_findings(call_cli, profile, *options):
    arguments = "--json", "--model-store", STORE, "--profile", profile, *options
    actual = json_format.Parse(
        call_cli("analyze", RELEASE / "frame.png", *arguments).out, Findings()
    )
    expected = json_format.Parse((RELEASE / f"{profile}.findings.json").read_text(), Findings())
    assert expected.polyps and expected.bleeding.detected
    assert_findings_agree_across_precisions(expected, actual)


@pytest.mark.parametrize("name", ["lite", "paper", "stream"])
def test_findings_json_round_trips(name):
    text = (RELEASE / f"{name}.findings.json").read_text()
    assert_contains(json.loads(format_json(json_format.Parse(text, Findings()))), json.loads(text))


@pytest.mark.parametrize("directory", SERVED_NAMES)
def test_card_keeps_every_field_and_served_name(directory):
    card = load_model(RELEASE / directory).card
    stored = json.loads((RELEASE / directory / "card.json").read_text())
    assert_contains(card.model_dump(mode="json", by_alias=True), stored)
    assert card.served_name == SERVED_NAMES[directory]


def test_stored_int8_graphs_reproduce_findings(call_cli):
    assert_profile_reproduces_findings(call_cli, "lite")


def test_graphs_built_from_stored_weights_and_ranges_reproduce_findings(torch, call_cli, tmp_path):
    run_train_command("export", "--model-store", STORE, "--profile=paper", "--exports", tmp_path)
    assert_profile_reproduces_findings(call_cli, "paper", "--exports", tmp_path)


@pytest.mark.parametrize("directory", list_model_directories(STORE), ids=lambda path: path.name)
def test_stored_weights_reproduce_float_outputs(torch, directory):
    from endoserve_train.architectures.config import ModelConfig
    from endoserve_train.architectures.weights import load_network

    model = load_model(directory)
    batch = build_view_input(model.card, decode_still((RELEASE / "frame.png").read_bytes()))[None]
    network = ModelConfig.from_card(model.card).wrap_for_serving(load_network(model))
    with torch.inference_mode():
        actual = network(torch.from_numpy(batch)).numpy()
    expected = np.load(RELEASE / "float_outputs.npz")[directory.name]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    "directory", list_model_directories(RELEASE / "pretrained"), ids=lambda path: path.name
)
def test_pretrained_architectures_keep_weight_names(torch, directory):
    from endoserve_train.architectures.config import ModelConfig

    network = ModelConfig.from_card(load_model(directory).card).build_network(False)
    assert set((directory / "weight_names.txt").read_text().split()) <= network.state_dict().keys()


def test_renamed_weight_is_rejected(torch, tmp_path):
    """A renamed `nn.Module` attribute must fail to load, not leave a layer untrained."""
    from safetensors.numpy import load_file, save_file

    from endoserve_train.architectures.weights import load_network

    directory = shutil.copytree(STORE / "lite-bleeding", tmp_path / "model")
    weights_path, card_path = directory / "weights.safetensors", directory / "card.json"
    weights, original_sha256 = load_file(weights_path), compute_sha256(weights_path)
    weights["renamed"] = weights.pop(name := min(weights))
    save_file(weights, weights_path)
    card_path.write_text(
        card_path.read_text().replace(original_sha256, compute_sha256(weights_path))
    )
    with pytest.raises(ConfigurationError, match=name):
        load_network(load_model(directory))
