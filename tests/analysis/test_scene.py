"""The scene role, and models that serve several roles."""

import numpy as np
import onnx
import pytest

from endoserve.analysis.assembly import build_pipeline
from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.errors import ModelError
from endoserve.frames.frame import Frame
from endoserve.models.card import ModelCard
from endoserve.models.store import compute_sha256
from endoserve.settings import PipelineSettings
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api
from tests.support.fakes import (
    BLEEDING_MAP_SIZE,
    ScriptedBackend,
    add_extra_roles,
    load_scripted_cards,
    make_blob_map,
)
from tests.support.samples import render_screen

ANALYSED = pb.ANALYSIS_STATUS_ANALYSED
FAILED = pb.ANALYSIS_STATUS_FAILED
NOT_VALIDATED = pb.ANALYSIS_STATUS_NOT_VALIDATED
UNREADABLE = pb.ANALYSIS_STATUS_UNREADABLE

LOCALIZER, PATHOLOGY, BLEEDING = load_scripted_cards(["localizer", "pathology", "bleeding"])
MULTI_ROLE = add_extra_roles(LOCALIZER, "bleeding", "scene")
SCENE = MULTI_ROLE.select_roles(["scene"]).model_copy(update={"name": "scene-only"})
SHARED_CARDS = [MULTI_ROLE, PATHOLOGY]
SEPARATE_CARDS = [add_extra_roles(LOCALIZER, "bleeding"), PATHOLOGY, SCENE]


async def analyze_scripted(cards=SHARED_CARDS, *, options=None, rgb=None, anatomy=None, **outputs):
    """Returns the findings and the backend. By default, the models find an adenoma and blood."""
    defaults = {"localizer": make_blob_map((0.5, 0.5)), "bleeding": 1.0, "pathology": 0.99}
    backend = ScriptedBackend(**defaults | outputs)
    frame = Frame(render_screen() if rgb is None else rgb, 960, 540, anatomy)
    findings = await Pipeline(cards, backend).analyze(lambda: frame, options or AnalysisOptions())
    return findings, backend


def assert_findings_kept(findings, expected_status):
    assert findings.polyp_status == findings.bleeding_status == expected_status
    assert findings.bleeding.detected
    (polyp,) = findings.polyps
    is_trusted = expected_status == ANALYSED
    expected_label = pb.PATHOLOGY_LABEL_ADENOMA if is_trusted else pb.PATHOLOGY_LABEL_UNCERTAIN
    assert polyp.pathology.label == expected_label
    assert all((run.status == ANALYSED) == is_trusted for run in findings.models)


@pytest.mark.parametrize("cards", [SHARED_CARDS, SEPARATE_CARDS], ids=["shared", "separate"])
@pytest.mark.parametrize(
    ("scene", "quality", "expected_status"),
    [
        ({}, pb.QUALITY_OK, ANALYSED),
        ({"cecum": 1.0, "outside_body": 0.49}, pb.QUALITY_OK, ANALYSED),
        ({"outside_body": 0.5}, pb.QUALITY_POSSIBLY_OUTSIDE_BODY, UNREADABLE),
        ({"outside_body": 0.98, "obscured": 1.0}, pb.QUALITY_POSSIBLY_OUTSIDE_BODY, UNREADABLE),
        ({"wrong_colors": 1.0, "upper_gi": 1.0}, pb.QUALITY_WRONG_COLORS, UNREADABLE),
        ({"obscured": 1.0}, pb.QUALITY_OBSCURED, UNREADABLE),
        ({"upper_gi": 1.0}, pb.QUALITY_OK, NOT_VALIDATED),
        ({"capsule": 1.0}, pb.QUALITY_OK, NOT_VALIDATED),
    ],
)
async def test_scene_sets_quality_and_statuses_and_keeps_findings(
    cards, scene, quality, expected_status
):
    findings, _ = await analyze_scripted(cards, scene=scene)
    assert findings.quality == quality
    assert_findings_kept(findings, expected_status)
    for field, label in findings.scene.ListFields():
        probability = scene.get(field.name, 0)
        assert (label.probability, label.detected) == (
            pytest.approx(probability),
            probability >= 0.5,
        )


