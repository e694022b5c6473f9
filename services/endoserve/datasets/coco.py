"""Reads a COCO annotation file: boxes, polygons and run-length masks."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, NonNegativeInt

from endoserve.datasets.annotations import Annotation, FindingClass, parse_class_name
from endoserve.datasets.columns import SPLITS, PortablePath, Split, normalize_split
from endoserve.datasets.manifest import ManifestRow, build_annotated_row
from endoserve.errors import BadInputError
from endoserve.serialization.validation import prefix_input_errors


class _Image(BaseModel, coerce_numbers_to_str=True):
    id: str
    file_name: PortablePath
    width: int = 0
    height: int = 0
    # These three are extensions to COCO.
    split: str = ""
    modality: str = "colonoscopy"
    group: str = Field("", validation_alias=AliasChoices("group", "patient_id"))


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: str
    name: str


class _RunLengths(BaseModel):
    counts: str | tuple[NonNegativeInt, ...]


class _Annotation(BaseModel, coerce_numbers_to_str=True):
    image_id: str
    category_id: str
    bbox: Annotated[list[FiniteFloat], Field(max_length=4)] | None = None
    segmentation: list[tuple[FiniteFloat, ...]] | _RunLengths | None = None


class _Document(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path, default_split: Split | None = None) -> list[ManifestRow]:
    """Return a row for each image. An image without annotations shows none of the categories.

    An image's split is its `split` key, or else is in the name of the file or of its directory,
    or else is `default_split`.
    """
    with prefix_input_errors(path):
        document = _Document.model_validate_json(path.read_bytes().decode("utf-8-sig", "replace"))
        annotations_by_image, classes = _parse_annotations(document)
        file_split = _find_split(path) or default_split
        if not file_split and not all(image.split for image in document.images):
            raise BadInputError(
                "the name of the file or its directory must have train, val or test"
            )
        image_directory = _find_image_directory(path, document.images)
    rows = []
    for image in document.images:
        source = f"{path}, image {image.id}"
        with prefix_input_errors(source):
            row = build_annotated_row(
                annotations_by_image[image.id],
                classes,
                set=_get_set_name(path),
                image=image_directory / image.file_name,
                annotated_size_wh=(image.width, image.height) if image.width else None,
                split=image.split or file_split,
                modality=image.modality,
                group=image.group,
                source=source,
            )
        rows.append(row)
    return rows


def _parse_annotations(
    document: _Document,
) -> tuple[dict[str, list[Annotation]], set[FindingClass | None]]:
    """Return each image's findings, and the classes that the file labels."""
    used_ids = {annotation.category_id for annotation in document.annotations}
    class_by_id = {}
    for category in document.categories:
        try:
            class_by_id[category.id] = parse_class_name(category.name)
        except BadInputError:
            if category.id in used_ids:  # exporters add an unused parent category
                raise
    if not any(class_by_id.values()):
        raise BadInputError("no category is a polyp or bleeding")
    image_ids = {image.id for image in document.images}
    if len(image_ids) < len(document.images):
        raise BadInputError("two images have the same id")
    annotations_by_image = defaultdict(list)
    for index, annotation in enumerate(document.annotations):
        with prefix_input_errors(f"annotations[{index}]"):
            if annotation.image_id not in image_ids:
                raise BadInputError(f"no image has the id {annotation.image_id}")
            if annotation.category_id not in class_by_id:
                raise BadInputError(f"no category has the id {annotation.category_id}")
            if finding_class := class_by_id[annotation.category_id]:
                converted = _convert_annotation(annotation, finding_class)
                annotations_by_image[annotation.image_id].append(converted)
    return annotations_by_image, set(class_by_id.values())


def _convert_annotation(annotation: _Annotation, finding_class: FindingClass) -> Annotation:
    segmentation = annotation.segmentation
    if isinstance(segmentation, _RunLengths):
        counts = segmentation.counts
        run_lengths = _decode_run_lengths(counts) if isinstance(counts, str) else counts
        if not run_lengths or min(run_lengths) < 0:
            raise BadInputError("segmentation.counts is not a valid run-length encoding")
        return Annotation(finding_class, run_lengths=run_lengths)
    if polygons := tuple(filter(None, segmentation or ())):
        if any(len(polygon) < 6 or len(polygon) % 2 for polygon in polygons):
            raise BadInputError("a polygon must have at least 3 pairs of x and y")
        return Annotation(finding_class, polygons=polygons)
    if not annotation.bbox or len(annotation.bbox) != 4:
        raise BadInputError("expected a segmentation, or a bbox of x, y, width and height")
    x, y, width, height = annotation.bbox
    return Annotation(finding_class, (x, y, x + width, y + height))


def _decode_run_lengths(text: str) -> tuple[int, ...]:
    """Decode COCO's compressed counts.

    Each is a signed little-endian integer, with 5 bits and a continuation bit in each character.
    From the fourth on, it is the difference from the count two positions earlier.
    """
    counts: list[int] = []
    value = bit_count = 0
    for code in (ord(character) - ord("0") for character in text):
        value, bit_count = value | (code & 0x1F) << bit_count, bit_count + 5
        if not code & 0x20:
            value -= (1 << bit_count) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bit_count = 0
    return tuple(counts)


def _list_splits(name: str) -> set[str]:
    return {normalize_split(word) for word in re.findall("[A-Za-z]+", name)} & set(SPLITS)


def _find_split(path: Path) -> str | None:
    splits = _list_splits(path.stem) or {normalize_split(path.absolute().parent.name)} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None


def _get_set_name(path: Path) -> str:
    """Return the name of the data set's root directory."""
    directory = path.absolute().parent
    is_subdirectory = normalize_split(directory.name) in (*SPLITS, "annotations")
    return directory.parent.name if is_subdirectory else directory.name


def _find_image_directory(path: Path, images: list[_Image]) -> Path:
    """Return the directory that has the first image, among those that COCO's exporters use."""
    subset = path.stem.removeprefix("instances_")
    candidates = [
        root / subdirectory
        for root in (path.parent, path.absolute().parent.parent)
        for subdirectory in (subset, f"images/{subset}", ".", "images", "data")
    ]
    for directory in candidates:
        if all((directory / image.file_name).is_file() for image in images[:1]):
            return directory
    raise BadInputError(
        f"the image {images[0].file_name} is not beside the file, or in images/ or {subset}/"
    )
