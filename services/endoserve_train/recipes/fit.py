"""From labeled frames to a model directory: train, quantize, choose thresholds and measure."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from endoserve.datasets.loading import compute_datasets_sha256, read_datasets
from endoserve.datasets.manifest import ManifestRow
from endoserve.errors import ConfigurationError
from endoserve.models.card import ModelCard, Role
from endoserve.models.store import DEFAULT_EXPORTS_DIRECTORY, Model, compute_sha256
from endoserve.serialization.files import write_directory_atomically
from endoserve_train.architectures.backbones import download_backbone
from endoserve_train.architectures.weights import load_weights
from endoserve_train.export.cards import create_draft_card, describe_rows, update_card, write_card
from endoserve_train.export.model_files import write_model_files
from endoserve_train.recipes.localizer import describe_localizer
from endoserve_train.recipes.measurement import measure_model
from endoserve_train.recipes.parents import (
    build_initial_network,
    inherit_data,
    inherit_terms,
    load_parent,
    load_teacher,
)
from endoserve_train.recipes.registry import resolve_recipe
from endoserve_train.settings import CardSettings, TrainingSettings
from endoserve_train.training.predictor import Predictor
from endoserve_train.training.run import TrainingResult, TrainingRun


def train_model(
    role: Role,
    label_paths: Sequence[Path],
    directory: Path,
    settings: TrainingSettings,
    card_settings: CardSettings,
    exports_directory: Path | None = None,
) -> ModelCard:
    """Trains a model and writes `directory`, which appears only when it is complete.

    Checkpoints are kept in a hidden sibling directory until then.
    """
    if directory.exists():
        raise ConfigurationError(f"{directory} already exists; a new model needs a new directory")
    parent, teacher = load_parent(settings.start_from), load_parent(settings.teacher)
    config, epochs, recipe = resolve_recipe(role, settings, parent)
    teacher_network = load_teacher(teacher, config) if teacher and not settings.weights else None
    rows = read_datasets(label_paths, allow_missing_masks=settings.allow_missing_masks)

    sources = {"started_from": parent, "teacher": teacher}
    fields: dict[str, str | int | float] = {
        **({} if settings.weights else {"epochs": epochs, "seed": settings.seed}),
        "manifest_sha256": compute_datasets_sha256(label_paths),
        **{key: model.card.served_name for key, model in sources.items() if model},
    }
    if config.architecture and not settings.weights:
        fields["batch_size"] = settings.batch_size
    card = create_draft_card(config, card_settings.name or directory.name, card_settings, fields)
    if config.needs_backbone:
        card.training["backbone_sha256"] = compute_sha256(download_backbone(config.backbone))

    checkpoint_directory = directory.with_name(f".{directory.name}.training")
    # The name depends on what affects training, so that a different run never resumes this one.
    trained_config = replace(config, proposals=0, flips=False, extra_roles=())
    run_key = repr((trained_config, config.map_count, fields))
    run = TrainingRun(
        rows=[row for row in rows if row.split != "test"],
        config=config,
        epochs=epochs,
        batch_size=settings.batch_size,
        seed=settings.seed,
        max_flagged=settings.max_flagged,
        checkpoint_path=checkpoint_directory
        / f"checkpoint-{hashlib.sha256(run_key.encode()).hexdigest()[:12]}.pt",
        teacher=teacher_network,
        is_fine_tuning=bool(parent),
    )
    torch.manual_seed(settings.seed)
    if settings.weights:
        network = config.build_network(config.needs_backbone)
        load_weights(network, config, settings.weights)
        result = describe_localizer(run)
    else:
        network = build_initial_network(config, parent)
        result = recipe(network, run)

    parents = [model for model in sources.values() if model]
    data = [*describe_rows(result.rows), *(card_settings.credit or [])]
    draft = update_card(
        Model(directory, card, exports_directory or DEFAULT_EXPORTS_DIRECTORY),
        data=list(dict.fromkeys(inherit_data(data, parents))),
        terms=inherit_terms(card.terms, parents),
    )
    card = _write_model_directory(network, result, draft, rows, card_settings.figures_on)
    shutil.rmtree(checkpoint_directory, ignore_errors=True)  # absent for a recipe without a loop
    return card


def _write_model_directory(
    network: nn.Module, result: TrainingResult, draft: Model, rows: list[ManifestRow], split: str
) -> ModelCard:
    """Exports `network` to `draft.directory`, and completes its card with metrics on `split`."""
    draft = update_card(
        draft,
        description=result.description,
        limits=result.limits,
        figures=result.metrics,
        npv_lower_bound=result.npv_lower_bound,
        input=draft.card.input.model_copy(update={"margin": result.crop_margin}),
    )
    with write_directory_atomically(draft.directory) as temporary_directory:
        model = write_model_files(
            network,
            replace(draft, directory=temporary_directory),
            result.quantization_scope,
            result.calibration_samples,
        )
        predictor = Predictor(model)
        model = update_card(
            model,
            thresholds=result.choose_thresholds(predictor),
            extra_roles=result.choose_extra_roles(predictor),
        )
        model = measure_model(model, [row for row in rows if row.split == split], split)
        write_card(temporary_directory, model.card)
    return model.card
