"""Selects the labeled frames that a recipe uses."""

from endoserve.datasets.manifest import ManifestRow, select_polyp_rows
from endoserve.errors import BadInputError


def require_rows(rows: list[ManifestRow], description: str) -> list[ManifestRow]:
    """Returns `rows`, or raises `BadInputError` naming `description` if there are none."""
    if not rows:
        raise BadInputError(f"the labels have no {description}")
    return rows


def select_located_rows(rows: list[ManifestRow], split: str) -> list[ManifestRow]:
    """Returns the rows of `split` that say where their polyps are, or that there are none."""
    rows = [row for row in select_polyp_rows(rows) if row.split == split]
    positives = [row for row in rows if row.polyp == "present"]
    require_rows(positives, f"polyps with a mask or a box in {split}")
    return rows


def select_threshold_rows(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Returns the endoscopy frames of val that are known to show a polyp, or to show none."""
    rows = [row for row in rows if row.split == "val" and not row.outside_body]
    positives = require_rows([row for row in rows if row.polyp == "present"], "polyps in val")
    modalities = {row.modality for row in positives}
    return [row for row in rows if row.polyp != "unknown" and row.modality in modalities]


def select_bleeding_rows(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Returns the endoscopy frames without a polyp that are known to show blood, or none."""
    rows = [
        row
        for row in rows
        if row.blood != "unknown" and row.polyp != "present" and not row.outside_body
    ]
    for blood, description in (
        ("present", "frames with bleeding"),
        ("none", "frames without blood"),
    ):
        require_rows([row for row in rows if row.blood == blood], f"{description} outside test")
    return rows
