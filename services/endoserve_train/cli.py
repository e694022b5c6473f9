"""The `endoserve-train` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from endoserve.cli.app import create_app, expand_settings, run_app
from endoserve.cli.options import ExportsOption, ModelStoreOption
from endoserve.errors import ConfigurationError
from endoserve_train.settings import DEFAULT_MAX_FLAGGED, CardSettings, TrainingSettings

app = create_app("Train and export endoserve's models.")

LabelsArgument = Annotated[
    list[Path],
    Argument(help="CSV manifests, COCO .json or YOLO .yaml files; see docs/training.md."),
]


def _require_train_extra() -> None:
    if not find_spec("timm"):
        raise ConfigurationError(
            "this command requires the `train` extra: run `make install-train`, or "
            "`pip install '.[train]'`"
        )


@app.command("fit")
@expand_settings
def fit_model(
    role: Literal["localizer", "detector", "pathology", "bleeding"],
    labels: LabelsArgument,
    directory: Annotated[Path, Argument(help="Model directory to create.")],
    training: TrainingSettings,
    card_settings: CardSettings,
    exports: ExportsOption = None,
) -> None:
    """Train a model and write its directory. Repeat the command to resume an interrupted run."""
    _require_train_extra()
    from endoserve_train.recipes.fit import train_model

    card = train_model(role, labels, directory, training, card_settings, exports)
    for name, value in card.figures.items():
        print(f"{name}: {value}")
    for role_name in card.roles:
        modalities = card.select_roles([role_name]).tested_modalities
        print(f"{role_name} is validated for: {', '.join(modalities) or 'no modality'}")
    print(f"wrote {directory}")


@app.command("merge")
def fit_merge_rule(
    labels: LabelsArgument,
    localizer: Annotated[Path, Argument(help="Model directory of a localizer.")],
    detector: Annotated[
        Path, Argument(help="Model directory of a detector. The rule is added to its card.")
    ],
    max_flagged: Annotated[
        float,
        Option(min=0, max=1, help="Maximum fraction of val's clean frames that the rule may flag."),
    ] = DEFAULT_MAX_FLAGGED,
    exports: ExportsOption = None,
) -> None:
    """Fit, on val, the rule that merges a localizer's and a detector's findings."""
    _require_train_extra()
    from endoserve.models.store import load_model
    from endoserve_train.recipes.merge_rule import add_merge_rule

    models = load_model(localizer, exports), load_model(detector, exports)
    rule = add_merge_rule(labels, *models, max_flagged)
    print(rule.model_dump_json(indent=2))


@app.command("export")
def export_models(
    model_store: ModelStoreOption = None,
    profile: Annotated[str | None, Option(help="Export only this profile's models.")] = None,
    exports: ExportsOption = None,
) -> None:
    """Build each model's missing ONNX and TorchScript exports from its float weights."""
    _require_train_extra()
    from endoserve.models import store
    from endoserve.models.card import WEIGHTS_FILENAME
    from endoserve_train.export.artifacts import HAS_TORCHSCRIPT, write_exports

    if profile:
        models = store.load_profile(profile, model_store, exports)
    else:
        directories = store.list_model_directories(model_store or store.SHIPPED_STORE)
        models = [store.load_model(directory, exports) for directory in directories]
    if not HAS_TORCHSCRIPT:
        print("building only ONNX: TorchScript and TorchServe require the `torchscript` extra")
    for model in models:
        if WEIGHTS_FILENAME in model.card.sha256:
            write_exports(model)
            print(f"built {model.build_directory}")
        else:
            print(f"{model.directory.name} has no float weights; only its model.onnx can be served")


def main() -> None:
    run_app(app)
