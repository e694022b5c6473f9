import asyncio
from contextlib import aclosing

import grpc
import pytest

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.client.remote_analyzer import RemoteAnalyzer
from endoserve.errors import BadInputError, ModelError
from endoserve.frames.media import decode_still
from endoserve.frames.source import FrameSource
from endoserve.settings import ClientSettings
from endoserve.v1 import frame_analysis_pb2 as api
from tests.support.fakes import make_blob_map
from tests.support.in_process import serve_in_process
from tests.support.samples import encode_image

FRAME = decode_still(encode_image())
POLYP_OUTPUTS = {"localizer": make_blob_map((0.5, 0.5))}


async def test_large_frame_is_retried_after_overload(monkeypatch):
    assert FRAME.rgb.nbytes > 256 * 1024  # gRPC's default retry buffer
    async with serve_in_process(POLYP_OUTPUTS, max_calls=1) as server:
        analyzer = RemoteAnalyzer(ClientSettings(server=server.address))
        server.admission.frame_count = 1
        record_call = server.service.metrics.record_call

        def release_slot_after_first_call(method, code):
            record_call(method, code)
            server.admission.frame_count = 0

        monkeypatch.setattr(server.service.metrics, "record_call", release_slot_after_first_call)
        assert (await analyzer.analyze_frame(lambda: FRAME, AnalysisOptions())).polyps
        assert server.count_calls("RESOURCE_EXHAUSTED") == server.count_calls("OK") == 1
        await analyzer.close()


async def test_model_failure_is_raised_without_retry():
    async with serve_in_process({"localizer": ModelError("model is down")}) as server:
        analyzer = RemoteAnalyzer(ClientSettings(server=server.address))
        with pytest.raises(ModelError, match="UNAVAILABLE: model is down"):
            await analyzer.analyze_frame(lambda: FRAME, AnalysisOptions())
        assert server.count_calls("UNAVAILABLE") == 1
        await analyzer.close()


async def test_stream_results_carry_their_sources_and_precede_source_error():
    sources = [
        FrameSource.from_frame(FRAME, 0, "first"),
        FrameSource.from_error("corrupt frame", 40, "second"),
        FrameSource.from_frame(FRAME, 80, "third"),
    ]

    async def generate_sources():
        for source in sources:
            yield source
            await asyncio.sleep(0)
        raise BadInputError("truncated file")

    results = []
    async with serve_in_process(POLYP_OUTPUTS) as server:
        analyzer = RemoteAnalyzer(ClientSettings(server=server.address))
        stream = analyzer.analyze_stream(generate_sources(), AnalysisOptions(), StreamOptions())
        with pytest.raises(BadInputError, match="truncated file"):
            async with aclosing(stream):
                async for result in stream:
                    results.append(result)
        await analyzer.close()
    assert [result.source.id for result in results] == ["first", "second", "third"]
    assert [result.findings.frame_id for result in results] == ["first", "second", "third"]
    assert [result.detail for result in results] == ["", "corrupt frame", ""]
    assert results[1].outcome == api.FRAME_OUTCOME_BAD_FRAME


async def test_stream_rejected_during_a_write_raises_the_servers_status():
    async def reject_stream(requests, context):
        await anext(requests)
        await asyncio.sleep(0.05)  # flow control blocks the client's write in the meantime
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many streams")

    async def generate_sources():
        for index in range(32):
            yield FrameSource.from_frame(FRAME, 40 * index)

    handlers = {"AnalyzeStream": grpc.stream_stream_rpc_method_handler(reject_stream)}
    service = grpc.method_handlers_generic_handler("endoserve.v1.FrameAnalysis", handlers)
    server = grpc.aio.server(handlers=[service], options=[("grpc.http2.bdp_probe", 0)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    analyzer = RemoteAnalyzer(ClientSettings(server=f"127.0.0.1:{port}"))
    try:
        for _ in range(10):
            stream = analyzer.analyze_stream(generate_sources(), AnalysisOptions(), StreamOptions())
            with pytest.raises(ModelError, match="RESOURCE_EXHAUSTED: too many streams"):
                await anext(stream)
    finally:
        await analyzer.close()
        await server.stop(None)
