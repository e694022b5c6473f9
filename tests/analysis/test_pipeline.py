import asyncio

import cv2
import numpy as np
import pytest

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.analysis.stream_state import StreamState
from endoserve.errors import ModelError, ModelTimeoutError
from endoserve.frames.frame import Frame
from endoserve.reports.formatting import format_bleeding_result, format_polyp_result
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api
from tests.support.fakes import (
    ScriptedBackend,
    build_scripted_pipeline,
    load_scripted_cards,
    make_blob_map,
)
from tests.support.samples import assert_polyp_found, render_clean_screen, render_screen


def make_reader(rgb=None):
    rgb = render_screen() if rgb is None else rgb
    return lambda: Frame(rgb, rgb.shape[1], rgb.shape[0])


def get_status_names(findings):
    statuses = findings.polyp_status, findings.bleeding_status
    return tuple(
        pb.AnalysisStatus.Name(status).removeprefix("ANALYSIS_STATUS_") for status in statuses
    )


async def test_shipped_models_find_synthetic_polyp_and_blood(analyzer):
    findings = await analyzer.analyze_frame(make_reader(), AnalysisOptions())
    assert_polyp_found(findings)
    assert findings.polyps[0].pathology.label
    assert findings.bleeding.detected
    assert get_status_names(findings) == ("ANALYSED", "ANALYSED")
    assert all(run.latency_ms > 0 and "Research" in run.intended_use for run in findings.models)


async def test_shipped_models_find_nothing_in_clean_frame(analyzer):
    findings = await analyzer.analyze_frame(make_reader(render_clean_screen()), AnalysisOptions())
    assert format_polyp_result(findings) == "none found"
    assert not findings.bleeding.detected


