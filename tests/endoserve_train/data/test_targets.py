import pytest

from endoserve.datasets.manifest import read_manifest
from endoserve_train.data.targets import (
    BLOOD_WEIGHT,
    FRAME_LABELS,
    POLYP,
    POLYP_WEIGHT,
    UNKNOWN,
    build_frame_targets,
    build_map_targets,
    find_largest_lesion,
)


@pytest.fixture
def read_row(manifest, tmp_path):
    """Returns a function that labels one 320x320 frame with the given CSV columns."""

    def read(**columns):
        columns |= {"image": manifest.with_name("train-0-neoplastic.png"), "split": "train"}
        path = tmp_path / "labels.csv"
        path.write_text(f"{','.join(columns)}\n{','.join(map(str, columns.values()))}\n")
        return read_manifest(path)[0]

    return read


def test_box_has_a_positive_core_an_unknown_rim_and_a_negative_outside(read_row):
    row = read_row(label="polyp", x_min=80, y_min=80, x_max=240, y_max=240)
    planes = build_map_targets(row, row.read_frame(), 64)
    diagonal = [(planes[POLYP, i, i], planes[POLYP_WEIGHT, i, i]) for i in (32, 19, 10)]
    assert diagonal == [(255, 255), (0, 0), (0, 255)]
    assert find_largest_lesion(planes) == pytest.approx((0, 0, 0.5), abs=0.07)


@pytest.mark.parametrize(("polyp", "weight"), [("present", 0), ("unknown", 0), ("none", 255)])
def test_only_a_frame_without_a_polyp_is_trained_as_background(read_row, polyp, weight):
    row = read_row(polyp=polyp, blood="present")
    planes = build_map_targets(row, row.read_frame(), 16)
    assert (planes[POLYP_WEIGHT] == weight).all()
    assert not planes[[POLYP, BLOOD_WEIGHT]].any()


def test_unstated_frame_labels_stay_unknown(read_row):
    targets = build_frame_targets(read_row(polyp="unknown", blood="none", cecum=1))
    labels = dict(zip(FRAME_LABELS, targets, strict=True))
    assert (labels["cecum"], labels["outside_body"], labels["upper_gi"]) == (1, 0, UNKNOWN)
