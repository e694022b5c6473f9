"""ASGE's two PIVI tests of optical diagnosis, for polyps of up to 5 mm."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

from endoserve.clinical.guidelines import ADENOMA_HISTOLOGIES, HISTORY_RULES, IntervalMonths
from endoserve.clinical.polyp_table import PolypRow, validate_single_procedure
from endoserve.clinical.surveillance import (
    MAX_OPTICAL_SIZE_MM,
    RECTOSIGMOID_SITES,
    recommend_interval,
)
from endoserve.errors import BadInputError
from endoserve.serialization.validation import prefix_input_errors
from endoserve.v1 import surveillance_pb2 as pb
from endoserve.v1.findings_pb2 import PATHOLOGY_LABEL_ADENOMA, PATHOLOGY_LABEL_NON_ADENOMA

PIVI_THRESHOLD = 0.9
REQUIRED_COLUMNS = "procedure", "histology", "optical_call"
_Z_95 = NormalDist().inv_cdf(0.975)

type _IntervalChange = Literal["same", "shortened", "lengthened", "no_interval"]


@dataclass(frozen=True)
class Proportion:
    """A proportion with its 95% Wilson interval. The field names are JSON keys.

    `value`, `low` and `high` are None if `total` is 0.
    """

    count: int
    total: int
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def from_counts(cls, count: int, total: int) -> Self:
        """Compute the proportion `count / total` and its interval."""
        if not total:
            return cls(0, 0, None, None, None)
        denominator = total + _Z_95**2
        center = (count + _Z_95**2 / 2) / denominator
        radius = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4) / denominator
        return cls(count, total, count / total, max(0, center - radius), min(1, center + radius))

    def format_result(self) -> str:
        """Describe whether the proportion meets `PIVI_THRESHOLD`."""
        if self.value is None or self.low is None:
            return "no data"
        if self.value < PIVI_THRESHOLD:
            return "not met"
        return "met" if self.low >= PIVI_THRESHOLD else "met, but its interval reaches under 90%"


@dataclass(frozen=True)
class PiviResult:
    """The statistics of both tests. The field names are JSON keys."""

    npv: Proportion
    ppv: Proportion
    sensitivity: Proportion
    specificity: Proportion
    accuracy: Proportion
    agreement: Proportion
    shortened: int
    lengthened: int
    without_interval: int  # procedures for which histology itself gives no interval
    polyps: int
    procedures: int
    low_confidence: int  # optical calls that were replaced by histology
    not_retrieved: int  # polyps that were left out, because they have no histology


def evaluate_pivi(rows: list[PolypRow], guideline: pb.Guideline.ValueType) -> PiviResult:
    """Compare optical diagnoses with histology, by rectosigmoid polyp and by procedure."""
    rows_by_procedure = defaultdict(list)
    for row in rows:
        if not row.procedure or not row.polyp.histology:
            missing = "histology" if row.procedure else "procedure"
            raise BadInputError(f"{row.source}: the polyp has no {missing}")
        rows_by_procedure[row.procedure].append(row)
    for procedure_rows in rows_by_procedure.values():
        validate_single_procedure(procedure_rows)
    retrieved = [row.polyp for row in rows if row.polyp.histology != pb.HISTOLOGY_NOT_RETRIEVED]
    confusion = Counter(
        (
            polyp.optical_call == PATHOLOGY_LABEL_ADENOMA,
            polyp.histology in (*ADENOMA_HISTOLOGIES, pb.HISTOLOGY_CANCER),
        )
        for polyp in retrieved
        if _has_optical_diagnosis(polyp) and polyp.site in RECTOSIGMOID_SITES
    )
    tp, fp = confusion[True, True], confusion[True, False]
    fn, tn = confusion[False, True], confusion[False, False]
    # A procedure without an optical diagnosis would agree trivially.
    changes = Counter(
        _compare_intervals(procedure_rows, guideline)
        for procedure_rows in rows_by_procedure.values()
        if any(_has_optical_diagnosis(row.polyp) for row in procedure_rows)
    )
    return PiviResult(
        npv=Proportion.from_counts(tn, tn + fn),
        ppv=Proportion.from_counts(tp, tp + fp),
        sensitivity=Proportion.from_counts(tp, tp + fn),
        specificity=Proportion.from_counts(tn, tn + fp),
        accuracy=Proportion.from_counts(tp + tn, confusion.total()),
        agreement=Proportion.from_counts(changes["same"], changes.total() - changes["no_interval"]),
        shortened=changes["shortened"],
        lengthened=changes["lengthened"],
        without_interval=changes["no_interval"],
        polyps=len(rows),
        procedures=len(rows_by_procedure),
        low_confidence=sum(row.is_low_confidence for row in rows),
        not_retrieved=len(rows) - len(retrieved),
    )


def _has_optical_diagnosis(polyp: pb.RemovedPolyp) -> bool:
    """Return False for an uncertain call or a larger polyp, which PIVI sends to histology."""
    is_decided = polyp.optical_call in (PATHOLOGY_LABEL_ADENOMA, PATHOLOGY_LABEL_NON_ADENOMA)
    return is_decided and polyp.size_mm <= MAX_OPTICAL_SIZE_MM


def _compare_intervals(rows: list[PolypRow], guideline: pb.Guideline.ValueType) -> _IntervalChange:
    """Return how optical diagnosis changes the interval that histology gives one procedure."""
    if any(row.polyp.histology == pb.HISTOLOGY_NOT_RETRIEVED for row in rows):
        return "no_interval"
    histology_months = _compute_interval(rows, guideline, use_optical=False)
    optical_months = _compute_interval(rows, guideline, use_optical=True)
    if histology_months is None:
        # An interval after discarding a cancer is the most dangerous disagreement.
        return "no_interval" if optical_months is None else "lengthened"
    if optical_months == histology_months:
        return "same"
    return "lengthened" if optical_months and optical_months > histology_months else "shortened"


def _compute_interval(
    rows: list[PolypRow], guideline: pb.Guideline.ValueType, *, use_optical: bool
) -> IntervalMonths | None:
    # A procedure is a complete screening at average risk, unless one of its rows says otherwise.
    history = {
        rule.question: rule.answer
        if any(row.history.get(rule.question) == rule.answer for row in rows)
        else not rule.answer
        for rule in HISTORY_RULES
    }
    request = pb.RecommendIntervalRequest(
        guideline=guideline, history=pb.History(**history), polyps=[row.polyp for row in rows]
    )
    for polyp in request.polyps:
        if use_optical and _has_optical_diagnosis(polyp):
            polyp.ClearField("histology")
            polyp.ClearField("dysplasia")
            polyp.confirmed = True
    with prefix_input_errors(f"procedure {rows[0].procedure}"):
        response = recommend_interval(request)
        if response.advice == pb.ADVICE_AWAIT_HISTOLOGY:
            raise BadInputError(response.rule)
    return (response.min_months, response.max_months) if response.HasField("min_months") else None
