import json

import pytest
from pydantic import ValidationError

from endoserve.models.card import ModelCard
from endoserve.models.store import load_model, load_profile
from tests.support.fakes import add_extra_roles

DIGEST = "53ad4dd88e9f569afb05968828c194552bc45e9898e05d70e0472f4a3c86b895"


@pytest.mark.parametrize(
    ("filename", "expected_name"),
    [
        ("model.onnx", "polyp-localizer-lite-ba8e7fdc"),
        ("weights.safetensors", "polyp-localizer-lite-cac28af3"),
    ],
)
def test_released_card_keeps_its_served_name(tmp_path, filename, expected_name):
    # Release 7c7b74f computed the expected names. Its obsolete key stays a part of the hash.
    training = {"epochs": 12, "system": "lite", "thresholds_from": "polyp-localizer-lite-77c0bb3b"}
    card = load_profile("realtime")[0].card.model_dump(mode="json")
    card |= {"name": "polyp-localizer-lite", "sha256": {filename: DIGEST}, "training": training}
    (tmp_path / "card.json").write_text(json.dumps(card))
    assert load_model(tmp_path).card.served_name == expected_name


@pytest.fixture
def multi_role_card():
    return add_extra_roles(load_profile("realtime")[0].card, "bleeding", "scene")


def test_selected_role_has_own_output_and_thresholds_under_same_served_name(multi_role_card):
    card, spec = multi_role_card.select_roles(["scene"]), multi_role_card.extra_roles["scene"]
    assert (card.roles, card.outputs, card.thresholds) == (
        ("scene",),
        [spec.output],
        spec.thresholds,
    )
    assert card.served_name == load_profile("realtime")[0].card.served_name
    assert ModelCard.model_validate_json(card.model_dump_json()) == card


def test_single_role_card_is_written_without_keys_that_earlier_releases_reject(multi_role_card):
    fields = multi_role_card.select_roles(["localizer"]).model_dump()
    assert {"extra_roles", "npv_lower_bound", "labels"}.isdisjoint([*fields, *fields["output"]])


@pytest.mark.parametrize(
    ("key_path", "value", "expected_message"),
    [
        ("role", "bleeding", "must not repeat the model's role"),
        ("role", "pathology", "extra_roles requires the whole RGB image"),
        ("output.labels", ["cecum"], "labels requires the kind labels"),
        ("extra_roles.bleeding.output.name", "scene", "unique name"),
        ("extra_roles.bleeding.output.kind", "score", "output.kind of a bleeding model"),
        ("extra_roles.scene.output.labels", [None], "at least one label"),
        ("extra_roles.scene.output.labels", ["cecum", "cecum"], "none twice"),
        ("extra_roles.scene.output.labels", ["caecum"], "'upper_gi' or 'cecum'"),
        ("extra_roles.scene.output.labels", ["cecum"], r"scene model must be \['cecum'\]"),
        ("extra_roles.scene.thresholds.outside_body_certain.value", 0.4, "must not exceed"),
    ],
)
def test_invalid_extra_role_is_rejected(multi_role_card, key_path, value, expected_message):
    fields = section = multi_role_card.model_dump(mode="json")
    *parent_keys, key = key_path.split(".")
    for parent_key in parent_keys:
        section = section[parent_key]
    section[key] = value
    with pytest.raises(ValidationError, match=expected_message):
        ModelCard.model_validate(fields)


def test_every_card_field_has_description():
    schema = ModelCard.model_json_schema()
    undescribed_fields = [
        f"{section['title']}.{name}"
        for section in (schema, *schema["$defs"].values())
        for name, field in section["properties"].items()
        if not field.get("description")
    ]
    assert undescribed_fields == []
