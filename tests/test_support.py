"""The shared assertions reject deliberately broken outputs."""

import numpy as np
import pytest

from endoserve.models.store import SHIPPED_STORE, list_model_directories, load_model
from endoserve.v1 import findings_pb2 as pb
from tests.support.agreement import (
    CROSS_PRECISION_PROBABILITY_TOLERANCE,
    assert_findings_agree,
    assert_findings_agree_across_precisions,
)
from tests.support.exports import assert_instances_agree, assert_int8_output_agrees


def build_findings():
    polyps = [
        {
            "score": 0.9,
            "box": {"x_min": x_min, "y_min": 0, "x_max": x_min + 100, "y_max": 100},
            "pathology": {"label": "PATHOLOGY_LABEL_ADENOMA", "adenoma_probability": 0.6},
        }
        for x_min in (0, 200)
    ]
    return pb.Findings(
        polyp_status="ANALYSIS_STATUS_ANALYSED",
        bleeding_status="ANALYSIS_STATUS_ANALYSED",
        polyps=polyps,
        bleeding={"detected": True, "score": 0.8},
    )


FINDINGS_DEFECTS = {
    "missing polyp": lambda findings: findings.polyps.pop(),
    "duplicate polyp": lambda findings: findings.polyps[1].CopyFrom(findings.polyps[0]),
    "box": lambda findings: setattr(findings.polyps[0].box, "x_max", 88),
    "score": lambda findings: setattr(findings.polyps[0], "score", 0.8),
    "label": lambda findings: setattr(
        findings.polyps[0].pathology, "label", "PATHOLOGY_LABEL_UNCERTAIN"
    ),
    "probability": lambda findings: setattr(
        findings.polyps[0].pathology, "adenoma_probability", 0.7
    ),
    "bleeding detected": lambda findings: setattr(findings.bleeding, "detected", False),
    "bleeding score": lambda findings: setattr(findings.bleeding, "score", 0.7),
    "polyp status": lambda findings: setattr(findings, "polyp_status", "ANALYSIS_STATUS_FAILED"),
    "bleeding status": lambda findings: setattr(
        findings, "bleeding_status", "ANALYSIS_STATUS_FAILED"
    ),
}


@pytest.mark.parametrize("defect", FINDINGS_DEFECTS)
@pytest.mark.parametrize("check", [assert_findings_agree, assert_findings_agree_across_precisions])
def test_findings_comparison_rejects_defect(check, defect):
    actual = build_findings()
    actual.polyps.reverse()
    check(build_findings(), actual)
    FINDINGS_DEFECTS[defect](actual)
    with pytest.raises(AssertionError):
        check(build_findings(), actual)


def test_probability_tolerance_is_narrower_than_every_uncertain_band():
    cards = [load_model(directory).card for directory in list_model_directories(SHIPPED_STORE)]
    band_widths = [
        card.get_threshold("adenoma") - card.get_threshold("non_adenoma")
        for card in cards
        if card.role == "pathology"
    ]
    assert min(band_widths) > CROSS_PRECISION_PROBABILITY_TOLERANCE


MAP_DEFECTS = {
    "zeros": np.zeros_like,
    "faint": lambda maps: maps * 0.9,
    "shifted": lambda maps: np.roll(maps, 2, axis=2),
    "false positive": lambda maps: maps[[1, 1]],
    "nan": lambda maps: maps * np.nan,
}


@pytest.mark.parametrize("defect", MAP_DEFECTS)
def test_int8_comparison_rejects_defective_map(defect):
    maps = np.zeros((2, 160, 160), np.float32)
    maps[1, 40:70, 40:70] = 0.99
    assert_int8_output_agrees(maps, maps * 0.99)
    with pytest.raises(AssertionError):
        assert_int8_output_agrees(maps, MAP_DEFECTS[defect](maps))


def test_int8_comparison_rejects_defective_score():
    scores = np.float32([[0.2], [0.7]])
    assert_int8_output_agrees(scores, scores + 0.02)
    with pytest.raises(AssertionError):
        assert_int8_output_agrees(scores, scores - 0.08)


def build_instance_row(box_xyxy=(0.3, 0.3, 0.7, 0.7), score=0.99, radius=0.15):
    """Return a row whose mask, relative to its box, shows a disk at the image's center."""
    x_min, y_min, x_max, y_max = box_xyxy
    steps = (np.arange(28) + 0.5) / 28
    x, y = np.meshgrid(x_min + steps * (x_max - x_min), y_min + steps * (y_max - y_min))
    return np.float32([*box_xyxy, score, *(np.hypot(x - 0.5, y - 0.5) < radius).flat])


OTHER_CANDIDATE_XYXY = 0.28, 0.31, 0.69, 0.72
INSTANCE_DEFECTS = {
    "missing": [build_instance_row(score=0)],
    "duplicate": [build_instance_row(), build_instance_row()],
    "score": [build_instance_row(score=0.92)],
    "box": [build_instance_row((0.22, 0.22, 0.78, 0.78))],
    "mask": [build_instance_row(radius=0.14)],
    "empty mask": [build_instance_row(radius=0)],
    "other candidate's mask": [build_instance_row(OTHER_CANDIDATE_XYXY, radius=0.12)],
}


@pytest.mark.parametrize("defect", INSTANCE_DEFECTS)
@pytest.mark.parametrize("is_float16", [False, True])
def test_instance_comparison_rejects_defect(is_float16, defect):
    expected = build_instance_row()[None]
    assert_instances_agree(expected, expected, is_float16=is_float16)
    with pytest.raises(AssertionError):
        assert_instances_agree(expected, np.stack(INSTANCE_DEFECTS[defect]), is_float16=is_float16)


def test_only_float16_may_keep_another_candidate_for_the_same_polyp():
    expected, actual = build_instance_row()[None], build_instance_row(OTHER_CANDIDATE_XYXY)[None]
    assert_instances_agree(expected, actual, is_float16=True)
    with pytest.raises(AssertionError):
        assert_instances_agree(expected, actual, is_float16=False)