@pytest.mark.parametrize("cards", [SHARED_CARDS, SEPARATE_CARDS], ids=["shared", "separate"])
@pytest.mark.parametrize("brightness_divisor", [1, 6])
async def test_frame_outside_body_has_no_findings_and_no_pathology_run(cards, brightness_divisor):
    rgb = render_screen() // brightness_divisor
    findings, backend = await analyze_scripted(cards, rgb=rgb, scene={"outside_body": 0.995})
    assert findings.quality == pb.QUALITY_OUTSIDE_BODY
    assert findings.polyp_status == findings.bleeding_status == UNREADABLE
    assert not findings.polyps and not findings.HasField("bleeding")
    assert "pathology" not in backend.started_roles


async def test_scene_model_removes_no_findings_on_unvalidated_modality():
    scene_card = SCENE.model_copy(update={"tested_modalities": ["capsule"]})
    cards = [*SEPARATE_CARDS[:2], scene_card]
    findings, _ = await analyze_scripted(cards, scene={"outside_body": 1.0})
    assert findings.quality == pb.QUALITY_POSSIBLY_OUTSIDE_BODY
    assert_findings_kept(findings, UNREADABLE)


async def test_dark_frame_stays_dark_when_also_obscured():
    findings, _ = await analyze_scripted(rgb=render_screen() // 6, scene={"obscured": 1.0})
    assert findings.quality == pb.QUALITY_DARK


async def test_capsule_frame_sent_as_capsule_is_analyzed():
    findings, _ = await analyze_scripted(options=AnalysisOptions("capsule"), scene={"capsule": 1.0})
    assert findings.bleeding_status == ANALYSED


@pytest.mark.parametrize("cards", [SHARED_CARDS, SEPARATE_CARDS[:2]], ids=["scene", "no scene"])
@pytest.mark.parametrize(
    ("anatomy", "expected_status"),
    [(None, ANALYSED), ("colon", ANALYSED), ("upper_gi", NOT_VALIDATED), ("other", NOT_VALIDATED)],
)
async def test_declared_anatomy_must_match_modality(cards, anatomy, expected_status):
    findings, _ = await analyze_scripted(cards, anatomy=anatomy)
    assert_findings_kept(findings, expected_status)
    assert findings.HasField("scene") == (cards is SHARED_CARDS)


async def test_undeclared_labels_are_unset_and_ignored():
    card = add_extra_roles(LOCALIZER, "scene", scene_labels=[None, "cecum", None])
    findings, _ = await analyze_scripted([card], scene=1.0)
    assert findings.scene == pb.Scene(cecum=pb.SceneLabel(probability=1, detected=True))
    assert findings.polyp_status == ANALYSED


@pytest.mark.parametrize("output", [ModelError("down"), np.nan, np.zeros((1, 3, 3))])
async def test_failed_scene_model_fails_call_or_every_analysis(output):
    with pytest.raises(ModelError):
        await analyze_scripted(SEPARATE_CARDS, scene=output)
    options = AnalysisOptions(allow_partial=True)
    findings, _ = await analyze_scripted(SEPARATE_CARDS, options=options, scene=output)
    assert_findings_kept(findings, FAILED)
    assert not findings.HasField("scene")
    assert [run.role for run in findings.models if run.status == FAILED] == ["scene"]


async def test_one_invalid_output_fails_every_role_of_its_model():
    findings, _ = await analyze_scripted(options=AnalysisOptions(allow_partial=True), scene=np.nan)
    failed_roles = [run.role for run in findings.models if run.status == FAILED]
    assert failed_roles == ["localizer", "bleeding", "scene"]


async def test_model_with_several_roles_runs_once():
    findings, backend = await analyze_scripted()
    assert backend.started_roles == ["localizer", "pathology"]
    assert [(run.name, run.role) for run in findings.models[:3]] == [
        (LOCALIZER.name, role) for role in ("localizer", "bleeding", "scene")
    ]


async def test_dedicated_model_takes_over_extra_role():
    findings, backend = await analyze_scripted([MULTI_ROLE, BLEEDING])
    assert backend.started_roles == ["localizer", "bleeding"]
    assert [run.name for run in findings.models if run.role == "bleeding"] == [BLEEDING.name]


async def test_scene_runs_without_reporting_unrequested_role_of_its_model():
    options = AnalysisOptions(analyses=(api.ANALYSIS_BLEEDING,))
    findings, _ = await analyze_scripted(options=options, scene={"upper_gi": 1.0})
    assert findings.polyp_status == pb.ANALYSIS_STATUS_NOT_REQUESTED and not findings.polyps
    assert findings.bleeding_status == NOT_VALIDATED


def write_color_model(directory):
    """Writes a model that finds a polyp where the view is green, and blood where it is red. The
    view's mean blue level gives `outside_body`."""
    size = BLEEDING_MAP_SIZE
    graph = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        color (uint8[N, {size}, {size}, 3] rgb)
            => (float[N, {size}, {size}] polyp, float[N, {size}, {size}] blood, float[N, 1] scene)
        <float[3] green = {{-1, 1, -1}}, float[3] red = {{1, -6, -6}},
         float[3, 1] blue = {{-1, -1, 1}}, int64[2] image_axes = {{1, 2}}>
        {{
            levels = Cast<to = 1>(rgb)
            polyp_logits = MatMul(levels, green)
            polyp = Sigmoid(polyp_logits)
            blood_logits = MatMul(levels, red)
            blood = Sigmoid(blood_logits)
            mean_levels = ReduceMean<keepdims = 0>(levels, image_axes)
            scene_logits = MatMul(mean_levels, blue)
            scene = Sigmoid(scene_logits)
        }}
    """)
    directory.mkdir()
    onnx.save(graph, directory / "model.onnx")
    card = add_extra_roles(LOCALIZER, "bleeding", "scene", scene_labels=["outside_body"])
    fields = card.model_dump() | {
        "name": directory.name,
        "input": {"name": "rgb", "width": size, "height": size},
        "output": {"name": "polyp", "kind": "map", "width": size, "height": size},
        "thresholds": card.extra_roles["bleeding"].thresholds,
        "sha256": {"model.onnx": compute_sha256(directory / "model.onnx")},
    }
    (directory / "card.json").write_text(ModelCard.model_validate(fields).model_dump_json())


@pytest.mark.parametrize("entry", ['"color"', '{"model": "color", "roles": ["scene"]}'])
async def test_real_graph_with_several_outputs(tmp_path, entry):
    write_color_model(tmp_path / "color")
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/custom.json").write_text(f"[{entry}]")
    inside = render_screen(polyp=False, blood=False).copy()
    inside[200:260, 500:560], inside[300:360, 700:760] = (30, 220, 30), (200, 5, 5)
    outside = inside[..., ::-1] // np.uint8([4, 4, 1])
    pipeline = build_pipeline(PipelineSettings(profile="custom", model_store=tmp_path))
    try:
        await pipeline.warm_up()
        inside_findings, outside_findings = [
            await pipeline.analyze(lambda rgb=rgb: Frame(rgb, 960, 540), AnalysisOptions())
            for rgb in (inside, outside)
        ]
    finally:
        await pipeline.close()
    assert outside_findings.quality == pb.QUALITY_OUTSIDE_BODY and not outside_findings.polyps
    assert inside_findings.scene.outside_body.probability < 0.01
    if "roles" in entry:
        assert [run.role for run in inside_findings.models] == ["scene"]
        assert inside_findings.polyp_status == pb.ANALYSIS_STATUS_SKIPPED
    else:
        (polyp,), (blood,) = inside_findings.polyps, inside_findings.bleeding.regions
        assert (polyp.center.x, polyp.center.y) == pytest.approx((530, 230), abs=8)
        assert (blood.box.x_min, blood.box.y_max) == pytest.approx((700, 360), abs=8)