@pytest.mark.parametrize(
    ("rgb", "quality"),
    [
        (np.zeros((540, 960, 3), np.uint8), pb.QUALITY_DARK),
        (np.zeros((16, 3000, 3), np.uint8), pb.QUALITY_DARK),
        (render_screen() // 6, pb.QUALITY_DARK),
        (np.full((540, 960, 3), 255, np.uint8), pb.QUALITY_WASHED_OUT),
        (cv2.convertScaleAbs(render_screen(), alpha=2.6), pb.QUALITY_WASHED_OUT),
        (cv2.GaussianBlur(render_screen(), (0, 0), 7), pb.QUALITY_BLURRED),
        (np.full((540, 960, 3), (200, 90, 70), np.uint8), pb.QUALITY_BLURRED),
        (np.full((540, 960, 3), (0, 0, 200), np.uint8), pb.QUALITY_NO_FIELD_OF_VIEW),
    ],
    ids=lambda value: pb.Quality.Name(value) if isinstance(value, int) else "",
)
async def test_poor_quality_is_never_reported_as_none_found(analyzer, rgb, quality):
    findings = await analyzer.analyze_frame(make_reader(rgb), AnalysisOptions())
    assert findings.quality == quality
    assert get_status_names(findings) == ("UNREADABLE", "UNREADABLE")
    assert "none" not in format_polyp_result(findings) + format_bleeding_result(findings)


async def test_poor_quality_keeps_findings_with_uncertain_pathology():
    pipeline = build_scripted_pipeline(
        localizer=make_blob_map((0.5, 0.5)), bleeding=1.0, pathology=0.0
    )
    findings = await pipeline.analyze(make_reader(render_screen() // 6), AnalysisOptions())
    assert findings.bleeding.detected
    assert findings.polyps[0].pathology.label == pb.PATHOLOGY_LABEL_UNCERTAIN


@pytest.mark.parametrize(
    ("options", "expected_statuses", "expected_roles"),
    [
        (AnalysisOptions(), ("ANALYSED", "NOT_VALIDATED"), ["bleeding", "localizer", "pathology"]),
        (AnalysisOptions("capsule"), ("NOT_VALIDATED", "ANALYSED"), ["bleeding", "localizer"]),
        (
            AnalysisOptions(analyses=(api.ANALYSIS_POLYPS,)),
            ("ANALYSED", "NOT_REQUESTED"),
            ["localizer"],
        ),
        (
            AnalysisOptions(analyses=(api.ANALYSIS_PATHOLOGY,)),
            ("ANALYSED", "NOT_REQUESTED"),
            ["localizer", "pathology"],
        ),
        (
            AnalysisOptions(analyses=(api.ANALYSIS_BLEEDING,)),
            ("NOT_REQUESTED", "NOT_VALIDATED"),
            ["bleeding"],
        ),
    ],
)
async def test_options_select_models_and_statuses(options, expected_statuses, expected_roles):
    pipeline = build_scripted_pipeline(localizer=make_blob_map((0.5, 0.5)))
    assert get_status_names(await pipeline.analyze(make_reader(), options)) == expected_statuses
    assert sorted(pipeline.backend.started_roles) == expected_roles


async def test_result_carries_frame_that_was_decoded_once():
    decoded_frames = []

    def read_frame():
        decoded_frames.append(make_reader()())
        return decoded_frames[-1]

    pipeline = build_scripted_pipeline(localizer=make_blob_map((0.5, 0.5)))
    result = await pipeline.analyze_frame(read_frame, AnalysisOptions())
    assert len(decoded_frames) == 1 and result.frame is decoded_frames[0]
    assert len(result.findings.polyps) == 1


async def test_role_missing_from_profile_is_skipped():
    pipeline = build_scripted_pipeline(["bleeding"])
    findings = await pipeline.analyze(make_reader(), AnalysisOptions("capsule"))
    assert get_status_names(findings) == ("SKIPPED", "ANALYSED")


@pytest.mark.parametrize(
    ("probability", "label"), [(0.01, "NON_ADENOMA"), (0.5, "UNCERTAIN"), (0.99, "ADENOMA")]
)
async def test_every_polyp_is_classified_beyond_max_batch_size(probability, label):
    centers = [(x, y) for x in np.linspace(0.2, 0.8, 5) for y in np.linspace(0.25, 0.75, 4)]
    pipeline = build_scripted_pipeline(localizer=make_blob_map(*centers), pathology=probability)
    findings = await pipeline.analyze(make_reader(), AnalysisOptions())
    labels = [pb.PathologyLabel.Name(polyp.pathology.label) for polyp in findings.polyps]
    assert labels == [f"PATHOLOGY_LABEL_{label}"] * 20


@pytest.mark.parametrize(
    ("npv_lower_bound", "label"), [(None, "UNCERTAIN"), (0.89, "UNCERTAIN"), (0.9, "NON_ADENOMA")]
)
async def test_only_non_adenoma_requires_npv_in_card(npv_lower_bound, label):
    localizer, pathology = load_scripted_cards(["localizer", "pathology"])
    cards = [localizer, pathology.model_copy(update={"npv_lower_bound": npv_lower_bound})]
    for probability, expected in ((0.01, label), (0.99, "ADENOMA")):
        backend = ScriptedBackend(localizer=make_blob_map((0.5, 0.5)), pathology=probability)
        (polyp,) = (await Pipeline(cards, backend).analyze(make_reader(), AnalysisOptions())).polyps
        assert pb.PathologyLabel.Name(polyp.pathology.label) == f"PATHOLOGY_LABEL_{expected}"


@pytest.mark.parametrize(
    ("min_center_x", "expected"), [(0, [True, True]), (620, [False, True]), (960, [False, False])]
)
async def test_stream_selects_polyps_that_need_pathology(min_center_x, expected):
    pipeline = build_scripted_pipeline(localizer=make_blob_map((0.3, 0.5), (0.7, 0.5)))
    state = StreamState(needs_pathology=lambda polyp, frame: polyp.center.x > min_center_x)
    result = await pipeline.analyze_frame(make_reader(), AnalysisOptions(), stream_state=state)
    polyps = sorted(result.findings.polyps, key=lambda polyp: polyp.center.x)
    assert [polyp.HasField("pathology") for polyp in polyps] == expected
    assert ("pathology" in pipeline.backend.started_roles) == any(expected)
    assert result.findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED


async def test_stream_reuses_field_of_view_with_same_findings():
    pipeline, state = build_scripted_pipeline(localizer=make_blob_map((0.5, 0.5))), StreamState()
    read_frame = make_reader(render_clean_screen())
    first, second = [
        await pipeline.analyze_frame(read_frame, AnalysisOptions(), stream_state=state)
        for _ in range(2)
    ]
    assert second.frame.field_of_view is first.frame.field_of_view
    assert second.findings.polyps == first.findings.polyps


@pytest.mark.parametrize("role", ["localizer", "pathology", "bleeding"])
@pytest.mark.parametrize(
    "output", [ModelError("down"), np.nan, np.inf, -3.0, np.zeros((1, 3, 3)), np.zeros(0)]
)
async def test_invalid_output_fails_call_unless_allow_partial(role, output):
    pipeline = build_scripted_pipeline(**{"localizer": make_blob_map((0.5, 0.5)), role: output})
    with pytest.raises(ModelError):
        await pipeline.analyze(make_reader(), AnalysisOptions())
    findings = await pipeline.analyze(make_reader(), AnalysisOptions(allow_partial=True))
    failed_roles = [run.role for run in findings.models if run.status == pb.ANALYSIS_STATUS_FAILED]
    assert failed_roles == [role]
    is_failed = [name == "FAILED" for name in get_status_names(findings)]
    assert is_failed == [role == "localizer", role == "bleeding"]
    assert len(findings.polyps) == (role != "localizer")


async def test_models_run_concurrently_and_receive_cancellation():
    pipeline = build_scripted_pipeline(localizer="hang", bleeding="hang")
    call = asyncio.create_task(pipeline.analyze(make_reader(), AnalysisOptions()))
    while len(pipeline.backend.started_roles) < 2:
        await asyncio.sleep(0.01)
    call.cancel()
    await asyncio.wait([call])
    assert sorted(pipeline.backend.cancelled_roles) == ["bleeding", "localizer"]


@pytest.mark.parametrize(("request_timeout_s", "model_timeout_s"), [(0.2, 3600), (3600, 0.2)])
async def test_earlier_of_deadline_and_model_timeout_cancels_model(
    request_timeout_s, model_timeout_s
):
    pipeline = build_scripted_pipeline(["localizer"], localizer="hang")
    pipeline.model_timeout_s = model_timeout_s
    deadline = asyncio.get_running_loop().time() + request_timeout_s
    with pytest.raises(ModelTimeoutError):
        await pipeline.analyze(make_reader(), AnalysisOptions(), deadline)
    assert pipeline.backend.cancelled_roles == ["localizer"]


async def test_bleeding_threshold_can_be_overridden_per_modality():
    pipeline = build_scripted_pipeline(["bleeding"], bleeding=0.6)
    card = pipeline.cards["bleeding"]
    low, high = (
        card.thresholds["score"].model_copy(update={"value": value}) for value in (0.5, 0.7)
    )
    defaults = {name: card.thresholds[name] for name in ("pixel", "min_area")} | {"score": low}
    for thresholds, detected_in_colonoscopy in (
        (defaults, True),
        (defaults | {"score_colonoscopy": high}, False),
    ):
        pipeline.cards["bleeding"] = card.model_validate(dict(card) | {"thresholds": thresholds})
        capsule, colonoscopy = [
            (await pipeline.analyze(make_reader(), AnalysisOptions(modality))).bleeding
            for modality in ("capsule", "colonoscopy")
        ]
        assert (capsule.detected, colonoscopy.detected) == (True, detected_in_colonoscopy)
        assert capsule.score == colonoscopy.score == pytest.approx(0.6)
