"""Screens that show two images."""

import cv2
import numpy as np
import pytest

from endoserve.analysis.geometry import box_to_xyxy, get_view_xyxy
from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import ScriptedBackend, add_extra_roles, load_scripted_cards, make_blob_map
from tests.support.samples import render_clean_screen

LARGE_XYXY, SMALL_XYXY = (420, 50, 940, 470), (20, 130, 370, 410)
POLYP = {"localizer": make_blob_map((0.5, 0.5))}
OUTSIDE_BODY = POLYP | {"bleeding": 1.0, "scene": {"outside_body": 1.0}}


async def analyze_two_views(large_outputs, small_outputs, extra_roles=("bleeding", "scene")):
    rgb = np.zeros((540, 960, 3), np.uint8)
    for left, top, right, bottom in (LARGE_XYXY, SMALL_XYXY):
        size_wh = right - left, bottom - top
        rgb[top:bottom, left:right] = cv2.resize(render_clean_screen()[:, 285:], size_wh)
    localizer, pathology = load_scripted_cards(["localizer", "pathology"])
    card = add_extra_roles(localizer, *extra_roles)
    # The views call the model in order, largest first.
    outputs = {
        role: iter([large_outputs.get(role, 0.0), small_outputs.get(role, 0.0)]).__next__
        for role in card.roles
    }
    pipeline = Pipeline([card, pathology], ScriptedBackend(**outputs, pathology=0.99))
    options = AnalysisOptions(allow_partial=True)
    return await pipeline.analyze_frame(lambda: Frame(rgb, 1920, 1080), options)


def assert_boxes_match(actual_xyxy, expected_working_xyxy):
    np.testing.assert_allclose(actual_xyxy, 2 * np.array(expected_working_xyxy), atol=12)


def list_view_boxes(findings):
    return [
        box_to_xyxy(box) for box in (findings.field_of_view, *findings.additional_fields_of_view)
    ]


@pytest.mark.parametrize("extra_roles", [("bleeding", "scene"), ("bleeding",)])
async def test_polyp_in_smaller_view_is_reported_in_frame_coordinates(extra_roles):
    findings = (await analyze_two_views({}, POLYP, extra_roles)).findings
    (polyp,) = findings.polyps
    assert (polyp.center.x, polyp.center.y) == pytest.approx((390, 540), abs=12)
    assert polyp.pathology.label == pb.PATHOLOGY_LABEL_ADENOMA
    assert {run.status for run in findings.models} == {pb.ANALYSIS_STATUS_ANALYSED}
    assert_boxes_match(list_view_boxes(findings), [LARGE_XYXY, SMALL_XYXY])


async def test_findings_of_both_views_are_merged():
    weak_polyp = {"localizer": 0.99 * POLYP["localizer"]}
    findings = (await analyze_two_views(weak_polyp, POLYP | {"bleeding": 1.0})).findings
    assert [polyp.score for polyp in findings.polyps] == pytest.approx([1, 0.99])
    assert findings.bleeding.detected and len(findings.bleeding.regions) == 1
    assert findings.bleeding.area_fraction == pytest.approx(
        350 * 280 / (350 * 280 + 520 * 420), abs=0.02
    )


@pytest.mark.parametrize(
    ("large_outputs", "small_outputs", "expected_xyxy"),
    [(OUTSIDE_BODY, POLYP, SMALL_XYXY), (POLYP, OUTSIDE_BODY, LARGE_XYXY)],
)
async def test_view_outside_body_is_discarded(large_outputs, small_outputs, expected_xyxy):
    result = await analyze_two_views(large_outputs, small_outputs)
    findings = result.findings
    assert (findings.quality, findings.polyp_status) == (pb.QUALITY_OK, pb.ANALYSIS_STATUS_ANALYSED)
    assert len(findings.polyps) == 1 and not findings.bleeding.detected
    assert not findings.scene.outside_body.detected
    assert_boxes_match(list_view_boxes(findings), [expected_xyxy])
    assert_boxes_match(list(map(get_view_xyxy, result.frame.split_views())), [expected_xyxy])


async def test_frame_is_outside_body_if_every_view_is():
    findings = (await analyze_two_views(OUTSIDE_BODY, OUTSIDE_BODY)).findings
    assert findings.quality == pb.QUALITY_OUTSIDE_BODY and not findings.polyps


@pytest.mark.parametrize(
    ("scene", "quality", "expected_status"),
    [
        ({"outside_body": 0.7}, pb.QUALITY_POSSIBLY_OUTSIDE_BODY, pb.ANALYSIS_STATUS_UNREADABLE),
        ({"upper_gi": 1.0}, pb.QUALITY_OK, pb.ANALYSIS_STATUS_NOT_VALIDATED),
        (np.nan, pb.QUALITY_OK, pb.ANALYSIS_STATUS_FAILED),
    ],
)
async def test_least_conclusive_view_sets_statuses(scene, quality, expected_status):
    findings = (await analyze_two_views(POLYP, {"scene": scene})).findings
    assert findings.quality == quality and len(findings.polyps) == 1
    assert findings.polyp_status == findings.bleeding_status == expected_status
