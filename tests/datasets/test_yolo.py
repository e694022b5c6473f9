import pytest

from endoserve.datasets.loading import compute_datasets_sha256, read_datasets
from endoserve.errors import BadInputError

BOX_LABEL = "0 0.25 0.5 0.3 0.2\n"


def write_yolo(root, config, label=BOX_LABEL, images="images/val", labels="labels/val"):
    for directory in (images, labels):
        (root / directory).mkdir(parents=True, exist_ok=True)
    for name in ("a.jpg", "b.PNG"):
        (root / images / name).touch()
    (root / labels / "a.txt").write_text(label)
    (root / "val.txt").write_text(f"./{images}/a.jpg\r\n./{images}/b.PNG\r\n")
    (root / "data.yaml").write_text(config)
    return root / "data.yaml"


@pytest.mark.parametrize(
    ("config", "directories"),
    [
        ("path: /another/machine\nval: images/val\nnames: {0: polyp}", {}),
        ("val: val.txt\nnames: [Polyp]", {}),
        (
            "val: ../valid/images\nnames: [polyp]",
            {"images": "valid/images", "labels": "valid/labels"},
        ),
        ("val: [frames]\nnames: [polyp]", {"images": "frames", "labels": "frames"}),
    ],
    ids=["ultralytics", "list file", "roboflow", "darknet"],
)
def test_each_layout_gives_same_rows(tmp_path, config, directories):
    polyp_row, clean_row = read_datasets([write_yolo(tmp_path, config, **directories)])
    assert polyp_row.read_boxes_xyxy((200, 100)).tolist() == [[20, 40, 80, 60]]
    assert (polyp_row.split, polyp_row.has_pixel_labels) == ("val", False)
    assert (clean_row.image.name, clean_row.polyp) == ("b.PNG", "none")


def test_polygons_and_classes_are_read(tmp_path):
    config = "val: images/val\nnames: [adenoma, tool, blood]"
    label = "0 0.1 0.1 0.9 0.1 0.1 0.9\n1 0.5 0.5 0.1 0.1\n2 0.8 0.8 0.2 0.2\n"
    row, clean_row = read_datasets([write_yolo(tmp_path, config, label)])
    assert (row.label, row.blood, row.has_pixel_labels) == ("neoplastic", "present", True)
    assert (row.read_mask((100, 100)) > 0).mean() == pytest.approx(0.32, abs=0.02)
    assert clean_row.label == "none"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"label": "0 120 80 30 30"}, r"a.txt, line 1: coordinates must be in \[0, 1\]"),
        ({"label": BOX_LABEL + "3 0.5 0.5 0.1 0.1"}, "line 2: the class must be one of"),
        ({"label": "0 0.5 0.5 0.1 0.1 0.93"}, "got 5 values"),
        ({"label": "polyp 0.5 0.5 0.1 0.1"}, "expected numbers"),
        ({"labels": "annotations"}, "has no image with a label file"),
        ({"images": "pictures"}, "images/val does not exist"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, options, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        read_datasets([write_yolo(tmp_path, "val: images/val\nnames: [polyp]", **options)])


def test_label_file_without_image_is_rejected(tmp_path):
    path = write_yolo(tmp_path, "val: images/val\nnames: [polyp]")
    (tmp_path / "labels/val/B .txt").write_text(BOX_LABEL)
    with pytest.raises(BadInputError, match="has no image of the same name"):
        read_datasets([path])


def test_hash_covers_label_files(tmp_path):
    path = write_yolo(tmp_path, "val: images/val\nnames: [polyp]")
    original_sha256 = compute_datasets_sha256([path])
    (tmp_path / "labels/val/b.txt").write_text(BOX_LABEL)
    assert compute_datasets_sha256([path]) != original_sha256
