"""Applies a clinician's review to a study. Every report is built from the result."""

import datetime
import hashlib
import json
import math
from dataclasses import dataclass

from google.protobuf.message import Message

from endoserve.clinical.surveillance import MAX_SIZE_MM
from endoserve.errors import BadInputError
from endoserve.streams.presence import FindingKind, decide_presence, get_sightings
from endoserve.studies.examination_times import ExaminationTimes, compute_examination_times
from endoserve.studies.lesions import Lesion, build_lesions, build_missed_lesions
from endoserve.studies.study import Study
from endoserve.studies.surveillance_advice import IntervalAdvice, advise_interval
from endoserve.v1.review_pb2 import Review
from endoserve.v1.summary_pb2 import Conclusion, Summary

FINDING_KINDS: tuple[FindingKind, ...] = "polyp", "bleeding"
TIME_TOLERANCE_MS = 1000  # a player's clock runs to the end of the last frame


@dataclass(frozen=True)
class ReviewedStudy:
    """A study's `summary` as the models gave it, and its results after the review."""

    study: Study
    summary: Summary
    review: Review
    lesions: dict[FindingKind, list[Lesion]]
    conclusions: dict[FindingKind, Conclusion]
    interval: IntervalAdvice | None  # None if the review has neither a guideline nor a history
    times: ExaminationTimes | None

    @property
    def is_reviewed(self) -> bool:
        """Whether the clinician has decided on a lesion, added one, or given a name or history."""
        review = self.review
        entries = *review.polyps, *review.bleeding_episodes
        has_decision = any(entry.decision for entry in entries) or bool(review.missed_polyps)
        return has_decision or bool(review.reviewer.strip() or review.history.ListFields())

    @property
    def undecided_lesions(self) -> list[Lesion]:
        """The lesions that the clinician has yet to confirm or reject."""
        return [item for items in self.lesions.values() for item in items if item.needs_decision]


def apply_review(study: Study, review: Review | None = None) -> ReviewedStudy:
    """Returns the study's results after `review`, which may be partial or None.

    Raises BadInputError if the review contradicts itself or the study.
    """
    review = review or Review()
    summary = study.build_summary()
    _validate_review(study, review)
    polyps = build_lesions("polyp", summary.polyps, review.polyps)
    polyps += build_missed_lesions(summary.polyps, review.missed_polyps)
    for polyp in polyps:
        _validate_polyp(study, polyp)
    lesions: dict[FindingKind, list[Lesion]] = {
        "polyp": polyps,
        "bleeding": build_lesions("bleeding", summary.bleeding_episodes, review.bleeding_episodes),
    }
    conclusions = {kind: _decide_conclusion(summary, kind, lesions[kind]) for kind in lesions}
    interval = times = None
    if review.guideline or review.history.ListFields():
        interval = advise_interval(summary, polyps, review)
    if study.has_timestamps:
        caecum_ms = review.caecum_ms if review.HasField("caecum_ms") else None
        times = compute_examination_times(study.timeline, caecum_ms)
    return ReviewedStudy(study, summary, review, lesions, conclusions, interval, times)


def compute_findings_id(study: Study) -> str:
    """Returns a digest of the study's content and sightings, but not of its file names."""
    summary = study.build_summary()
    identity = [
        sorted({str(item.get("StudyInstanceUID")) for item in study.dicom_datasets.values()}),
        study.compute_content_digest(),
        summary.modality,
        summary.frames,
        [
            (kind, item.id, round(item.first_ms), item.frames, round(item.score, 3))
            for kind in FINDING_KINDS
            for item in get_sightings(summary, kind)
        ],
    ]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


def parse_review_date(review: Review) -> datetime.date | None:
    """Returns the review's date, if it has one. Raises BadInputError unless it is ISO 8601."""
    text = review.date.strip()
    try:
        return datetime.date.fromisoformat(text) if text else None
    except ValueError:
        raise BadInputError(f"the date must be written as YYYY-MM-DD; got {text!r:.40}") from None


def _decide_conclusion(summary: Summary, kind: FindingKind, lesions: list[Lesion]) -> Conclusion:
    """Applies `decide_presence` to a summary that has one sighting for each lesion."""
    reviewed = Summary(
        polyp_coverage=summary.polyp_coverage, bleeding_coverage=summary.bleeding_coverage
    )
    sightings = reviewed.polyps if kind == "polyp" else reviewed.bleeding_episodes
    for lesion in lesions:
        if not lesion.is_rejected:
            sightings.add(id=lesion.number, presence=lesion.presence)
    return decide_presence(reviewed, kind)


def _validate_review(study: Study, review: Review) -> None:
    if review.findings_id and review.findings_id.strip() != compute_findings_id(study):
        raise BadInputError(
            "the review was made for other findings: another examination, modality or model"
        )
    _validate_enums(review)
    parse_review_date(review)
    if any(entry.details.ListFields() for entry in review.bleeding_episodes):
        raise BadInputError("a bleeding episode has no size, site or histology; use its note")
    if review.HasField("caecum_ms"):
        _validate_time(study, review.caecum_ms, "the caecum mark")


def _validate_enums(message: Message) -> None:
    """Rejects an undefined enum number, which proto3 parsers accept."""
    for field, value in message.ListFields():
        if field.enum_type and value not in field.enum_type.values_by_number:
            raise BadInputError(f"{field.name} has the undefined value {value}")
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                _validate_enums(child)


def _validate_polyp(study: Study, polyp: Lesion) -> None:
    if not 0 <= (size_mm := polyp.details.size_mm) <= MAX_SIZE_MM:
        raise BadInputError(
            f"the size of polyp {polyp.number} must be 0 to {MAX_SIZE_MM} mm; got {size_mm:g}"
        )
    if polyp.time_ms is not None:
        _validate_time(study, polyp.time_ms, f"the time of polyp {polyp.number}")


def _validate_time(study: Study, time_ms: float, description: str) -> None:
    if not study.has_timestamps:
        raise BadInputError(f"{description} needs a recording, and this examination has none")
    end_ms = study.timeline.times_ms[-1]
    if not (math.isfinite(time_ms) and 0 <= time_ms <= end_ms + TIME_TOLERANCE_MS):
        raise BadInputError(
            f"{description} must be within the recording, 0 to {end_ms / 1000:.1f} s; "
            f"got {time_ms / 1000:.1f} s"
        )
