"""Metrics of what each model reports, so that an alert can detect drift or silence."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from endoserve.models.card import POLYP_ROLES, ModelCard
from endoserve.serialization.protobuf import format_enum_value
from endoserve.v1 import findings_pb2 as pb

_SCORE_BUCKETS = [step / 10 for step in range(1, 11)]


class ModelOutputMetrics:
    """Counts each model's runs and findings, and records the distribution of its scores."""

    def __init__(self, cards: Iterable[ModelCard], registry: CollectorRegistry) -> None:
        labels = ["model", "role"]
        self._runs = Counter(
            "endoserve_model_runs",
            "Analyzed frames, by the status of this model's run.",
            [*labels, "status"],
            registry=registry,
        )
        self._findings = Counter(
            "endoserve_model_findings",
            "Frames in which this model reported a polyp, an adenoma or bleeding.",
            labels,
            registry=registry,
        )
        self._scores = Histogram(
            "endoserve_model_score",
            "Polyp scores, adenoma probabilities or bleeding scores.",
            labels,
            registry=registry,
            buckets=_SCORE_BUCKETS,
        )
        for card in cards:
            self._runs.labels(card.name, card.role, "analysed")
            self._findings.labels(card.name, card.role)
            self._scores.labels(card.name, card.role)

    def record_findings(self, findings: pb.Findings) -> None:
        """Record every model run of one frame."""
        for run in findings.models:
            status = format_enum_value(pb.AnalysisStatus, run.status)
            self._runs.labels(run.name, run.role, status).inc()
            scores, has_finding = _get_model_results(findings, run)
            if has_finding:
                self._findings.labels(run.name, run.role).inc()
            for score in scores:
                self._scores.labels(run.name, run.role).observe(score)


def _get_model_results(findings: pb.Findings, run: pb.ModelRun) -> tuple[list[float], bool]:
    """Return the scores that `run` produced, and whether it reported a finding."""
    if run.status == pb.ANALYSIS_STATUS_SKIPPED:  # a pathology may come from the polyp's track
        return [], False
    if run.role in POLYP_ROLES:
        scores = [polyp.score for polyp in findings.polyps if run.name in polyp.found_by]
        return scores, bool(scores)
    if run.role == "pathology":
        predictions = [polyp.pathology for polyp in findings.polyps if polyp.HasField("pathology")]
        labels = {prediction.label for prediction in predictions}
        scores = [prediction.adenoma_probability for prediction in predictions]
        return scores, pb.PATHOLOGY_LABEL_ADENOMA in labels
    if run.role == "bleeding" and findings.HasField("bleeding"):
        return [findings.bleeding.score], findings.bleeding.detected
    return [], False
