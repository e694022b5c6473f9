"""Formats a reviewed study as text: what the models found, and what the clinician decided."""

from collections.abc import Iterator
from pathlib import PurePath

from endoserve.clinical.surveillance import describe_polyp
from endoserve.reports import formatting
from endoserve.streams.presence import FindingKind, decide_presence
from endoserve.studies.examination_times import ExaminationTimes
from endoserve.studies.lesions import Lesion
from endoserve.studies.review import ReviewedStudy
from endoserve.studies.study import Study
from endoserve.studies.surveillance_advice import HISTORY_LABELS, IntervalAdvice
from endoserve.v1 import summary_pb2, surveillance_pb2
from endoserve.v1.review_pb2 import Review
from endoserve.v1.surveillance_pb2 import RemovedPolyp

KIND_HEADINGS: dict[FindingKind, str] = {"polyp": "Polyps", "bleeding": "Bleeding"}
GUIDELINE_NAMES = {
    surveillance_pb2.GUIDELINE_USMSTF_2020: "USMSTF 2020",
    surveillance_pb2.GUIDELINE_ESGE_2020: "ESGE 2020",
    surveillance_pb2.GUIDELINE_PAPER: "the pathology paper's rules, for research",
}


def format_review_result(reviewed: ReviewedStudy, kind: FindingKind) -> str:
    """Returns the result for `kind` after the review."""
    text = formatting.format_conclusion(reviewed.summary, kind, reviewed.conclusions[kind])
    undecided_count = sum(lesion.needs_decision for lesion in reviewed.lesions[kind])
    if reviewed.is_reviewed and undecided_count:
        text += f"; {undecided_count} not reviewed"
    return text


def format_machine_result(reviewed: ReviewedStudy, kind: FindingKind) -> str:
    """Returns the models' result for `kind`. It is no all-clear if the clinician found a lesion."""
    summary = reviewed.summary
    text = formatting.format_conclusion(summary, kind, decide_presence(summary, kind))
    if reviewed.conclusions[kind].presence != summary_pb2.PRESENCE_ABSENT:
        text = text.replace(formatting.NONE_FOUND, "no detection")
    return text


def format_both_results(reviewed: ReviewedStudy, kind: FindingKind) -> str:
    """Returns the result for `kind` as a sentence, and the models' own if there is a review."""
    text = format_review_result(reviewed, kind)
    if not reviewed.is_reviewed:
        return f"{KIND_HEADINGS[kind]}: {text}."
    machine_text = format_machine_result(reviewed, kind)
    return f"{KIND_HEADINGS[kind]} after review: {text}. By the models: {machine_text}."


def format_decision(lesion: Lesion) -> str:
    """Returns the clinician's decision, such as "confirmed: 8 mm, sigmoid, tubular adenoma"."""
    if lesion.is_rejected:
        return "rejected"
    decision = "added" if lesion.is_missed else "confirmed" if lesion.decision else "not reviewed"
    if lesion.details == RemovedPolyp():
        return decision
    unanswered_parts = describe_polyp(RemovedPolyp()).split(", ")[:2]  # the size and the site
    parts = describe_polyp(lesion.details).split(", ")
    return f"{decision}: {', '.join(part for part in parts if part not in unanswered_parts)}"


def list_sighting_texts(study: Study, lesion: Lesion) -> list[str]:
    """Returns where and when each of the lesion's sightings was seen, and its prediction."""
    if lesion.is_missed:
        time_text = "" if lesion.time_ms is None else formatting.format_time(lesion.time_ms)
        return [f"not detected at {time_text}" if time_text else "not detected"]
    texts = []
    for sighting in lesion.sightings:
        best, parts = study.best_frames[lesion.kind, sighting.id], []
        if lesion.kind == "polyp":
            parts.append(formatting.format_pathology(sighting.pathology))
        if best.has_timestamp:
            parts.append(formatting.format_time_span(sighting))
        elif best.frame_index is not None:
            parts.append(f"page {best.frame_index + 1}")
        if len(study.input_files) > 1:
            parts.append(f"in {format_file_name(best.input_file.name)}")
        prefix = "" if sighting.id == lesion.number else f"detection {sighting.id}, merged: "
        texts.append(prefix + ("; ".join(parts) or "detected"))
    return texts


