"""Merging of a localizer and a detector, and decoding of `instances`, with scripted outputs."""

import cv2
import numpy as np
import pytest

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.analysis.masks import render_grayscale_mask
from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.errors import ModelError
from endoserve.frames.frame import Frame
from endoserve.models.card import MergeRule, OutputSpec, Threshold
from endoserve.models.store import load_profile
from endoserve.reports.overlay import draw_overlay
from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import ScriptedBackend, make_blob_map
from tests.support.samples import render_screen

LOCALIZER = load_profile("realtime")[0].card.select_roles(["localizer"])
DETECTOR = LOCALIZER.model_copy(
    update={
        "name": "test-detector",
        "role": "detector",
        "output": OutputSpec(name="rows", kind="instances", count=4),
        "thresholds": {"score": Threshold(value=0.7, chosen="")},
    }
)
BOTH_NAMES = [LOCALIZER.name, DETECTOR.name]
# A detection with score 0.9 and no localizer region gets a probability of 0.5.
RULE = MergeRule(
    least_detector_score=0.3,
    weights=(2, 0, 0, 1),
    bias=-np.log(9),
    threshold=Threshold(value=0.4, chosen=""),
)
DETECTOR_WITH_RULE = DETECTOR.model_copy(update={"merges": {LOCALIZER.served_name: RULE}})


def make_detections(*centers_and_scores, radius=0.05):
    """Makes the detector's four output rows from (x, y, score) tuples."""
    rows = [
        (x - radius, y - radius, x + radius, y + radius, score)
        for x, y, score in centers_and_scores
    ]
    return np.float32([*rows, *[[0] * 5] * (4 - len(rows))])


async def analyze_screen(*cards, options=None, **outputs):
    pipeline = Pipeline(list(cards), ScriptedBackend(**outputs))
    frame = Frame(render_screen(), 960, 540)
    return await pipeline.analyze(lambda: frame, options or AnalysisOptions())


def normalize_point(findings, point):
    """Converts a point from source coordinates to fractions of the field of view."""
    start_xy, end_xy = box_to_xyxy(findings.field_of_view).reshape(2, 2)
    return ((point.x, point.y) - start_xy) / (end_xy - start_xy)


async def test_empty_outputs_give_no_polyps():
    findings = await analyze_screen(LOCALIZER, DETECTOR_WITH_RULE)
    assert not findings.polyps and findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED


async def test_matched_polyp_is_reported_once_with_localizer_outline():
    blob_map = make_blob_map((0.4, 0.4))
    (unmerged,) = (await analyze_screen(LOCALIZER, localizer=blob_map)).polyps
    duplicates = make_detections((0.41, 0.4, 0.9), (0.4, 0.41, 0.8))
    findings = await analyze_screen(
        LOCALIZER, DETECTOR_WITH_RULE, localizer=blob_map, detector=duplicates
    )
    (polyp,) = findings.polyps
    assert polyp.found_by == BOTH_NAMES and polyp.outline == unmerged.outline
    assert polyp.score == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-4)


@pytest.mark.parametrize(
    ("blob_map", "detections"),
    [
        pytest.param(
            make_blob_map((0.4, 0.4), (0.52, 0.4)),
            make_detections((0.4, 0.4, 0.9), (0.52, 0.4, 0.9)),
            id="two regions, two boxes",
        ),
        pytest.param(
            make_blob_map((0.4, 0.4), (0.52, 0.4)),
            make_detections((0.46, 0.4, 0.9), radius=0.12),
            id="two regions, one box",
        ),
        pytest.param(
            make_blob_map((0.41, 0.4), (0.5, 0.4)),
            make_detections((0.41, 0.4, 0.9), (0.5, 0.4, 0.9)),
            id="one region, two boxes",
        ),
    ],
)
async def test_adjacent_polyps_stay_separate(blob_map, detections):
    findings = await analyze_screen(
        LOCALIZER, DETECTOR_WITH_RULE, localizer=blob_map, detector=detections
    )
    assert [polyp.found_by for polyp in findings.polyps] == [BOTH_NAMES, BOTH_NAMES]
    left, right = sorted(normalize_point(findings, polyp.center)[0] for polyp in findings.polyps)
    assert left < 0.43 and right > 0.48


@pytest.mark.parametrize(
    ("detector", "score", "is_reported"),
    [
        (DETECTOR_WITH_RULE, 0.9, True),
        (DETECTOR_WITH_RULE, 0.8, False),
        (DETECTOR, 0.8, True),
        (DETECTOR, 0.6, False),
    ],
)
async def test_unmatched_detection_uses_rule_or_detector_threshold(detector, score, is_reported):
    findings = await analyze_screen(
        LOCALIZER,
        detector,
        localizer=make_blob_map((0.3, 0.3)),
        detector=make_detections((0.7, 0.6, score)),
    )
    expected = [[LOCALIZER.name]] + [[DETECTOR.name]] * is_reported
    assert sorted(list(polyp.found_by) for polyp in findings.polyps) == sorted(expected)


