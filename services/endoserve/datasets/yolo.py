"""Reads a YOLO data set: a YAML file, and a text file of boxes or polygons for each image."""

import math
from pathlib import Path

import yaml
from natsort import natsorted
from PIL import Image
from pydantic import AliasChoices, BaseModel, Field

from endoserve.datasets.annotations import Annotation, FindingClass, parse_class_name
from endoserve.datasets.columns import SPLITS
from endoserve.datasets.manifest import ManifestRow, build_annotated_row
from endoserve.errors import BadInputError
from endoserve.serialization.validation import prefix_input_errors

# Exporters round a coordinate at the image's edge to slightly outside [0, 1].
_MAX_COORDINATE_OVERSHOOT = 0.05


class _Config(BaseModel, coerce_numbers_to_str=True):
    path: Path | None = None
    train: list[Path] | Path | None = None
    val: list[Path] | Path | None = Field(None, validation_alias=AliasChoices("val", "valid"))
    test: list[Path] | Path | None = None
    names: list[str] | dict[int, str]


def read_yolo(path: Path) -> list[ManifestRow]:
    """Return a row for each image. An image without a label file shows none of the classes."""
    with prefix_input_errors(path):
        try:
            config = _Config.model_validate(yaml.safe_load(path.read_bytes()))
        except yaml.YAMLError as error:
            raise BadInputError(f"invalid YAML: {' '.join(str(error).split())}") from None
        names = config.names if isinstance(config.names, dict) else dict(enumerate(config.names))
        classes = {index: parse_class_name(name) for index, name in names.items()}
        if not any(classes.values()):
            raise BadInputError("no class is a polyp or bleeding")
    rows = []
    for split in SPLITS:
        entries = getattr(config, split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            with prefix_input_errors(f"{path}, {split}"):
                label_paths = _pair_labels(_find_entry(path, config.path, entry))
            rows += [
                build_annotated_row(
                    _read_label_file(label_path, classes) if label_path.exists() else [],
                    classes.values(),
                    set=path.absolute().parent.name,
                    image=image_path,
                    split=split,
                    source=str(label_path),
                )
                for image_path, label_path in label_paths.items()
            ]
    return rows


def _find_entry(config_path: Path, root: Path | None, entry: Path) -> Path:
    """Return a split's directory or list file.

    `path` is often that of another machine, and Roboflow writes a '..' too many.
    """
    directory, relative_path = config_path.parent, str(entry).replace("\\", "/")
    for candidate in (
        directory / (root or ".") / relative_path.removeprefix("../"),
        directory / (root or ".") / relative_path,
        directory / relative_path.removeprefix("../"),
    ):
        if candidate.exists():
            return candidate
    raise BadInputError(f"{entry} does not exist")


def _pair_labels(entry: Path) -> dict[Path, Path]:
    """Return the label path of each image in a directory or a list file."""
    if entry.is_dir():
        suffixes = Image.registered_extensions().keys() | {".dcm"}
        image_paths = natsorted(
            path
            for path in entry.rglob("*")
            if path.suffix.lower() in suffixes and not path.name.startswith(".")
        )
    else:
        lines = filter(None, map(str.strip, _read_text(entry).splitlines()))
        image_paths = [entry.parent / line.replace("\\", "/") for line in lines]
    label_paths = {path: _get_label_path(path) for path in image_paths}
    # A label file that cannot be found would otherwise make its image a clean frame.
    if not any(path.exists() for path in label_paths.values()):
        raise BadInputError(f"{entry} has no image with a label file in the directory labels/")
    if entry.is_dir():
        label_files = set(_get_label_path(entry / "image").parent.rglob("[!.]*.txt"))
        orphans = {path for path in label_files if path.name != "classes.txt"}
        if orphans := orphans - set(label_paths.values()):
            raise BadInputError(f"the label file {min(orphans)} has no image of the same name")
    return label_paths


def _get_label_path(image_path: Path) -> Path:
    """Return the .txt file beside the image, or else under labels/ in place of the last images/."""
    sibling = image_path.with_suffix(".txt")
    parent, separator, name = f"/{sibling.as_posix()}".rpartition("/images/")
    return Path(f"{parent}/labels/{name}"[1:]) if separator and not sibling.exists() else sibling


def _read_label_file(path: Path, classes: dict[int, FindingClass | None]) -> list[Annotation]:
    annotations = []
    for line_number, line in enumerate(_read_text(path).splitlines(), 1):
        with prefix_input_errors(f"{path}, line {line_number}"):
            if line.strip() and (annotation := _parse_label(line, classes)):
                annotations.append(annotation)
    return annotations


def _parse_label(line: str, classes: dict[int, FindingClass | None]) -> Annotation | None:
    try:
        class_index, *values = map(float, line.split())
    except ValueError:
        raise BadInputError(f"expected numbers; got {line!r:.60}") from None
    if class_index not in classes:
        raise BadInputError(f"the class must be one of {sorted(classes)}; got {class_index:g}")
    if len(values) < 4 or len(values) % 2:
        raise BadInputError(
            "expected a class and a box (center x, center y, width, height) or a polygon; "
            f"got {len(values)} values after the class"
        )
    if not all(math.isclose(v, 0.5, abs_tol=0.5 + _MAX_COORDINATE_OVERSHOOT) for v in values):
        raise BadInputError(f"coordinates must be in [0, 1]; got {line!r:.60}")
    if not (finding_class := classes[int(class_index)]):
        return None
    if len(values) > 4:
        return Annotation(finding_class, polygons=(tuple(values),), is_normalized=True)
    x, y, width, height = values
    box_xyxy = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Annotation(finding_class, box_xyxy, is_normalized=True)


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
