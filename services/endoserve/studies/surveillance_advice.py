"""Derives the surveillance interval from a reviewed examination."""

import re
from dataclasses import dataclass

from endoserve.clinical.surveillance import recommend_interval
from endoserve.errors import BadInputError
from endoserve.studies.lesions import Lesion
from endoserve.v1 import findings_pb2, review_pb2, summary_pb2
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.review_pb2 import Review
from endoserve.v1.summary_pb2 import Summary
from endoserve.v1.surveillance_pb2 import RecommendIntervalRequest, RecommendIntervalResponse

HISTORY_LABELS = {
    "complete_to_caecum": "caecum reached",
    "adequate_preparation": "adequate preparation",
    "complete_resection": "complete resection",
    "baseline": "baseline examination",
    "hereditary_syndrome": "hereditary syndrome",
    "inflammatory_bowel_disease": "inflammatory bowel disease",
    "personal_cancer_history": "personal history of colorectal cancer",
    "family_cancer_history": "family history of colorectal cancer",
}


@dataclass(frozen=True)
class IntervalAdvice:
    """The guideline's advice. Without a `response`, `text` says what the review still lacks."""

    text: str
    response: RecommendIntervalResponse | None
    caveats: tuple[str, ...]  # sentences to display with `text`


def advise_interval(summary: Summary, polyps: list[Lesion], review: Review) -> IntervalAdvice:
    """Applies the review's guideline and history to the confirmed `polyps`."""
    caveats = _list_caveats(summary, polyps)
    confirmed = [polyp for polyp in polyps if polyp.decision == review_pb2.DECISION_CONFIRMED]
    if missing_answers := _list_missing_answers(summary, polyps, review):
        return IntervalAdvice(f"no interval: {'; '.join(missing_answers)}", None, caveats)

    def renumber_polyps(text: str) -> str:
        """Replaces each position in the request by the lesion's own number."""
        return re.sub(
            r"\bpolyp (\d+)", lambda match: f"polyp {confirmed[int(match[1]) - 1].number}", text
        )

    request = RecommendIntervalRequest(
        guideline=review.guideline,
        history=review.history,
        polyps=[polyp.details for polyp in confirmed],
    )
    try:
        response = recommend_interval(request)
    except BadInputError as error:
        return IntervalAdvice(f"no interval: {renumber_polyps(str(error))}", None, caveats)
    response.rule = renumber_polyps(response.rule)
    return IntervalAdvice(response.text, response, caveats)


def _list_missing_answers(summary: Summary, polyps: list[Lesion], review: Review) -> list[str]:
    if summary.modality == MODALITY_CAPSULE:
        return ["the guidelines apply to colonoscopy, not to a capsule study"]
    messages = [] if review.guideline else ["choose a guideline"]
    answered = {field.name for field, _ in review.history.ListFields()}
    if labels := [label for name, label in HISTORY_LABELS.items() if name not in answered]:
        messages.append(f"the history lacks {', '.join(labels)}")
    for polyp in polyps:
        if polyp.needs_decision:
            messages.append(f"confirm or reject polyp {polyp.number}")
        elif polyp.decision == review_pb2.DECISION_CONFIRMED:
            details = {"a size": polyp.details.size_mm, "a site": polyp.details.site}
            if missing := [name for name, value in details.items() if not value]:
                messages.append(f"polyp {polyp.number} needs {' and '.join(missing)}")
    return messages


def _list_caveats(summary: Summary, polyps: list[Lesion]) -> tuple[str, ...]:
    caveats = []
    if summary.polyp_coverage.status != findings_pb2.ANALYSIS_STATUS_ANALYSED:
        caveats.append(
            "The search for polyps in this examination is incomplete, "
            "so the advice rests on the clinician's own findings."
        )
    if any(polyp.presence == summary_pb2.PRESENCE_POSSIBLE for polyp in polyps):
        caveats.append("Brief detections that were not reviewed are not counted.")
    return tuple(caveats)