def format_lesion(reviewed: ReviewedStudy, lesion: Lesion) -> str:
    """Returns the clinician's decision on a lesion and the models' sightings, as sentences."""
    sentences = [lesion.label]
    if lesion.presence == summary_pb2.PRESENCE_POSSIBLE:
        sentences[0] += ", a brief detection"
    if reviewed.is_reviewed:
        sentences.append(f"Clinician: {format_decision(lesion)}")
    if lesion.note:
        sentences.append(f"Note: {lesion.note.rstrip('.')}")
    sentences += [f"Models: {text}" for text in list_sighting_texts(reviewed.study, lesion)]
    return ". ".join(sentences) + "."


def format_interval(advice: IntervalAdvice) -> str:
    """Returns the advice, the rule that decided it, and its caveats."""
    rule_text = f" ({advice.response.rule})" if advice.response else ""
    return " ".join([f"{advice.text}{rule_text}.", *advice.caveats])


def format_history(review: Review) -> str:
    """Returns the answered questions of the history."""
    return "; ".join(
        f"{HISTORY_LABELS[field.name]}: {'yes' if answer else 'no'}"
        for field, answer in review.history.ListFields()
    )


def list_examination_times(times: ExaminationTimes) -> list[tuple[str, str]]:
    """Returns the label and the text of each known time."""
    caecum_row = "Caecum reached", times.caecum_ms
    if times.caecum_ms is None:
        caecum_row = "Caecum suggested by the model, not confirmed", times.suggested_caecum_ms
    rows = ("Start", times.start_ms), caecum_row, ("End", times.end_ms)
    return [
        (label, formatting.format_time(time_ms))
        for label, time_ms in (*rows, ("Withdrawal time", times.withdrawal_ms))
        if time_ms is not None
    ]


def format_verification(reviewed: ReviewedStudy) -> str:
    """Returns the sentence that says who has checked the results."""
    if not reviewed.is_reviewed:
        return "Machine output that no clinician has verified."
    extent = "partly reviewed" if reviewed.undecided_lesions else "reviewed"
    reviewer = reviewed.review.reviewer.strip() or "a clinician"
    return f"Machine output, {extent} by {reviewer}. It is not signed."


def generate_review_sentences(reviewed: ReviewedStudy) -> Iterator[str]:
    """Yields the review's reference, surveillance advice, history and examination times."""
    review = reviewed.review
    for label, text in (("Reference", review.reference), ("Date", review.date)):
        if text.strip():
            yield f"{label}: {text.strip()}."
    if reviewed.interval:
        guideline_text = f", by {GUIDELINE_NAMES[review.guideline]}" if review.guideline else ""
        yield f"Next colonoscopy{guideline_text}: {format_interval(reviewed.interval)}"
    if history_text := format_history(review):
        yield f"History: {history_text}."
    if reviewed.times and reviewed.times.caecum_ms is not None:
        yield " ".join(
            f"{label}: {text}." for label, text in list_examination_times(reviewed.times)
        )


def list_review_lines(reviewed: ReviewedStudy) -> list[str]:
    """Returns the results after the review, as lines for a terminal."""
    lines = [format_verification(reviewed)]
    for kind, lesions in reviewed.lesions.items():
        lines.append(format_both_results(reviewed, kind))
        lines += [f"  {format_lesion(reviewed, lesion)}" for lesion in lesions]
    return [*lines, *generate_review_sentences(reviewed)]


def format_file_name(name: str) -> str:
    """Returns a path's last component as valid Unicode. A directory may name another patient."""
    return PurePath(name).name.encode(errors="backslashreplace").decode()
