"""Packs a TorchScript model as a TorchServe model archive."""

import json
import zipfile
from pathlib import Path

from endoserve.models.store import Model
from endoserve.serialization.files import write_atomically

MANIFEST_PATH = "MAR-INF/MANIFEST.json"
_HANDLER_PATH = Path(__file__).with_name("torchserve_handler.py")


def write_archive(model: Model, torchscript_path: Path) -> None:
    """Writes `model.archive_path`, unless it already has this model's name and version."""
    description = {
        "modelName": model.card.served_name,
        "modelVersion": str(model.card.version),
        "serializedFile": torchscript_path.name,
        "handler": _HANDLER_PATH.name,
    }
    manifest, path = json.dumps({"runtime": "python", "model": description}), model.archive_path
    # A new version of the same weights has the same name, but the old archive would not serve it.
    if path.exists() and zipfile.Path(path, MANIFEST_PATH).read_text() == manifest:
        return
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(MANIFEST_PATH, manifest)
        archive.write(torchscript_path, torchscript_path.name)
        archive.writestr("outputs.json", json.dumps([spec.name for spec in model.card.outputs]))
        archive.write(_HANDLER_PATH, _HANDLER_PATH.name)
