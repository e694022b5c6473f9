"""The interval to the next colonoscopy. Incomplete data gives no interval, never a long one."""

import math
from typing import NamedTuple

from endoserve.clinical.guidelines import (
    ADENOMA_HISTOLOGIES,
    HISTORY_RULES,
    MONTHS_PER_YEAR,
    POLYP_RULES,
    Action,
    ClassifiedPolyp,
    IntervalMonths,
    list_exclusions,
)
from endoserve.errors import BadInputError
from endoserve.serialization.protobuf import format_enum_value
from endoserve.v1 import findings_pb2
from endoserve.v1 import surveillance_pb2 as pb

MAX_OPTICAL_SIZE_MM = 5
MIN_PIECEMEAL_SIZE_MM = 20
MAX_SIZE_MM = 200
RECTOSIGMOID_SITES = pb.SITE_RECTUM, pb.SITE_SIGMOID


class _Outcome(NamedTuple):
    months: IntervalMonths | None
    finding: str
    action: Action | None = None


def recommend_interval(request: pb.RecommendIntervalRequest) -> pb.RecommendIntervalResponse:
    """Apply the request's guideline to its history and polyps.

    Raises BadInputError if a required field is missing or out of range.
    """
    _validate_request(request)
    classified = [_classify_polyp(polyp, request.guideline) for polyp in request.polyps]
    polyps = [polyp for polyp in classified if isinstance(polyp, ClassifiedPolyp)]
    outcomes, pending_reasons = _apply_rules(request, polyps), []
    for number, (polyp, result) in enumerate(zip(request.polyps, classified, strict=True), 1):
        if isinstance(result, str) and polyp.histology == pb.HISTOLOGY_NOT_RETRIEVED:
            outcomes.append(_Outcome(None, f"polyp {number} wasn't retrieved, and {result}"))
        elif isinstance(result, str):
            pending_reasons.append(f"polyp {number}: {result}")
    response = _select_advice(outcomes, pending_reasons)
    if any(outcome.action == Action.GENETIC_REFERRAL for outcome in outcomes):
        response.genetic_referral = True
        response.text += "; also refer for genetic counselling"
    response.polyp_descriptions.extend(map(describe_polyp, request.polyps))
    return response


def describe_polyp(polyp: pb.RemovedPolyp) -> str:
    """Describe a polyp in a clinician's words, such as "4 mm, sigmoid, hyperplastic"."""
    parts = [f"{polyp.size_mm:g} mm", format_enum_value(pb.Site, polyp.site)]
    if polyp.site == pb.SITE_LEFT_COLON:
        parts[-1] += " (counted as descending)"
    parts.append(
        format_enum_value(pb.Histology, polyp.histology) if polyp.histology else "no histology"
    )
    if polyp.histology == pb.HISTOLOGY_NORMAL:
        parts[-1] += " or inflammatory"
    if polyp.dysplasia:
        grade = format_enum_value(pb.Dysplasia, polyp.dysplasia)
        parts.append(f"{'no' if grade == 'none' else grade} dysplasia")
    if polyp.optical_call:
        call = format_enum_value(findings_pb2.PathologyLabel, polyp.optical_call).replace("_", "-")
        parts.append(f"optical call {call} ({'confirmed' if polyp.confirmed else 'not confirmed'})")
    if polyp.HasField("piecemeal"):
        parts.append("piecemeal" if polyp.piecemeal else "en bloc")
    return ", ".join(parts).replace("_", " ")


def _select_advice(
    outcomes: list[_Outcome], pending_reasons: list[str]
) -> pb.RecommendIntervalResponse:
    if exclusions := [outcome.finding for outcome in outcomes if outcome.months is None]:
        return pb.RecommendIntervalResponse(
            advice=pb.ADVICE_OUTSIDE_GUIDELINE, text="outside this guideline", rule=exclusions[0]
        )
    if pending_reasons:
        return pb.RecommendIntervalResponse(
            advice=pb.ADVICE_AWAIT_HISTOLOGY,
            text="await histology",
            rule="; ".join(pending_reasons),
        )
    (min_months, max_months), finding, action = min(
        ((months, finding, action) for months, finding, action in outcomes if months),
        key=lambda outcome: (outcome[0], outcome[2] != Action.GENETIC_REFERRAL),
    )
    text = _format_interval(min_months, max_months)
    if return_to_screening := action == Action.RETURN_TO_SCREENING:
        text = f"return to screening ({text} where there is no screening programme)"
    return pb.RecommendIntervalResponse(
        advice=pb.ADVICE_INTERVAL,
        min_months=min_months,
        max_months=max_months,
        text=text,
        rule=finding,
        return_to_screening=return_to_screening,
    )


