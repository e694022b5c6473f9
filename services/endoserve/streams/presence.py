"""Decides whether a finding is present, possible, absent or indeterminate.

Every table, page and export reports this module's decision, and makes none of its own.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.summary_pb2 import Conclusion, Coverage, Sighting, Summary

MIN_ANALYZED_FRACTION = 0.8  # of the time inside the body

type FindingKind = Literal["polyp", "bleeding"]


def decide_presence(
    summary: Summary,
    kind: FindingKind,
    *,
    confirmed_ids: Collection[int] = (),
    rejected_ids: Collection[int] = (),
) -> Conclusion:
    """Returns the examination's result for `kind`.

    `confirmed_ids` and `rejected_ids` are the sightings that a clinician has reviewed.
    """
    sightings = [item for item in get_sightings(summary, kind) if item.id not in rejected_ids]
    present_count = sum(
        sighting.presence == summary_pb2.PRESENCE_PRESENT or sighting.id in confirmed_ids
        for sighting in sightings
    )
    if present_count:
        presence = summary_pb2.PRESENCE_PRESENT
    elif sightings:
        presence = summary_pb2.PRESENCE_POSSIBLE
    elif get_coverage(summary, kind).status == pb.ANALYSIS_STATUS_ANALYSED:
        presence = summary_pb2.PRESENCE_ABSENT
    else:
        presence = summary_pb2.PRESENCE_INDETERMINATE
    possible_count = len(sightings) - present_count
    return Conclusion(presence=presence, present_count=present_count, possible_count=possible_count)


def decide_sighting_presence(
    sighting: Sighting, findings: pb.Findings
) -> summary_pb2.Presence.ValueType:
    """Returns whether `sighting`, whose latest frame has `findings`, is present or possible."""
    # A capsule often passes a lesion in one frame, and a still has no other frame.
    is_one_frame_enough = findings.modality == MODALITY_CAPSULE or not findings.HasField("time_ms")
    if sighting.alerted or is_one_frame_enough:
        return summary_pb2.PRESENCE_PRESENT
    return summary_pb2.PRESENCE_POSSIBLE


def decide_coverage_status(coverage: Coverage, *, complete: bool) -> pb.AnalysisStatus.ValueType:
    """Returns ANALYSED if `coverage` supports an absent result, and otherwise the main reason."""
    if not complete:
        return pb.ANALYSIS_STATUS_FAILED
    if coverage.analysed >= MIN_ANALYZED_FRACTION:
        return pb.ANALYSIS_STATUS_ANALYSED
    fractions = {
        pb.ANALYSIS_STATUS_SKIPPED: coverage.not_analysed,
        pb.ANALYSIS_STATUS_UNREADABLE: coverage.unreadable,
        pb.ANALYSIS_STATUS_NOT_VALIDATED: coverage.not_validated,
    }
    return max(fractions, key=fractions.__getitem__)


def get_sightings(summary: Summary, kind: FindingKind) -> Sequence[Sighting]:
    """Returns the polyps or the bleeding episodes."""
    return summary.polyps if kind == "polyp" else summary.bleeding_episodes


def get_coverage(summary: Summary, kind: FindingKind) -> Coverage:
    """Returns the coverage of the polyp analysis or of the bleeding analysis."""
    return summary.polyp_coverage if kind == "polyp" else summary.bleeding_coverage