@pytest.mark.parametrize("failing_role", ["localizer", "detector"])
@pytest.mark.parametrize("failure", [ModelError("down"), np.nan])
async def test_failure_of_either_model_is_reported(failing_role, failure):
    outputs = {
        "localizer": make_blob_map((0.4, 0.4)),
        "detector": make_detections((0.4, 0.4, 0.75)),
        failing_role: failure,
    }
    with pytest.raises(ModelError):
        await analyze_screen(LOCALIZER, DETECTOR_WITH_RULE, **outputs)
    options = AnalysisOptions(allow_partial=True)
    findings = await analyze_screen(LOCALIZER, DETECTOR_WITH_RULE, options=options, **outputs)
    assert findings.polyp_status == pb.ANALYSIS_STATUS_FAILED
    assert [len(polyp.found_by) for polyp in findings.polyps] == [1]


@pytest.mark.parametrize("box", [(1, 1, 1, 1), (0, 0, 0, 0), (0.6, 0.6, 0.4, 0.4), (0, 0, 1, 1)])
async def test_detector_without_localizer_reports_degenerate_boxes(box):
    rows = make_detections()
    rows[2] = *box, 0.9
    options = AnalysisOptions(include_masks=True)
    findings = await analyze_screen(DETECTOR, detector=rows, options=options)
    (polyp,) = findings.polyps
    assert findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED and len(polyp.outline) > 2
    assert 0 <= polyp.center.x < 960 and 0 <= polyp.center.y < 540


async def test_merge_of_random_outputs_neither_drops_nor_duplicates_polyps():
    rng = np.random.default_rng(0)
    for _ in range(60):
        blob_map = make_blob_map(*rng.uniform(0.3, 0.7, (4, 2)), radius=rng.uniform(0.02, 0.12))
        detections = make_detections(
            *rng.uniform((0.3, 0.3, 0.6), (0.7, 0.7, 1), (4, 3)), radius=rng.uniform(0, 0.1)
        )
        unmerged = await analyze_screen(LOCALIZER, localizer=blob_map)
        merged = await analyze_screen(LOCALIZER, DETECTOR, localizer=blob_map, detector=detections)
        localized_count = sum(LOCALIZER.name in polyp.found_by for polyp in merged.polyps)
        assert localized_count >= len(unmerged.polyps)
        centers = {(polyp.center.x, polyp.center.y) for polyp in merged.polyps}
        assert len(centers) == len(merged.polyps)


async def test_instance_mask_gives_center_at_peak_and_heat_map_for_overlay():
    output = OutputSpec(name="rows", kind="instances", count=1, width=28, height=28)
    card = LOCALIZER.model_copy(update={"output": output})
    mask = cv2.circle(np.full((28, 28), 0.6, np.float32), (7, 21), 3, 0.99, -1)
    rows = np.float32([[0.2, 0.2, 0.6, 0.6, 0.9, *mask.ravel()]])
    options = AnalysisOptions(include_heat_maps=True)
    findings = await analyze_screen(card, localizer=rows, options=options)
    (polyp,) = findings.polyps
    assert normalize_point(findings, polyp.center) == pytest.approx([0.307, 0.507], abs=0.01)
    heat_map = render_grayscale_mask([polyp.heat_map], (960, 540))
    assert heat_map[int(polyp.center.y), int(polyp.center.x)] == 252 and heat_map[130, 600] == 153
    overlay = draw_overlay(render_screen(), findings)
    assert (overlay[130, 600] != render_screen()[130, 600]).any()
    assert (overlay[400, 800] == render_screen()[400, 800]).all()


async def test_mask_below_pixel_threshold_does_not_suppress_instance():
    output = OutputSpec(name="rows", kind="instances", count=1, width=28, height=28)
    card = LOCALIZER.model_copy(update={"output": output})
    rows = np.float32([[0.2, 0.2, 0.6, 0.6, 0.9, *[0.1] * 28**2]])
    assert len((await analyze_screen(card, localizer=rows)).polyps) == 1


@pytest.mark.parametrize(("min_score", "expected"), [(None, []), (0.5, [BOTH_NAMES])])
async def test_rule_can_include_region_below_localizer_threshold(min_score, expected):
    thresholds = LOCALIZER.thresholds | {"score": Threshold(value=0.9, chosen="")}
    rules = {LOCALIZER.served_name: RULE.model_copy(update={"least_localizer_score": min_score})}
    findings = await analyze_screen(
        LOCALIZER.model_copy(update={"thresholds": thresholds}),
        DETECTOR.model_copy(update={"merges": rules}),
        localizer=make_blob_map((0.4, 0.4)) * 0.52,
        detector=make_detections((0.4, 0.4, 0.6)),
    )
    assert [polyp.found_by for polyp in findings.polyps] == expected


async def test_fine_tuned_localizer_does_not_inherit_merge_rule():
    # Release 7c7b74f wrote this key, and applied the rule of the model that it names.
    training = {"thresholds_from": LOCALIZER.served_name}
    fine_tuned = LOCALIZER.model_copy(update={"name": "fine-tuned", "training": training})
    outputs = {"localizer": make_blob_map((0.4, 0.4)), "detector": make_detections((0.4, 0.4, 0.9))}
    parent_score, fine_tuned_score, no_rule_score = [
        (await analyze_screen(*cards, **outputs)).polyps[0].score
        for cards in (
            (LOCALIZER, DETECTOR_WITH_RULE),
            (fine_tuned, DETECTOR_WITH_RULE),
            (fine_tuned, DETECTOR),
        )
    ]
    assert fine_tuned_score == no_rule_score != parent_score
