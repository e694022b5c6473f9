"""Clients that stop reading, or that ping often."""

import asyncio
import struct
from contextlib import suppress

import aiohttp
import grpc
import pytest
from aiohttp.test_utils import TestServer

from endoserve.server.http_server import build_http_app
from endoserve.settings import ServerSettings
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve.viewer.events import StudyRecorder
from tests.support.in_process import serve_in_process, wait_until
from tests.support.samples import encode_image

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
SETTINGS, PING, GOAWAY, ACK = 4, 6, 7, 1


def encode_http2_frame(frame_type, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", frame_type, 0, 0) + payload


@pytest.mark.parametrize("id_length", [200_000, 50_000], ids=["first write", "later write"])
async def test_stream_slot_is_freed_when_client_never_reads(id_length):
    # A response echoes the frame's id, so a few of these fill the client's flow-control window.
    request = api.AnalyzeStreamRequest(frame={"id": "x" * id_length, "encoded": encode_image()})
    async with (
        serve_in_process(max_streams=1, write_timeout_s=0.1) as server,
        grpc.aio.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel,
    ):
        server.backend.running.clear()  # a client write that races with the status hides it
        stream = FrameAnalysisStub(channel).AnalyzeStream()
        for _ in range(3):
            await stream.write(request)
        server.backend.running.set()
        await wait_until(lambda: server.count_calls("DEADLINE_EXCEEDED", "AnalyzeStream"))
        assert server.admission.stream_count == 0
        await wait_until(lambda: server.admission.memory.reserved_bytes == 0)
        with pytest.raises(grpc.aio.AioRpcError, match="read no response for"):
            while await stream.read():
                pass


async def test_viewer_slot_is_freed_when_page_never_reads(monkeypatch):
    monkeypatch.setattr(StudyRecorder, "build_frame_event", lambda *_: {"padding": "x" * 1_000_000})
    async with serve_in_process(write_timeout_s=0.1) as server:
        app = build_http_app(server.service, server.interceptor, ServerSettings())
        async with (
            TestServer(app) as http_server,
            aiohttp.ClientSession() as session,
            session.ws_connect(http_server.make_url("/api/v1/live")) as socket,
        ):
            with suppress(ConnectionError):
                while not server.count_calls("DEADLINE_EXCEEDED", "ViewerLive"):
                    await socket.send_bytes(bytes(9))
                    await asyncio.sleep(0.01)
            await wait_until(lambda: server.count_calls("DEADLINE_EXCEEDED", "ViewerLive"))
            assert server.admission.stream_count == 0


async def test_frequent_pings_do_not_close_connection():
    async with serve_in_process() as server:
        reader, writer = await asyncio.open_connection(*server.address.split(":"))
        writer.write(HTTP2_PREFACE + encode_http2_frame(SETTINGS))
        for _ in range(10):  # by default, gRPC disconnects after the fourth
            writer.write(encode_http2_frame(PING, bytes(8)))
            frame_type = flags = None
            while (frame_type, flags) != (PING, ACK):
                header = await reader.readexactly(9)
                await reader.readexactly(int.from_bytes(header[:3]))
                frame_type, flags = header[3:5]
                assert frame_type != GOAWAY
        writer.close()
