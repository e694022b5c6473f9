"""Request ids, log formats, traces and the metrics of silent failures."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from endoserve.errors import ModelError
from endoserve.server.logs import create_log_formatter
from endoserve.settings import ServerSettings
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve_tools.processes import run_service
from tests.support.calls import analyze_frame, get_rpc_error, open_channel, send_http_request
from tests.support.fakes import make_blob_map
from tests.support.in_process import CARDS, serve_in_process
from tests.support.samples import build_request

TRACE_ID, PARENT_SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class TraceCollector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        for resource in request.resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture(scope="module")
def traced_run():
    """Return the spans and the log lines of a service that served some calls, then stopped."""
    collector, collector_server = TraceCollector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, collector_server)
    endpoint = f"http://127.0.0.1:{collector_server.add_insecure_port('127.0.0.1:0')}"
    collector_server.start()
    request = build_request()
    request.frame.id = "SAMPLE-7731"
    metadata = [("traceparent", f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01"), ("x-request-id", "call-1")]
    with run_service("--otlp-endpoint", endpoint, "--log-format", "json") as server:
        analyze_frame(server, request, metadata=metadata)
        get_rpc_error(server, build_request(b"SAMPLE"))
        with open_channel(server) as channel:
            requests = [api.AnalyzeStreamRequest(frame=request.frame, source_id="SAMPLE")] * 2
            list(FrameAnalysisStub(channel).AnalyzeStream(iter(requests)))
        _, body = send_http_request(
            server, "/api/v1/examination", b"x", {"X-Request-Id": "upload-1"}
        )
        assert "(request upload-1)" in body
        server.process.terminate()
        assert server.process.wait(120) == 0
        yield collector.spans, server.log.splitlines()
    collector_server.stop(None)


def test_trace_continues_from_caller_through_each_model(traced_run):
    spans = [span for span in traced_run[0] if span.trace_id.hex() == TRACE_ID]
    (call,) = [span for span in spans if span.parent_span_id.hex() == PARENT_SPAN_ID]
    children = {span.name for span in spans if span.parent_span_id == call.span_id}
    assert call.name == "AnalyzeFrame" and "call-1" in str(call.attributes)
    assert children >= {"receive", "schedule", *(f"model {card.role}" for card in CARDS)}


def test_each_stream_frame_has_trace_linked_to_its_stream(traced_run):
    spans, _ = traced_run
    (stream,) = [span for span in spans if span.name == "AnalyzeStream"]
    frames = [span for span in spans if span.name == "stream frame"]
    assert [frame.links[0].span_id for frame in frames] == [stream.span_id] * 2
    for frame in frames:
        assert "model localizer" in {span.name for span in spans if span.trace_id == frame.trace_id}


def test_spans_hold_status_and_no_request_content(traced_run):
    spans, _ = traced_run
    assert "INVALID_ARGUMENT" in {span.status.message for span in spans}
    assert "SAMPLE" not in str(spans) and not any(span.events for span in spans)


def test_every_log_line_is_json_with_level_or_audit_fields(traced_run):
    records = [json.loads(line) for line in traced_run[1]]
    assert ("INFO", "ready") in {(record.get("level"), record.get("message")) for record in records}
    assert next(record for record in records if "outcome" in record)["request_id"] == "call-1"


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_request_id_is_in_log_error_and_trailer(caplog, log_format):
    caplog.handler.setFormatter(create_log_formatter(ServerSettings(log_format=log_format)))
    async with serve_in_process({"bleeding": ModelError("model is down")}) as server:
        metadata = [("x-request-id", "call-2")]
        await server.stub.AnalyzeFrame(build_request(allow_partial=True), metadata=metadata)
        call = server.stub.AnalyzeFrame(build_request(), metadata=metadata)
        assert await call.details() == "model is down (request call-2)"
        assert (await call.trailing_metadata())["x-request-id"] == "call-2"
    logging.getLogger("endoserve").warning("outside any call")
    inside_call, *_, outside_call = caplog.text.splitlines()
    assert "WARNING" in inside_call and "call-2" in inside_call and "call-2" not in outside_call


@pytest.mark.parametrize("request_id", ["", 'a" level=ERROR', "x" * 65])
async def test_unsafe_request_id_is_replaced(request_id):
    async with serve_in_process() as server:
        call = server.stub.AnalyzeFrame(build_request(), metadata=[("x-request-id", request_id)])
        assert re.fullmatch("[0-9a-f]{16}", (await call.trailing_metadata())["x-request-id"])


async def test_findings_and_scores_are_counted_by_model():
    outputs = {"localizer": make_blob_map((0.5, 0.5)), "pathology": 0.99}
    async with serve_in_process(outputs) as server:

        def read_by_role(name, **labels):
            return {
                card.role: server.get_metric(name, model=card.name, role=card.role, **labels)
                for card in CARDS
            }

        assert set(read_by_role("model_findings_total").values()) == {0}
        await server.stub.AnalyzeFrame(build_request())
        server.backend.outputs["localizer"] = 0.0
        frames = [build_request().frame, {"encoded": b"corrupt"}]
        requests = [api.AnalyzeStreamRequest(frame=frame) for frame in frames]
        assert len([_ async for _ in server.stub.AnalyzeStream(iter(requests))]) == 3

        counts = read_by_role("model_findings_total")
        assert (counts["localizer"], counts["pathology"], counts["bleeding"]) == (1, 1, 0)
        assert read_by_role("model_runs_total", status="analysed")["localizer"] == 2
        assert read_by_role("model_score_sum")["pathology"] == pytest.approx(0.99)
        assert read_by_role("model_score_bucket", le="0.1")["bleeding"] == 2
        assert server.get_metric("frames_undecodable_total") == 1
