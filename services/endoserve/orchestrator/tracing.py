"""OpenTelemetry spans for calls, frames and models. No attribute holds a request's content."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from endoserve.serialization.protobuf import format_enum_value
from endoserve.v1 import findings_pb2 as pb

_tracer = trace.get_tracer("endoserve")  # a no-op until `export_traces` is entered
_propagator = TraceContextTextMapPropagator()


@contextmanager
def export_traces(endpoint: str) -> Iterator[None]:
    """Send spans to the OTLP/gRPC collector at `endpoint`, in batches, and flush them on exit."""
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    defaults = {"service.name": "endoserve", "service.version": version("endoserve")}
    resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


@contextmanager
def trace_call(method: str, headers: Mapping[str, str], request_id: str) -> Iterator[trace.Span]:
    """Open a call's span, as a child of the caller's `traceparent` header if there is one."""
    span = _tracer.start_span(
        method,
        _propagator.extract(headers),
        trace.SpanKind.SERVER,
        {"rpc.method": method, "endoserve.request_id": request_id},
    )
    with _use_span(span):
        yield span


def record_call_status(span: trace.Span, code_name: str) -> None:
    """Set the gRPC status of a call's span."""
    span.set_attribute("rpc.response.status_code", code_name)
    if code_name != "OK":
        span.set_status(trace.StatusCode.ERROR, code_name)


@contextmanager
def trace_stream_frame() -> Iterator[None]:
    """Open a new trace that links to the stream's span. One trace cannot hold an hour of frames."""
    link = trace.Link(trace.get_current_span().get_span_context())
    with _use_span(_tracer.start_span("stream frame", Context(), links=[link])):
        yield


def record_stage_span(name: str, duration_s: float) -> None:
    """Record a step of the current frame that has just ended."""
    if trace.get_current_span().is_recording():
        _start_past_span(name, duration_s).end()


def record_model_span(run: pb.ModelRun) -> None:
    """Record a model run of the current frame that has just ended."""
    if not trace.get_current_span().is_recording():
        return
    span = _start_past_span(f"model {run.role}", run.latency_ms / 1000)
    span.set_attributes(
        {
            "endoserve.model.name": run.name,
            "endoserve.model.version": run.version,
            "endoserve.model.status": format_enum_value(pb.AnalysisStatus, run.status),
        }
    )
    if run.status == pb.ANALYSIS_STATUS_FAILED:
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _start_past_span(name: str, duration_s: float) -> trace.Span:
    return _tracer.start_span(name, start_time=time.time_ns() - int(duration_s * 1e9))


@contextmanager
def _use_span(span: trace.Span) -> Iterator[None]:
    # An exception's message may quote the request, so it is not recorded.
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        yield
