import pytest

from endoserve.streams.presence import decide_presence
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.summary_pb2 import (
    PRESENCE_ABSENT,
    PRESENCE_INDETERMINATE,
    PRESENCE_POSSIBLE,
    PRESENCE_PRESENT,
    Conclusion,
)
from tests.support.streams import build_findings, summarize_findings


@pytest.mark.parametrize(
    "status",
    [pb.ANALYSIS_STATUS_UNREADABLE, pb.ANALYSIS_STATUS_SKIPPED, pb.ANALYSIS_STATUS_NOT_VALIDATED],
)
@pytest.mark.parametrize(
    ("analyzed_count", "is_absent"), [(100, True), (80, True), (79, False), (55, False)]
)
def test_absent_requires_80_percent_analyzed(status, analyzed_count, is_absent):
    statuses = [pb.ANALYSIS_STATUS_ANALYSED] * analyzed_count + [status] * (100 - analyzed_count)
    frames = [build_findings(index * 1000 / 30, item) for index, item in enumerate(statuses)]
    summary = summarize_findings(frames).build_summary()
    expected = PRESENCE_ABSENT if is_absent else PRESENCE_INDETERMINATE
    assert summary.polyp_conclusion.presence == summary.bleeding_conclusion.presence == expected
    assert summary.polyp_coverage.status == (pb.ANALYSIS_STATUS_ANALYSED if is_absent else status)


def test_absent_requires_a_complete_examination():
    summarizer = summarize_findings(map(build_findings, range(0, 60_000, 40)))
    summarizer.account.add_omission("a.mp4", "one frame is missing", 40)
    assert summarizer.build_summary().polyp_conclusion.presence == PRESENCE_INDETERMINATE


@pytest.mark.parametrize(
    "frames", [[], [build_findings(status=pb.ANALYSIS_STATUS_NOT_REQUESTED)], [pb.Findings()]]
)
def test_examination_without_analysis_is_indeterminate(frames):
    summary = summarize_findings(frames).build_summary()
    assert summary.polyp_conclusion.presence == PRESENCE_INDETERMINATE


@pytest.mark.parametrize(
    ("fields", "alert", "expected"),
    [
        ({"time_ms": 0}, False, PRESENCE_POSSIBLE),
        ({"time_ms": 0}, True, PRESENCE_PRESENT),
        ({"time_ms": 0, "modality": MODALITY_CAPSULE}, False, PRESENCE_PRESENT),
        ({}, False, PRESENCE_PRESENT),
        ({"status": pb.ANALYSIS_STATUS_UNREADABLE}, False, PRESENCE_PRESENT),
    ],
    ids=["brief", "alerted", "capsule", "still", "unreadable still"],
)
def test_detection_without_an_alert_is_possible_except_in_a_capsule_or_still(
    fields, alert, expected
):
    polyps, bleeding = [pb.Polyp(alert=alert)], pb.Bleeding(detected=True, alert=alert)
    findings = build_findings(polyps=polyps, bleeding=bleeding, **fields)
    summary = summarize_findings([findings]).build_summary()
    assert summary.polyp_conclusion.presence == summary.polyps[0].presence == expected
    assert summary.bleeding_conclusion.presence == expected


def test_review_confirms_and_rejects_sightings():
    polyps = [pb.Polyp(track_id=1, alert=True), pb.Polyp(track_id=2)]
    summary = summarize_findings([build_findings(0, polyps=polyps)]).build_summary()
    assert summary.polyp_conclusion == Conclusion(
        presence=PRESENCE_PRESENT, present_count=1, possible_count=1
    )
    assert decide_presence(summary, "polyp", confirmed_ids={2}).present_count == 2
    assert decide_presence(summary, "polyp", rejected_ids={1}).presence == PRESENCE_POSSIBLE
    assert decide_presence(summary, "polyp", rejected_ids={1, 2}).presence == PRESENCE_ABSENT
