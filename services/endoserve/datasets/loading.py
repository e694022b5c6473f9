"""Reads and checks one or more labeled data sets, in any supported format."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

from endoserve.datasets.coco import read_coco
from endoserve.datasets.columns import SPLITS, Split
from endoserve.datasets.manifest import ManifestRow, read_manifest
from endoserve.datasets.yolo import read_yolo
from endoserve.errors import BadInputError
from endoserve.serialization.validation import raise_input_errors

_YOLO_SUFFIXES = ".yaml", ".yml"


def read_datasets(
    paths: Sequence[Path],
    *,
    splits: Collection[Split] = SPLITS,
    set_names: Collection[str] = (),
    default_split: Split | None = None,
    allow_missing_masks: bool = False,
) -> list[ManifestRow]:
    """Return the rows of `splits`, and of `set_names` if given, from CSV, COCO and YOLO files.

    Raises BadInputError if any group or image is in two splits, or if a returned row's mask is
    missing, empty or unreadable. With `allow_missing_masks`, a row whose mask cell is empty labels
    its frame as a whole. `default_split` is for a COCO file that names no split.
    """
    unique_paths = {path.resolve(): path for path in paths}.values()
    rows = [row for path in unique_paths for row in _read_dataset(path, default_split)]
    _validate_splits(rows)
    rows = [row for row in rows if row.split in splits and (not set_names or row.set in set_names)]
    messages = []
    for row in rows:
        if row.is_mask_missing and not allow_missing_masks:
            messages.append(
                f"{row.source}: the label is {row.label!r}, but there is no mask or box; add one, "
                "or pass --allow-missing-masks to label the frame as a whole"
            )
        try:
            row.validate_mask()
        except BadInputError as error:
            messages.append(str(error))
    raise_input_errors(messages)
    return rows


def compute_datasets_sha256(paths: Sequence[Path]) -> str:
    """Return a hash of the data sets' labels. For one CSV or COCO file, it is that file's hash."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
        if path.suffix.lower() in _YOLO_SUFFIXES:
            for row in read_yolo(path):
                digest.update(repr((row.image.name, row.split, row.annotations)).encode())
    return digest.hexdigest()


def _read_dataset(path: Path, default_split: Split | None) -> list[ManifestRow]:
    if path.is_dir():
        raise BadInputError(f"{path} is a directory; give its .csv, COCO .json or YOLO .yaml file")
    if path.suffix.lower() == ".json":
        return read_coco(path, default_split)
    return read_yolo(path) if path.suffix.lower() in _YOLO_SUFFIXES else read_manifest(path)


def _validate_splits(rows: list[ManifestRow]) -> None:
    first_rows: dict[tuple[object, ...], ManifestRow] = {}
    for row in rows:
        image = row.image.resolve()
        keys: dict[tuple[object, ...], str] = {(image,): f"the image {row.image}"}
        if row.group:
            # Sets that share a directory also share their sequence numbers.
            group_keys = (row.group_key.casefold(),), (image.parent, row.group)
            keys |= dict.fromkeys(group_keys, f"the group {row.group!r}")
        for key, description in keys.items():
            if (first := first_rows.setdefault(key, row)).split != row.split:
                raise BadInputError(
                    f"{row.source}: {description} must be in one split; it is in {first.split} "
                    f"and in {row.split} (see {first.source})"
                )
