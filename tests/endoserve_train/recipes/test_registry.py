import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

from endoserve.errors import ConfigurationError
from endoserve.models.store import SHIPPED_STORE, load_model
from endoserve_train.recipes.registry import resolve_recipe
from endoserve_train.settings import TrainingSettings


@pytest.mark.parametrize(
    ("role", "options", "message"),
    [
        ("detector", {"system": "lite"}, "detector does not support --system lite"),
        ("bleeding", {"unfrozen": True}, "does not support --system paper --unfrozen"),
        ("bleeding", {"system": "teacher"}, "bleeding does not support --system teacher"),
        ("pathology", {"proposals": 3}, "does not support --width and --proposals"),
        ("pathology", {"bleeding": True}, "does not support --bleeding"),
        ("detector", {"flips": True}, "does not support --flips"),
        ("localizer", {"architecture": "scene-pyramid"}, "requires --start-from or --weights"),
        ("bleeding", {"system": "paper", "side": 64}, "multiple of 48; got 64"),
    ],
)
def test_incompatible_options_are_rejected(role, options, message):
    with pytest.raises(ConfigurationError, match=message):
        resolve_recipe(role, TrainingSettings(**options))


@pytest.mark.parametrize(("options", "expected"), [({}, True), ({"flips": False}, False)])
def test_flips_default_to_those_of_the_parent(options, expected):
    parent = load_model(SHIPPED_STORE / "polyp-localizer-flips")
    assert resolve_recipe("localizer", TrainingSettings(**options), parent)[0].flips == expected
