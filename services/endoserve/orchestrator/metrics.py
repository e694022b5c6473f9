"""Prometheus metrics. Every label value comes from the code or a card, never from a caller."""

from collections.abc import Callable
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from endoserve.models.card import ModelCard
from endoserve.orchestrator.model_metrics import ModelOutputMetrics
from endoserve.orchestrator.scheduler import RejectionReason
from endoserve.serialization.protobuf import format_enum_value
from endoserve.streams.result import FrameResult
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api

_BUCKETS_MS = (1, 2, 4, 7, 10, 13, 16, 20, 25, 33, 50, 75, 100, 200, 400, 1000, 2500, 10000)
_INITIAL_STATUS_CODES = (
    "OK",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
    "DEADLINE_EXCEEDED",
    "CANCELLED",
    "INTERNAL",
)


class ServiceMetrics:
    """The service's counters and histograms, in a registry of their own."""

    def __init__(self, cards: list[ModelCard], budget_ms: float) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._budget_s = budget_ms / 1000
        buckets_s = sorted({bound_ms / 1000 for bound_ms in (*_BUCKETS_MS, budget_ms)})

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"endoserve_{name}", description, labels, registry=registry)

        def create_histogram(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(
                f"endoserve_{name}", description, labels, registry=registry, buckets=buckets_s
            )

        self._calls = create_counter("calls", "Finished calls, by gRPC status.", "method", "code")
        self._frames = create_counter("frames", "Frames analyzed, by quality.", "quality")
        self._frames_within_budget = create_counter(
            "frames_within_budget", "Frames analyzed within --budget-ms."
        )
        self._dropped_frames = create_counter(
            "frames_dropped", "Live frames dropped in favor of a newer frame."
        )
        self._undecodable_frames = create_counter(
            "frames_undecodable", "Frames of streams that could not be decoded."
        )
        self._rejections = create_counter(
            "rejections", "Calls rejected as RESOURCE_EXHAUSTED, by the limit reached.", "reason"
        )
        self._model_outputs = ModelOutputMetrics(cards, registry)
        self._model_failures = create_counter(
            "model_failures", "Model runs without a valid output.", "model", "role"
        )
        self._frame_latency = create_histogram(
            "frame_seconds", "Latency from a frame's arrival to its findings."
        )
        self._stage_latency = create_histogram(
            "stage_seconds", "Latency of each stage before the models.", "stage"
        )
        self._model_latency = create_histogram(
            "model_seconds", "Latency of a model run, including queueing.", "model", "role"
        )
        model_info = Gauge(
            "endoserve_model_info",
            "Loaded models.",
            ["model", "role", "version"],
            registry=registry,
        )

        # rate() misses a series' first increment unless the series starts at zero.
        for code in _INITIAL_STATUS_CODES:
            self._calls.labels("AnalyzeFrame", code)
        self._frames.labels("ok")
        for reason in get_args(RejectionReason.__value__):
            self._rejections.labels(reason)
        for card in cards:
            model_info.labels(card.name, card.role, card.version).set(1)
            self._model_failures.labels(card.name, card.role)
            self._model_latency.labels(card.name, card.role)

    def register_gauge(self, name: str, description: str, get_value: Callable[[], float]) -> None:
        """Add the gauge `endoserve_{name}`, which calls `get_value` at each scrape."""
        Gauge(f"endoserve_{name}", description, registry=self.registry).set_function(get_value)

    def record_call(self, method: str, code: str) -> None:
        """Count a finished call."""
        self._calls.labels(method, code).inc()

    def record_rejection(self, reason: RejectionReason) -> None:
        """Count a call that admission control rejected."""
        self._rejections.labels(reason).inc()

    def record_frame(self, findings: pb.Findings, latency_s: float) -> None:
        """Count an analyzed frame, and record its latency."""
        self._frames.labels(format_enum_value(pb.Quality, findings.quality)).inc()
        self._model_outputs.record_findings(findings)
        self._frame_latency.observe(latency_s)
        self._frames_within_budget.inc(latency_s <= self._budget_s)

    def record_stream_result(self, result: FrameResult[Any]) -> None:
        """Count a stream's frame as analyzed, dropped or undecodable."""
        if result.outcome == api.FRAME_OUTCOME_PROCESSED:
            self.record_frame(result.findings, result.latency_s)
        self._dropped_frames.inc(result.outcome == api.FRAME_OUTCOME_DROPPED)
        self._undecodable_frames.inc(result.outcome == api.FRAME_OUTCOME_BAD_FRAME)

    def record_stage(self, name: str, seconds: float) -> None:
        """Record the latency of a pipeline stage."""
        self._stage_latency.labels(name).observe(seconds)

    def record_model_run(self, run: pb.ModelRun) -> None:
        """Record a model run's failure or latency. A cancelled run has neither."""
        if run.status == pb.ANALYSIS_STATUS_FAILED:
            self._model_failures.labels(run.name, run.role).inc()
        elif run.status != pb.ANALYSIS_STATUS_SKIPPED:
            self._model_latency.labels(run.name, run.role).observe(run.latency_ms / 1000)
