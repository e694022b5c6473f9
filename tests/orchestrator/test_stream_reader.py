"""Streams' requests stay inside --max-queue-mb."""

import asyncio

import pytest

from endoserve.orchestrator import admission, stream_reader
from endoserve.settings import MEGABYTE
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_pb2
from tests.support.in_process import serve_in_process, wait_until

FRAME_BYTES = 4 * MEGABYTE
RAW = {"width": 1024, "height": 1024, "format": "PIXEL_FORMAT_RGBA", "pixels": bytes(FRAME_BYTES)}
FRAME = frame_pb2.Frame(raw=RAW)
MODES = [api.STREAM_MODE_LIVE, api.STREAM_MODE_RECORDED]


@pytest.fixture(autouse=True)
def keep_reservations_of_idle_streams(monkeypatch):
    monkeypatch.setattr(admission, "STREAM_IDLE_AFTER_S", 3600)


@pytest.mark.parametrize("mode", MODES, ids=["live", "recorded"])
async def test_undecoded_frames_of_eight_streams_fit_budget(monkeypatch, mode):
    received_counts, decoders = [], []
    create_decoder = stream_reader._MessageDecoder

    def record_decoder(*args):
        decoders.append(create_decoder(*args))
        received_counts.append(sum(bool(decoder.reservation.size_bytes) for decoder in decoders))
        return decoders[-1]

    async def run_stream():
        requests = [api.AnalyzeStreamRequest(mode=mode, frame=FRAME)] * 4
        return [response async for response in server.stub.AnalyzeStream(iter(requests))]

    monkeypatch.setattr(stream_reader, "_MessageDecoder", record_decoder)
    async with serve_in_process(max_queue_mb=13) as server:
        for *_, last in await asyncio.gather(*(run_stream() for _ in range(8))):
            assert last.summary.frames == 4 and last.summary.complete
        await wait_until(lambda: server.admission.memory.reserved_bytes == 0)
    assert len(received_counts) == 32 and max(received_counts) <= 3


async def test_dropped_frames_are_released_while_results_are_pending():
    async with serve_in_process(max_queue_mb=13) as server:
        server.backend.running.clear()
        stream = server.stub.AnalyzeStream()
        for _ in range(12):  # would block at the fourth dropped frame
            await stream.write(api.AnalyzeStreamRequest(mode=api.STREAM_MODE_LIVE, frame=FRAME))
        await stream.done_writing()
        server.backend.running.set()
        *_, last = [response async for response in stream]
        assert last.summary.frames == 12 and last.summary.dropped_frames >= 7


async def test_idle_streams_lose_their_reservations(monkeypatch):
    monkeypatch.setattr(admission, "STREAM_IDLE_AFTER_S", 0.01)
    async with serve_in_process(max_queue_mb=5) as server:
        for stream in [server.stub.AnalyzeStream() for _ in range(4)]:
            await stream.write(api.AnalyzeStreamRequest(frame=FRAME))
            assert (await stream.read()).outcome == api.FRAME_OUTCOME_PROCESSED
        await wait_until(lambda: server.admission.memory.reserved_bytes == 0)


async def test_live_stream_takes_bytes_from_waiting_calls():
    request = api.AnalyzeFrameRequest(frame=FRAME)
    async with serve_in_process(max_queue_mb=17, pipeline_concurrency=1) as server:
        server.backend.running.clear()
        calls = [server.stub.AnalyzeFrame(request) for _ in range(4)]
        await wait_until(lambda: server.admission.frame_count == 4)
        stream = server.stub.AnalyzeStream()
        await stream.write(api.AnalyzeStreamRequest(mode=api.STREAM_MODE_LIVE, frame=FRAME))
        await wait_until(lambda: server.admission.scheduler.running_count == 2)
        server.backend.running.set()
        assert {(await call.code()).name for call in calls} == {"OK", "RESOURCE_EXHAUSTED"}
