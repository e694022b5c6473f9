import json

import numpy as np
import pytest

from endoserve.datasets.loading import read_datasets
from endoserve.errors import BadInputError

SIZE_WH = 64, 48
BOX = {"bbox": [10, 20, 30, 10]}
RECTANGLE = np.zeros(SIZE_WH[::-1], bool)
RECTANGLE[20:30, 10:40] = True


def write_coco(root, *annotations, name="annotations/instances_val2017.json", category="Polyp"):
    path = root / name
    path.parent.mkdir(exist_ok=True)
    (root / "images").mkdir()
    (root / "images/0.jpg").touch()
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(2)],
        "categories": [
            {"id": 0, "name": "project-name"},
            {"id": 1, "name": category},
            {"id": 2, "name": "instrument"},
        ],
        "annotations": [{"image_id": 0, "category_id": 1} | each for each in annotations],
    }
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("annotation", "has_pixel_labels"),
    [
        (BOX | {"segmentation": []}, False),
        (BOX | {"segmentation": [[10.5, 20.5, 39.5, 20.5, 39.5, 29.5, 10.5, 29.5]]}, True),
        ({"segmentation": {"counts": [500, *[10, 38] * 29, 10, 1170]}}, True),
        (
            {
                "segmentation": {
                    "counts": r"d?:V1000000000000000000000000000000000000000000000000000000000\S1"
                }
            },
            True,
        ),
    ],
    ids=["box", "polygon", "run lengths", "compressed run lengths"],
)
def test_each_encoding_gives_same_polyp(tmp_path, annotation, has_pixel_labels):
    path = write_coco(tmp_path, annotation, BOX | {"image_id": 1, "category_id": 2})
    polyp_row, clean_row = read_datasets([path])
    (polyp_mask,) = polyp_row.read_polyp_masks(SIZE_WH)
    assert np.array_equal(polyp_mask, RECTANGLE)
    assert polyp_row.has_pixel_labels == has_pixel_labels
    assert (polyp_row.set, polyp_row.split) == (tmp_path.name, "val")
    assert polyp_row.image == tmp_path / "images/0.jpg"
    assert (clean_row.polyp, clean_row.blood) == ("none", "unknown")


def test_category_gives_pathology_label(tmp_path):
    row, _ = read_datasets([write_coco(tmp_path, BOX, category="hyperplastic")])
    assert (row.label, row.read_mask(SIZE_WH).max()) == ("non_neoplastic", 128)


def test_file_without_split_needs_default_split(tmp_path):
    path = write_coco(tmp_path, BOX, name="labels.json")
    with pytest.raises(BadInputError, match="must have train, val or test"):
        read_datasets([path])
    assert read_datasets([path], default_split="test")[0].split == "test"


@pytest.mark.parametrize(
    ("annotation", "expected_message"),
    [
        (BOX | {"category_id": 0}, "unknown class 'project-name'"),
        (BOX | {"category_id": 9}, r"annotations\[0\]: no category has the id 9"),
        (BOX | {"image_id": 9}, "no image has the id 9"),
        ({}, "expected a segmentation, or a bbox"),
        ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "image 0: .*check the unit"),
        ({"bbox": [10, 20, -5, 10]}, "positive width"),
        ({"segmentation": {"counts": [5, 50]}}, "must total 3072 pixels"),
    ],
)
def test_invalid_annotation_is_rejected(tmp_path, annotation, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        read_datasets([write_coco(tmp_path, annotation)])[0].read_mask(SIZE_WH)


def test_image_of_another_size_is_rejected(tmp_path):
    row, _ = read_datasets([write_coco(tmp_path, BOX)])
    with pytest.raises(BadInputError, match=r"size \(128, 96\); got \(64, 48\)"):
        row.read_mask((128, 96))
