import pytest

from endoserve.analysis import status
from endoserve.analysis.options import AnalysisOptions
from endoserve.models.store import load_profile
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api

ANALYSED = pb.ANALYSIS_STATUS_ANALYSED
FAILED = pb.ANALYSIS_STATUS_FAILED
NOT_REQUESTED = pb.ANALYSIS_STATUS_NOT_REQUESTED
NOT_VALIDATED = pb.ANALYSIS_STATUS_NOT_VALIDATED
SKIPPED = pb.ANALYSIS_STATUS_SKIPPED
UNREADABLE = pb.ANALYSIS_STATUS_UNREADABLE


@pytest.mark.parametrize("detector_status", [SKIPPED, FAILED, UNREADABLE, NOT_VALIDATED, ANALYSED])
def test_polyps_are_analyzed_only_if_both_models_are(detector_status):
    findings = pb.Findings(
        models=[
            pb.ModelRun(role="localizer", status=ANALYSED),
            pb.ModelRun(role="detector", status=detector_status),
        ]
    )
    status.set_analysis_statuses(findings, AnalysisOptions())
    assert (findings.polyp_status, findings.bleeding_status) == (detector_status, SKIPPED)


@pytest.mark.parametrize(
    ("role", "expected"),
    [("localizer", ANALYSED), ("pathology", NOT_VALIDATED), ("bleeding", NOT_VALIDATED)],
)
def test_grayscale_frame_is_validated_only_for_polyp_models(role, expected):
    card = next(model.card for model in load_profile("realtime") if model.card.role == role)
    card = card.model_copy(update={"tested_modalities": ["colonoscopy"]})
    run = pb.ModelRun()
    status.mark_run_completed(run, card, "colonoscopy", pb.QUALITY_OK, has_color=False)
    assert run.status == expected


def test_unanalyzed_findings_give_status_only_to_requested_analyses():
    options = AnalysisOptions(analyses=(api.ANALYSIS_BLEEDING,))
    findings = status.build_unanalyzed_findings(options, FAILED)
    assert (findings.polyp_status, findings.bleeding_status) == (NOT_REQUESTED, FAILED)


@pytest.mark.parametrize(
    ("initial", "expected"),
    [
        (ANALYSED, UNREADABLE),
        (NOT_VALIDATED, UNREADABLE),
        (FAILED, FAILED),
        (NOT_REQUESTED, NOT_REQUESTED),
    ],
)
def test_frozen_frame_is_unreadable_unless_model_did_not_complete(initial, expected):
    findings = pb.Findings(polyp_status=initial, bleeding_status=initial)
    status.mark_frozen(findings)
    assert findings.quality == pb.QUALITY_FROZEN
    assert findings.polyp_status == findings.bleeding_status == expected
