"""Passes the pipeline's latencies to both metrics and traces."""

from dataclasses import dataclass

from endoserve.analysis.pipeline import PipelineObserver
from endoserve.orchestrator import tracing
from endoserve.orchestrator.metrics import ServiceMetrics
from endoserve.v1.findings_pb2 import ModelRun


@dataclass(frozen=True)
class ServiceObserver(PipelineObserver):
    """Records each stage in a histogram, and each model run in a histogram and a span."""

    metrics: ServiceMetrics

    def record_stage(self, name: str, seconds: float) -> None:
        self.metrics.record_stage(name, seconds)

    def record_model_run(self, run: ModelRun) -> None:
        self.metrics.record_model_run(run)
        tracing.record_model_span(run)
