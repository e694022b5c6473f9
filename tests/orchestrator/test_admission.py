"""Admission control, through a real gRPC server. No test depends on how fast it runs."""

import asyncio

import pytest
from grpc import StatusCode

from endoserve.orchestrator import admission
from endoserve.v1 import frame_analysis_pb2 as api
from tests.support.fakes import make_blob_map
from tests.support.in_process import serve_in_process, wait_until
from tests.support.samples import build_request

METHOD = "/endoserve.v1.FrameAnalysis/AnalyzeFrame"
POLYP_OUTPUTS = {"localizer": make_blob_map((0.5, 0.5))}
RAW_FRAME = {"width": 1920, "height": 1080, "format": "PIXEL_FORMAT_RGBA"}
RAW_REQUEST = api.AnalyzeFrameRequest(frame={"raw": RAW_FRAME | {"pixels": bytes(1920 * 1080 * 4)}})


@pytest.fixture(autouse=True)
def disable_receive_timeouts(monkeypatch):
    monkeypatch.setattr(admission, "RECEIVE_TIMEOUT_S", 3600)
    monkeypatch.setattr(admission, "STALLED_AFTER_S", 3600)


def is_idle(server):
    controller = server.admission
    return not (
        controller.frame_count or controller.memory.reserved_bytes or controller.stream_count
    )


@pytest.mark.parametrize(
    ("limit", "request_message"),
    [({"max_calls": 2}, build_request()), ({"max_queue_mb": 20}, RAW_REQUEST)],
    ids=["frames", "bytes"],
)
async def test_excess_calls_are_rejected_and_admitted_calls_succeed(limit, request_message):
    async with serve_in_process(POLYP_OUTPUTS, **limit) as server:
        server.backend.running.clear()
        admitted = [server.stub.AnalyzeFrame(request_message) for _ in range(2)]
        await wait_until(lambda: server.admission.frame_count == 2)
        excess = [server.stub.AnalyzeFrame(request_message) for _ in range(10)]
        assert {await call.code() for call in excess} == {StatusCode.RESOURCE_EXHAUSTED}
        server.backend.running.set()
        for call in admitted:
            assert (await call).findings.polyps
        await wait_until(lambda: is_idle(server))


async def test_stalled_cancelled_and_disconnected_clients_leak_nothing(caplog):
    async with serve_in_process(POLYP_OUTPUTS) as server:
        await server.stub.AnalyzeFrame(build_request())
        stalled = [server.channel.stream_unary(METHOD)() for _ in range(40)]
        streams = [server.stub.AnalyzeStream() for _ in range(3)]
        for stream in streams:
            await stream.write(api.AnalyzeStreamRequest(frame=build_request().frame))
            assert (await stream.read()).findings.polyps
        assert (await server.stub.AnalyzeFrame(build_request())).findings.polyps

        server.backend.running.clear()
        running = [server.stub.AnalyzeFrame(build_request()) for _ in range(10)]
        await wait_until(lambda: server.admission.frame_count == 10)
        for call in running + stalled[:20]:
            call.cancel()
        await server.channel.close()
        await wait_until(lambda: is_idle(server))
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_stalled_senders_are_timed_out_when_their_bytes_are_needed(monkeypatch):
    async with serve_in_process(max_queue_mb=20) as server:
        await server.stub.AnalyzeFrame(RAW_REQUEST)
        stalled = [server.channel.stream_unary(METHOD)() for _ in range(2)]
        await wait_until(lambda: server.admission.memory.reserved_bytes > 16e6)
        monkeypatch.setattr(admission, "STALLED_AFTER_S", 0)
        await server.stub.AnalyzeFrame(RAW_REQUEST).code()
        codes = await asyncio.gather(*(call.code() for call in stalled))
        assert set(codes) == {StatusCode.DEADLINE_EXCEEDED}
        assert await server.stub.AnalyzeFrame(RAW_REQUEST).code() == StatusCode.OK
