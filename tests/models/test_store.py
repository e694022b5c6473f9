import json
import shutil

import pytest

from endoserve.cli.main import main
from endoserve.errors import ConfigurationError
from endoserve.models.store import SHIPPED_STORE, load_model, load_profile
from tests.support.fakes import add_extra_roles
from tests.support.samples import encode_image

MODEL_NAME = "bleeding-segmenter-lite"


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments, expected_status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == expected_status, output.err
        return output

    return run_main


def make_card_editor(modify_card):
    def edit_card(directory):
        card = json.loads((directory / "card.json").read_text())
        modify_card(card)
        (directory / "card.json").write_text(json.dumps(card))

    return edit_card


FAULTS_BY_MESSAGE = {
    "model.onnx is missing": lambda directory: (directory / "model.onnx").unlink(),
    "card.json is missing": lambda directory: (directory / "card.json").unlink(),
    "does not match the card's sha256": lambda directory: (directory / "model.onnx").write_text(""),
    "output shapes must be": make_card_editor(lambda card: card["output"].update(width=9)),
    "does not match the graph": make_card_editor(lambda card: card["input"].update(name="x")),
    "thresholds of this bleeding": make_card_editor(lambda card: card["thresholds"].pop("score")),
    "format_version": make_card_editor(lambda card: card.update(format_version=2)),
}


@pytest.mark.parametrize("expected_message", FAULTS_BY_MESSAGE)
def test_invalid_model_directory_is_rejected_with_cause(run_command, tmp_path, expected_message):
    directory = shutil.copytree(SHIPPED_STORE / MODEL_NAME, tmp_path / MODEL_NAME)
    FAULTS_BY_MESSAGE[expected_message](directory)
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    for command in (["models"], ["analyze", tmp_path / "frame.jpg"]):
        stderr = run_command(*command, "--model-store", tmp_path, expected_status=1).err
        assert MODEL_NAME in stderr and expected_message in stderr


def test_shipped_store_is_valid(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert run_command("models", "--exports", tmp_path).out.count("Research only") == 9


@pytest.mark.parametrize(
    ("pattern", "max_size_mb"),
    [("*/model.onnx", 25), ("*-lite/*.safetensors", 45), ("*[!e]/*.safetensors", 75)],
)
def test_shipped_files_are_within_size_limit(pattern, max_size_mb):
    assert 0 < sum(path.stat().st_size for path in SHIPPED_STORE.glob(pattern)) < max_size_mb * 1e6


@pytest.mark.parametrize("profile", ["reference", "cluster"])
def test_profile_with_detector_has_merge_rule_for_its_localizer(profile):
    cards = {role: model.card for model in load_profile(profile) for role in model.roles}
    assert set(cards) >= {"localizer", "detector", "pathology", "bleeding"}
    assert cards["localizer"].served_name in cards["detector"].merges


def test_missing_export_error_names_build_command(run_command, tmp_path):
    output = run_command("check", "--profile=cluster", "--exports", tmp_path, expected_status=1)
    assert "make models" in output.err
    listing = run_command("models", "--exports", tmp_path).out
    assert "polyp-detector-faster-rcnn" in listing.split("Not built")[1]


@pytest.fixture
def load_custom_profile(tmp_path):
    """Returns a function that loads profile entries from a store with two multi-role models."""
    card = add_extra_roles(load_profile("realtime")[0].card, "bleeding", "scene")
    for name in ("multi", "other"):
        (tmp_path / name).mkdir()
        named_card = card.model_copy(update={"name": name})
        (tmp_path / name / "card.json").write_text(named_card.model_dump_json())
    (tmp_path / "profiles").mkdir()

    def load_entries(entries):
        (tmp_path / "profiles/custom.json").write_text(json.dumps(entries))
        return load_profile("custom", tmp_path)

    return load_entries


@pytest.mark.parametrize(
    ("entries", "expected_roles"),
    [
        (["multi"], [("localizer", "bleeding", "scene")]),
        (["multi", MODEL_NAME], [("localizer", "scene"), ("bleeding",)]),
        ([MODEL_NAME, {"model": "multi"}], [("bleeding",), ("localizer", "scene")]),
        ([{"model": "multi", "roles": ["localizer"]}], [("localizer",)]),
        (
            ["other", {"model": "multi", "roles": ["scene"]}],
            [("localizer", "bleeding"), ("scene",)],
        ),
        (
            ["other", {"model": "multi", "roles": ["scene", "bleeding"]}],
            [("localizer",), ("bleeding", "scene")],
        ),
    ],
)
def test_dedicated_model_takes_over_extra_role(load_custom_profile, entries, expected_roles):
    models = load_custom_profile(entries)
    assert [model.roles for model in models] == expected_roles
    assert [model.active_card.roles for model in models] == expected_roles
    assert all(model.card == load_model(model.directory).card for model in models)


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ([], "at least one model"),
        ([MODEL_NAME, MODEL_NAME], "one model for each role"),
        (["multi", "other"], "got multi and other for localizer"),
        ([MODEL_NAME, {"model": "multi", "roles": ["bleeding"]}], "and multi for bleeding"),
        (["multi", {"model": "multi", "roles": ["scene"]}], "each model once"),
        ([{"model": "multi", "roles": ["detector"]}], "roles of model multi must be among"),
        ([{"model": "multi", "roles": []}], "roles"),
        ([{"model": "multi", "role": "scene"}], "role"),
        ([3], "expected a model's name"),
    ],
)
def test_invalid_profile_is_rejected_with_cause(load_custom_profile, entries, expected_message):
    with pytest.raises(ConfigurationError, match=f"profile custom.*{expected_message}"):
        load_custom_profile(entries)