def _apply_rules(
    request: pb.RecommendIntervalRequest, polyps: list[ClassifiedPolyp]
) -> list[_Outcome]:
    """Return the outcome of each rule that applies."""
    return [
        *(
            _Outcome(rule.get_months(request.guideline), rule.finding)
            for rule in HISTORY_RULES
            if getattr(request.history, rule.question) == rule.answer
        ),
        *(_Outcome(None, finding) for finding in list_exclusions(polyps)),
        *(
            _Outcome(rule.months, rule.finding, rule.action)
            for rule in POLYP_RULES[request.guideline]
            if rule.is_satisfied_by(polyps)
        ),
    ]


def _validate_request(request: pb.RecommendIntervalRequest) -> None:
    if request.guideline not in POLYP_RULES:
        raise BadInputError("choose a guideline")
    answered = {field.name for field, _ in request.history.ListFields()}
    if unanswered := [rule.question for rule in HISTORY_RULES if rule.question not in answered]:
        raise BadInputError(f"these need an answer: {', '.join(unanswered)}")
    for number, polyp in enumerate(request.polyps, 1):
        if not (math.isfinite(polyp.size_mm) and 0 < polyp.size_mm <= MAX_SIZE_MM):
            raise BadInputError(
                f"polyp {number} needs a size above 0 and up to {MAX_SIZE_MM} mm; "
                f"got {polyp.size_mm:g}"
            )
        if not polyp.site or polyp.site not in pb.Site.values():
            raise BadInputError(f"polyp {number} needs a site")
        if (
            polyp.histology not in pb.Histology.values()
            or polyp.dysplasia not in pb.Dysplasia.values()
            or polyp.optical_call not in findings_pb2.PathologyLabel.values()
        ):
            raise BadInputError(
                f"polyp {number} has an unknown histology, dysplasia or optical call; "
                f"got histology={polyp.histology}, dysplasia={polyp.dysplasia}, "
                f"optical_call={polyp.optical_call}"
            )
        if polyp.size_mm >= MIN_PIECEMEAL_SIZE_MM and not polyp.HasField("piecemeal"):
            raise BadInputError(f"polyp {number} is 20 mm or more: say whether it was piecemeal")


def _classify_polyp(
    polyp: pb.RemovedPolyp, guideline: pb.Guideline.ValueType
) -> ClassifiedPolyp | str:
    """Return the polyp as the rules need it, or the reason why it cannot be classified."""
    histology, is_proximal = polyp.histology, polyp.site not in RECTOSIGMOID_SITES
    if histology not in (pb.HISTOLOGY_UNSPECIFIED, pb.HISTOLOGY_NOT_RETRIEVED):
        needs_grade = histology in (*ADENOMA_HISTOLOGIES, pb.HISTOLOGY_SESSILE_SERRATED)
        if needs_grade and not polyp.dysplasia and guideline != pb.GUIDELINE_PAPER:
            return "its dysplasia isn't given"
        is_ungraded = polyp.dysplasia == pb.DYSPLASIA_UNGRADED
        if is_ungraded and histology in ADENOMA_HISTOLOGIES and guideline != pb.GUIDELINE_PAPER:
            return "its grade of dysplasia isn't given"
    elif polyp.size_mm > MAX_OPTICAL_SIZE_MM:
        return f"an optical call counts only up to {MAX_OPTICAL_SIZE_MM} mm"
    elif not polyp.confirmed:
        return "the clinician hasn't confirmed an optical call"
    elif polyp.dysplasia:
        return "its dysplasia is given without its histology"
    elif polyp.optical_call == findings_pb2.PATHOLOGY_LABEL_ADENOMA:
        histology = pb.HISTOLOGY_TUBULAR_ADENOMA
    elif polyp.optical_call == findings_pb2.PATHOLOGY_LABEL_NON_ADENOMA:
        # A two-class model cannot separate these, so the site decides, as in the pathology paper.
        histology = pb.HISTOLOGY_SESSILE_SERRATED if is_proximal else pb.HISTOLOGY_HYPERPLASTIC
    else:
        return "its optical call is uncertain"
    return ClassifiedPolyp(polyp.size_mm, is_proximal, histology, polyp.dysplasia, polyp.piecemeal)


def _format_interval(min_months: int, max_months: int) -> str:
    unit, unit_months = ("year", MONTHS_PER_YEAR) if min_months >= MONTHS_PER_YEAR else ("month", 1)
    span = "-".join(str(months // unit_months) for months in sorted({min_months, max_months}))
    return f"{span} {unit}{'' if span == '1' else 's'}"
