"""A labeled frame, and the CSV manifests that list such frames."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import model_validator

from endoserve.arrays import Array
from endoserve.datasets.annotations import Annotation, FindingClass
from endoserve.datasets.columns import (
    BOX_COLUMNS,
    COLUMN_ALIASES,
    CommonColumns,
    FindingColumns,
    Label,
    PortablePath,
    WholeFrameColumns,
)
from endoserve.datasets.masks import (
    FINDING_LEVEL,
    NON_NEOPLASTIC_LEVEL,
    get_border_pixels,
    read_mask_levels,
    split_polyp_masks,
)
from endoserve.errors import BadInputError
from endoserve.frames.frame import Frame
from endoserve.frames.media import decode_still
from endoserve.serialization.tables import Table, read_table
from endoserve.serialization.validation import prefix_input_errors

PATHOLOGY_LABELS = ("neoplastic", "non_neoplastic", "both")
POLYP_LABELS = ("polyp", *PATHOLOGY_LABELS)


class ManifestRow(WholeFrameColumns):
    """One labeled frame, whichever format its labels came from.

    `polyp` and `blood` say what the frame shows. `label` names the finding that `mask` or
    `annotations` locates. The constructor takes either, and derives the other.
    """

    label: Label | Literal["unknown"] = "unknown"
    mask: PortablePath | None = None
    annotations: tuple[Annotation, ...] = ()
    annotated_size_wh: tuple[int, int] | None = None  # the image's size, if the labels state it
    is_mask_missing: bool = False  # a finding without a location, in a manifest with locations
    source: str = ""  # "FILE, line N"

    @model_validator(mode="after")
    def _derive_labels(self) -> Self:
        if self.label == "none":
            self.polyp = self.blood = "none"
        elif self.label == "bleeding":
            self.blood = "present"
        elif self.label in POLYP_LABELS:
            self.polyp = "present"
        elif self.polyp == "present":
            self.label = "polyp"
        elif self.blood == "present":
            self.label = "bleeding"
        elif self.polyp == self.blood == "none":
            self.label = "none"
        return self

    @property
    def group_key(self) -> str:
        """Identifies one independent sample: the row's group, or else its frame.

        A group is the same in every set, except for a sequence number such as 'seq6', because
        public sets each number their own sequences.
        """
        if self.group and not re.fullmatch(r"seq\d+", self.group):
            return self.group
        return f"{self.set}/{self.group or self.image}"

    @property
    def has_locations(self) -> bool:
        """False for a finding without a mask or box, which must never count as a clean frame."""
        return self.label in ("none", "unknown") or bool(self.mask or self.annotations)

    @property
    def has_pixel_labels(self) -> bool:
        """Like `has_locations`, but also False for a finding that has only a box."""
        return self.has_locations and all(each.has_outline for each in self.annotations)

    def drop_locations(self) -> Self:
        """Return a copy whose `read_mask` gives only background."""
        return self.model_copy(update={"mask": None, "annotations": ()})

    def read_frame(self) -> Frame:
        """Decode the row's image at the pipeline's working size."""
        with prefix_input_errors(self.image):
            return decode_still(self.image.read_bytes())

    def read_mask(self, size_wh: tuple[int, int]) -> Array:
        """Read the mask: 0 for background, 128 for a non-neoplastic polyp, 255 for the rest.

        A box is drawn as its inscribed ellipse.
        """
        with prefix_input_errors(self.source or self.image):
            if self.mask:
                mask = self._read_mask_file(self.mask)
                _validate_size(f"the size of the mask {self.mask}", mask.shape[::-1], size_wh)
                return mask
            mask = np.zeros(size_wh[::-1], np.uint8)
            for annotation in self.annotations:
                finding_class = annotation.finding_class if self.label != "polyp" else "polyp"
                mask[self._draw_annotation(annotation, size_wh)] = _get_level(finding_class)
            return mask

    def read_polyp_masks(self, size_wh: tuple[int, int]) -> list[Array]:
        """Return a boolean mask for each polyp. A box is drawn as its whole rectangle."""
        if self.label not in POLYP_LABELS:
            return []
        if self.mask:
            return split_polyp_masks(self.read_mask(size_wh))
        with prefix_input_errors(self.source or self.image):
            return [
                self._draw_annotation(each, size_wh, fill_box=True) for each in self.annotations
            ]

    def read_boxes_xyxy(self, size_wh: tuple[int, int]) -> Array:
        """Return each polyp's box in pixels, as an array of shape (N, 4)."""
        boxes = [cv2.boundingRect(mask.astype(np.uint8)) for mask in self.read_polyp_masks(size_wh)]
        return np.array([(x, y, x + w, y + h) for x, y, w, h in boxes], np.float32).reshape(-1, 4)

    def validate_mask(self) -> None:
        """Raise BadInputError if the mask file is unreadable, or contradicts the label."""
        if self.mask:
            with prefix_input_errors(self.source or self.image):
                self._read_mask_file(self.mask)

    def _read_mask_file(self, path: Path) -> Array:
        levels = read_mask_levels(path)
        # The threshold is relative to the maximum, so that it also removes JPEG artifacts.
        foreground = levels > (63 if self.label == "both" else levels.max() // 4)
        mask: Array = foreground.astype(np.uint8) * _get_level(self.label)
        has_finding = foreground.any() if self.label == "bleeding" else split_polyp_masks(mask)
        if bool(has_finding) == (self.label == "none"):
            content = "shows a finding" if has_finding else "is empty"
            raise BadInputError(f"the label is {self.label!r}, but the mask {path} {content}")
        is_inverted = get_border_pixels(foreground).all() and not foreground.all()
        if is_inverted and self.label in POLYP_LABELS:
            raise BadInputError(f"the mask {path} looks inverted; its background must be black")
        if self.label == "both":
            mask[foreground & (levels <= 191)] = NON_NEOPLASTIC_LEVEL
            if not {NON_NEOPLASTIC_LEVEL, FINDING_LEVEL} <= set(np.unique(mask)):
                raise BadInputError(
                    f"the label is 'both', so the mask {path} must have the gray levels "
                    f"{FINDING_LEVEL} (neoplastic) and {NON_NEOPLASTIC_LEVEL} (non-neoplastic)"
                )
        return mask

    def _draw_annotation(
        self, annotation: Annotation, size_wh: tuple[int, int], *, fill_box: bool = False
    ) -> Array:
        _validate_size("the width and height", self.annotated_size_wh or size_wh, size_wh)
        mask = annotation.draw_mask(size_wh, fill_box=fill_box)
        if np.count_nonzero(mask) <= 1:
            raise BadInputError(
                f"a finding must cover several pixels of its {size_wh[0]}x{size_wh[1]} image; "
                "check the unit of its coordinates"
            )
        return mask


def _get_level(label: str) -> int:
    return NON_NEOPLASTIC_LEVEL if label == "non_neoplastic" else FINDING_LEVEL


def _validate_size(name: str, size_wh: tuple[int, ...], image_size_wh: tuple[int, int]) -> None:
    if size_wh != image_size_wh:
        raise BadInputError(f"{name} must equal the image's size {image_size_wh}; got {size_wh}")


def build_annotated_row(
    annotations: Sequence[Annotation],
    labeled_classes: Collection[FindingClass | None],
    **fields: Any,
) -> ManifestRow:
    """Build the row of an image in which every finding of `labeled_classes` is annotated.

    Where an image shows both polyps and blood, the row keeps only the polyps' locations.
    """
    polyps = [each for each in annotations if each.finding_class != "bleeding"]
    if any(finding_class in POLYP_LABELS for finding_class in labeled_classes):
        fields["polyp"] = "present" if polyps else "none"
    if "bleeding" in labeled_classes:
        fields["blood"] = "present" if len(polyps) < len(annotations) else "none"
    if (polyp_classes := {each.finding_class for each in polyps}) and "polyp" not in polyp_classes:
        fields["label"] = "both" if len(polyp_classes) > 1 else polyp_classes.pop()
    return ManifestRow(annotations=tuple(polyps or annotations), **fields)


def read_manifest(path: Path) -> list[ManifestRow]:
    """Read one CSV manifest, and resolve its paths against its directory.

    `datasets.loading.read_datasets` also checks the masks and the splits.
    """
    table = read_table(path, ["image", "split"], COLUMN_ALIASES)
    if table.has_column("label"):
        rows = _read_finding_rows(table)
    elif table.has_column("polyp") or table.has_column("blood"):
        rows = [
            ManifestRow(source=source, **dict(record))
            for source, record in table.parse_rows(WholeFrameColumns)
        ]
    else:
        raise BadInputError(f"{path}: no header with the column label, polyp or blood")
    for row in rows:
        row.image = path.parent / row.image
        row.mask = row.mask and path.parent / row.mask
    return rows


def _read_finding_rows(table: Table) -> list[ManifestRow]:
    """Return a row for each record, except that the boxes of one image share a row."""
    expects_locations = any(map(table.has_column, ["mask", *BOX_COLUMNS]))
    rows: list[ManifestRow] = []
    box_row_indices: dict[tuple[object, ...], int] = {}
    boxes_by_index: dict[int, list[Annotation]] = defaultdict(list)
    for source, record in table.parse_rows(FindingColumns):
        fields = record.model_dump(include=set(CommonColumns.model_fields)) | {"source": source}
        if record.mask or not record.box_xyxy or record.label in ("none", "both"):
            is_missing = expects_locations and not record.mask and record.label != "none"
            fields |= {"label": record.label, "mask": record.mask, "is_mask_missing": is_missing}
            rows.append(ManifestRow(**fields))
            continue
        index = box_row_indices.setdefault((record.set, record.image, record.split), len(rows))
        boxes = boxes_by_index[index]
        boxes.append(Annotation(record.label, record.box_xyxy))
        classes = {box.finding_class for box in boxes}
        rows[index : index + 1] = [build_annotated_row(boxes, classes, **fields)]
    return rows


def select_polyp_rows(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Return the rows that give the location of their polyps, or have none.

    A clean frame counts only in a modality that also has polyps: otherwise a model would learn
    "capsule means no polyp".
    """
    polyp_modalities = {row.modality for row in rows if row.polyp == "present"}
    return [
        row
        for row in rows
        if row.label != "bleeding"
        and row.polyp != "unknown"
        and row.modality in polyp_modalities
        and row.has_locations
    ]
