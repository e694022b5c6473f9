"""Loads models from a store: one directory for each model, and profiles that list them."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from endoserve.errors import ConfigurationError
from endoserve.models.card import CARD_FILENAME, GRAPH_FILENAME, ModelCard, Role
from endoserve.models.roles import assign_roles
from endoserve.serialization.validation import format_validation_error

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_REPOSITORY_ROOT = _PACKAGE_DIRECTORY.parents[1]
# A wheel contains the store inside the package; a checkout has it at the repository root.
_IS_WHEEL = (_PACKAGE_DIRECTORY / "model_store").is_dir()
SHIPPED_STORE = (_PACKAGE_DIRECTORY if _IS_WHEEL else _REPOSITORY_ROOT) / "model_store"
DEFAULT_EXPORTS_DIRECTORY = (Path() if _IS_WHEEL else _REPOSITORY_ROOT) / "build/models"


def compute_sha256(path: Path) -> str:
    """Returns the hexadecimal SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Model:
    """Locates a model's files: those in its directory, and the exports built from them.

    `card` is the stored card. `selected_roles` is set if a profile uses only some of its roles.
    """

    directory: Path
    card: ModelCard
    exports_directory: Path = DEFAULT_EXPORTS_DIRECTORY
    selected_roles: tuple[Role, ...] = ()

    @property
    def roles(self) -> tuple[Role, ...]:
        """The roles that the model serves in its profile."""
        return self.selected_roles or self.card.roles

    @property
    def active_card(self) -> ModelCard:
        """The card restricted to `roles`, as the pipeline runs it."""
        return self.card.select_roles(self.roles)

    @property
    def build_directory(self) -> Path:
        """The directory in which `make models` writes the exports of the float weights."""
        return self.exports_directory / self.card.served_name

    @property
    def archive_path(self) -> Path:
        """The TorchServe archive. TorchServe requires all archives in one directory."""
        return self.exports_directory / "torchserve" / f"{self.card.served_name}.mar"

    def verify_file(self, filename: str) -> Path:
        """Checks a file of the model directory against the card's digest, and returns its path."""
        path, prefix = self.directory / filename, f"model {self.directory.name}: {filename}"
        if filename not in self.card.sha256:
            raise ConfigurationError(f"{prefix} is missing from the card's sha256")
        if not path.is_file():
            raise ConfigurationError(f"{prefix} is missing")
        expected, actual = self.card.sha256[filename], compute_sha256(path)
        if actual != expected:
            raise ConfigurationError(
                f"{prefix} does not match the card's sha256: expected {expected}, got {actual}"
            )
        return path

    def get_export_path(self, filename: str) -> Path:
        """Returns the path of a built export. Raises ConfigurationError if it does not exist."""
        path = self.build_directory / filename
        if not path.is_file():
            raise ConfigurationError(
                f"model {self.directory.name}: export {path} is not built; run `make models`"
            )
        return path

    def get_graph_path(self) -> Path:
        """Returns the path of the CPU graph: the model directory's, which each call hashes, or a
        built export if the graph is too large to store."""
        if GRAPH_FILENAME in self.card.sha256:
            return self.verify_file(GRAPH_FILENAME)
        return self.get_export_path(GRAPH_FILENAME)


class _ProfileEntry(BaseModel, extra="forbid"):
    """Names a model directory, and optionally the only roles for which the profile uses it."""

    model: str
    roles: list[Role] | None = Field(None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, entry: object) -> object:
        if not isinstance(entry, str | dict):
            raise ValueError(
                f"expected a model's name, or an object with model and roles; got {entry!r}"
            )
        return {"model": entry} if isinstance(entry, str) else entry


def load_model(directory: Path, exports_directory: Path | None = None) -> Model:
    """Reads and validates the card of a model directory."""
    try:
        card = ModelCard.model_validate_json(_read_text(directory / CARD_FILENAME))
    except ValidationError as error:
        raise ConfigurationError(
            f"model {directory.name}: {CARD_FILENAME}: {format_validation_error(error)}"
        ) from None
    return Model(directory, card, exports_directory or DEFAULT_EXPORTS_DIRECTORY)


def list_model_directories(store: Path) -> list[Path]:
    """Returns the model directories of `store`, sorted by name."""
    _validate_store(store)
    return sorted(
        path
        for path in store.iterdir()
        if path.is_dir() and path.name != "profiles" and not path.name.startswith(".")
    )


def load_profile(
    profile: str, store: Path | None = None, exports_directory: Path | None = None
) -> list[Model]:
    """Loads the models that `profile` lists, searching `store` before the shipped store."""
    if store:
        _validate_store(store)
    stores = [store, SHIPPED_STORE] if store else [SHIPPED_STORE]
    entries = _read_profile(profile, stores)
    if not entries:
        raise ConfigurationError(f"profile {profile} must list at least one model")
    models = [
        load_model(_find_model_directory(entry.model, stores), exports_directory)
        for entry in entries
    ]
    try:
        cards = assign_roles([model.card for model in models], [entry.roles for entry in entries])
    except ValueError as error:
        raise ConfigurationError(f"profile {profile}: {error}") from None
    names = [card.name for card in cards]
    if len(set(names)) < len(names):
        raise ConfigurationError(f"profile {profile} must list each model once; got {names}")
    return [
        model if card.roles == model.roles else replace(model, selected_roles=card.roles)
        for model, card in zip(models, cards, strict=True)
    ]


def _validate_store(store: Path) -> None:
    if not store.is_dir():
        raise ConfigurationError(f"model store {store} is not a directory")


def _read_profile(profile: str, stores: list[Path]) -> list[_ProfileEntry]:
    paths = {path.stem: path for store in stores[::-1] for path in store.glob("profiles/*.json")}
    if profile not in paths:
        raise ConfigurationError(
            f"no profile {profile!r}; expected one of {', '.join(sorted(paths))}"
        )
    try:
        return TypeAdapter(list[_ProfileEntry]).validate_json(_read_text(paths[profile]))
    except ValidationError as error:
        raise ConfigurationError(f"profile {profile}: {format_validation_error(error)}") from None


def _find_model_directory(name: str, stores: list[Path]) -> Path:
    """Falls back to the first store, so that the error for a missing model names that path."""
    return next((store / name for store in stores if (store / name).is_dir()), stores[0] / name)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ConfigurationError(f"{path} is missing") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text") from None
