"""Builds the service and its interceptor from settings."""

from collections.abc import Callable

from endoserve.analysis.pipeline import Pipeline, PipelineObserver
from endoserve.models.card import ModelCard
from endoserve.orchestrator.admission import AdmissionController
from endoserve.orchestrator.audit import AuditLog
from endoserve.orchestrator.authentication import Authenticator
from endoserve.orchestrator.metrics import ServiceMetrics
from endoserve.orchestrator.observer import ServiceObserver
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.runtime.threads import count_usable_cores
from endoserve.server.interceptor import RequestInterceptor
from endoserve.settings import ServerSettings

MIN_REMOTE_CONCURRENCY = 8


def select_concurrency(settings: ServerSettings, *, is_embedded: bool) -> int:
    """Return --pipeline-concurrency, or by default just enough frames to keep the models busy."""
    core_count = count_usable_cores()
    default = core_count + 1 if is_embedded else max(MIN_REMOTE_CONCURRENCY, 2 * core_count)
    # Only a waiting frame can be evicted for a fair share, so the queue must outnumber the slots.
    return settings.pipeline_concurrency or min(default, max(3, settings.max_calls - 1))


def build_service(
    settings: ServerSettings,
    cards: list[ModelCard],
    create_pipeline: Callable[[PipelineObserver], Pipeline],
    concurrency: int,
) -> FrameAnalysisService:
    """Build the service, with its admission control and metrics. `cards` has one per role."""
    metrics = ServiceMetrics(cards, settings.budget_ms)
    admission = AdmissionController(settings, concurrency)
    service = FrameAnalysisService(create_pipeline(ServiceObserver(metrics)), admission, metrics)
    register_gauge = metrics.register_gauge
    register_gauge("ready", "1 while every model is available.", service.is_ready)
    register_gauge("queue_frames", "Frames queued or in analysis.", lambda: admission.frame_count)
    register_gauge(
        "queue_bytes", "Bytes of requests held.", lambda: admission.memory.reserved_bytes
    )
    register_gauge("streams", "Open streams.", lambda: admission.stream_count)
    return service


def build_interceptor(
    settings: ServerSettings,
    cards: list[ModelCard],
    authenticator: Authenticator,
    metrics: ServiceMetrics,
) -> RequestInterceptor:
    """Build the interceptor. The caller must close its audit log."""
    audit_log = AuditLog(cards)
    metrics.register_gauge(
        "audit_lines_lost", "Audit lines not written to stdout.", lambda: audit_log.lost_line_count
    )
    return RequestInterceptor(authenticator, metrics, audit_log, settings.write_timeout_s)
