"""Formats findings as text. Every table, overlay and export takes its wording from here."""

import math
from pathlib import PurePath

from endoserve.serialization.protobuf import format_enum_value
from endoserve.streams.presence import FindingKind, get_coverage
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2
from endoserve.v1.frame_pb2 import Modality
from endoserve.v1.summary_pb2 import Conclusion, Coverage, Omission, Sighting, Summary

NONE_FOUND = "none found"
_STATUS_QUALIFIERS = {
    pb.ANALYSIS_STATUS_NOT_REQUESTED: "not requested",
    pb.ANALYSIS_STATUS_SKIPPED: "not analysed",
    pb.ANALYSIS_STATUS_FAILED: "incomplete analysis",
    pb.ANALYSIS_STATUS_UNREADABLE: "unreadable",
    pb.ANALYSIS_STATUS_NOT_VALIDATED: "not validated",
}


def format_result(status: pb.AnalysisStatus.ValueType, finding_text: str) -> str:
    """Qualifies one frame's `finding_text` with `status`."""
    if status == pb.ANALYSIS_STATUS_ANALYSED:
        return finding_text or NONE_FOUND
    qualifier = _STATUS_QUALIFIERS.get(status, "not analysed")
    return f"{finding_text} ({qualifier})" if finding_text else qualifier


def format_count(count: int, noun: str) -> str:
    """Returns "1 polyp" or "2 polyps", and "" if `count` is 0."""
    return f"{count} {noun}{'' if count == 1 else 's'}" if count else ""


def format_polyp_result(findings: pb.Findings) -> str:
    """Returns one frame's polyp result."""
    return format_result(findings.polyp_status, format_count(len(findings.polyps), "polyp"))


def format_bleeding_result(findings: pb.Findings) -> str:
    """Returns one frame's bleeding result."""
    area_text = f"{findings.bleeding.area_fraction:.1%} of the view"
    return format_result(findings.bleeding_status, area_text if findings.bleeding.detected else "")


def format_study_results(summary: Summary) -> tuple[str, str]:
    """Returns a study's polyp result and bleeding result, before any review."""
    return (
        format_conclusion(summary, "polyp", summary.polyp_conclusion),
        format_conclusion(summary, "bleeding", summary.bleeding_conclusion),
    )


def format_conclusion(summary: Summary, kind: FindingKind, conclusion: Conclusion) -> str:
    """Returns `conclusion`, qualified by the summary's coverage of `kind`."""
    coverage = get_coverage(summary, kind)
    brief_text = format_count(conclusion.possible_count, "brief detection")
    match conclusion.presence:
        case summary_pb2.PRESENCE_PRESENT:
            text = format_count(conclusion.present_count, "polyp" if kind == "polyp" else "episode")
        case summary_pb2.PRESENCE_POSSIBLE:
            text, brief_text = f"possible: {brief_text}", ""
        case summary_pb2.PRESENCE_ABSENT:
            text = NONE_FOUND
        case _ if coverage.status == pb.ANALYSIS_STATUS_NOT_REQUESTED:
            return _STATUS_QUALIFIERS[coverage.status]
        case _:
            text = "indeterminate"
    if coverage.status != pb.ANALYSIS_STATUS_ANALYSED:
        text += f" ({format_coverage_reason(summary, coverage)})"
    elif coverage.analysed < 0.9999:
        text += f" in the {format_analyzed_fraction(summary, coverage)} analysed"
    return f"{text}; also {brief_text}" if brief_text else text


def format_coverage_reason(summary: Summary, coverage: Coverage) -> str:
    """Returns why `coverage` excludes no finding, such as "partly unreadable; 55% analysed"."""
    reason = _STATUS_QUALIFIERS.get(coverage.status, "not analysed")
    if coverage.status == pb.ANALYSIS_STATUS_UNREADABLE and coverage.outside_body == 1:
        return "never inside the body"
    if not coverage.analysed or summary.coverage_is_upper_bound:
        return reason
    if coverage.status != pb.ANALYSIS_STATUS_FAILED:
        reason = f"partly {reason}"
    return f"{reason}; {format_analyzed_fraction(summary, coverage)} analysed"


def format_analyzed_fraction(summary: Summary, coverage: Coverage) -> str:
    """Returns the analyzed percentage, rounded down, or "unknown" if it is only an upper bound."""
    if summary.coverage_is_upper_bound and coverage.analysed:
        return "unknown"
    percent = math.floor(round(100 * coverage.analysed, 2))
    return f"{percent if summary.complete else min(percent, 99)}%"


def format_omission(omission: Omission, *, include_directory: bool = True) -> str:
    """Returns an omission's input and cause. A directory's name may identify another patient."""
    name = omission.name if include_directory else PurePath(omission.name).name
    text = f"{name}: {omission.cause}" if name else omission.cause
    return f"{text} ({omission.count} times)" if omission.count > 1 else text


def compute_adenoma_percent(pathology: pb.Pathology) -> int:
    """Returns the predicted probability of an adenoma, never rounded to a certainty."""
    return min(max(round(100 * pathology.adenoma_probability), 1), 99)


def format_pathology(pathology: pb.Pathology) -> str:
    """Returns an optical prediction and its probability, such as "predicted adenoma, 76%"."""
    percent = compute_adenoma_percent(pathology)
    return {
        pb.PATHOLOGY_LABEL_ADENOMA: f"predicted adenoma, {percent}%",
        pb.PATHOLOGY_LABEL_NON_ADENOMA: f"predicted non-adenoma, {100 - percent}%",
        pb.PATHOLOGY_LABEL_UNCERTAIN: f"uncertain prediction (adenoma, {percent}%)",
    }.get(pathology.label, "no prediction")


def format_quality(findings: pb.Findings) -> str:
    """Returns a frame's quality, such as "washed out"."""
    return format_enum_value(pb.Quality, findings.quality).replace("_", " ")


def format_modality(message: pb.Findings | Summary) -> str:
    """Returns "colonoscopy" or "capsule"."""
    return format_enum_value(Modality, message.modality)


def format_intended_use(message: pb.Findings | Summary) -> str:
    """Joins the distinct intended-use statements of the models."""
    return " ".join(dict.fromkeys(run.intended_use for run in message.models))


def format_model_versions(summary: Summary) -> str:
    """Lists each model's name and version."""
    return ", ".join(dict.fromkeys(f"{run.name} v{run.version}" for run in summary.models))


def format_time(time_ms: float) -> str:
    """Returns `time_ms` as M:SS.s, or as H:MM:SS.s from one hour."""
    minutes, tenths = divmod(round(max(time_ms, 0) / 100), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"


def format_time_span(sighting: Sighting) -> str:
    """Returns a sighting's first and last time and its frame count."""
    span = f"{format_time(sighting.first_ms)} to {format_time(sighting.last_ms)}"
    suffix = ", brief" if sighting.presence == summary_pb2.PRESENCE_POSSIBLE else ""
    return f"{span}, {format_count(sighting.frames, 'frame')}{suffix}"
