"""Creates, updates and writes model cards."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from endoserve.datasets.manifest import ManifestRow
from endoserve.errors import ConfigurationError
from endoserve.models.card import CARD_FILENAME, WEIGHTS_FILENAME, ModelCard, RoleSpec, Threshold
from endoserve.models.store import Model
from endoserve.serialization.files import write_file
from endoserve.serialization.validation import format_validation_error
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.settings import CardSettings


def create_draft_card(
    config: ModelConfig,
    name: str,
    settings: CardSettings,
    training_fields: Mapping[str, str | int | float],
) -> ModelCard:
    """Returns a card with placeholder results, so that an invalid name fails before training."""
    placeholder = Threshold(value=0.5, chosen="")
    extra_roles = {
        role: RoleSpec(
            output=output,
            thresholds=dict.fromkeys(output.threshold_names, placeholder),
            tested_modalities=[],
        )
        for role, output in config.extra_outputs.items()
    }
    try:
        return ModelCard(
            format_version=1,
            name=name,
            version=settings.model_version,
            role=config.role,
            description="",
            intended_use=settings.intended_use,
            terms=settings.terms,
            input=config.input,
            output=config.output,
            thresholds=dict.fromkeys(config.output.threshold_names, placeholder),
            tested_modalities=[],
            extra_roles=extra_roles,
            sha256={WEIGHTS_FILENAME: ""},
            training={**training_fields, **config.to_training_fields()},
        )
    except ValidationError as error:
        raise ConfigurationError(f"invalid model card: {format_validation_error(error)}") from None


def update_card(model: Model, **changes: Any) -> Model:
    """Returns a copy of `model` whose card has the given field values."""
    return replace(model, card=model.card.model_copy(update=changes))


def write_card(directory: Path, card: ModelCard) -> None:
    """Writes `card` to a model directory."""
    content = card.model_dump_json(indent=2, exclude_defaults=True)
    write_file(directory / CARD_FILENAME, content + "\n")


def describe_rows(rows: list[ManifestRow]) -> list[str]:
    """Returns a line of a card's `data` for each set and split."""
    counts = Counter((row.set, row.split) for row in rows)
    return [f"{name}, {split}: {count} frames" for (name, split), count in sorted(counts.items())]
