"""Each network protocol, with a real sender on loopback."""

import asyncio
import base64
import logging
import sys
from contextlib import asynccontextmanager, closing, suppress

import av
import pytest

from endoserve.live import capture
from endoserve.live.address import parse_source_address
from endoserve.settings import LiveSettings
from endoserve_tools.processes import find_free_port, run_process
from endoserve_tools.sender import encode_clip, send_clip
from tests.support.calls import send_http_request
from tests.support.in_process import wait_until
from tests.support.samples import render_screen, write_video

SIZE_WH = 480, 270
SECRET = "hunter2-hunter2"
pytestmark = pytest.mark.filterwarnings("error::av.error.UnusedOptionWarning")


@pytest.fixture(scope="module")
def clip():
    return encode_clip([render_screen(SIZE_WH)] * 5)


@asynccontextmanager
async def capture_frames(url, **setting_values):
    frames = []
    address = parse_source_address(url, LiveSettings(**setting_values))
    task = asyncio.create_task(capture.run_capture(address, frames.append))
    try:
        yield frames
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def assert_shows_screen(source):
    difference = source.get_frame().rgb.astype(int) - render_screen(SIZE_WH)
    assert abs(difference).mean() < 5 and not source.is_damaged


async def test_udp_source_is_reopened_after_its_sender_restarts(clip, caplog, monkeypatch):
    monkeypatch.setattr(capture, "READ_TIMEOUT_S", 0.5)
    url = f"udp://127.0.0.1:{find_free_port()}"
    async with capture_frames(url) as frames:
        with send_clip(url, clip):
            await wait_until(lambda: frames)
            caplog.clear()
        await wait_until(lambda: "no video from the UDP source" in caplog.text)
        with send_clip(url, encode_clip([render_screen((320, 180))] * 5)):
            await wait_until(lambda: frames[-1].get_frame().width == 320)
    assert_shows_screen(frames[0])
    assert [frame.time_ms for frame in frames] == sorted(frame.time_ms for frame in frames)


async def test_frames_that_lag_are_discarded_by_reconnecting(clip, caplog, monkeypatch):
    url, read_clock_ms = f"udp://127.0.0.1:{find_free_port()}", capture.get_time_ms
    async with capture_frames(url) as frames:
        with send_clip(url, clip):
            await wait_until(lambda: frames)
            monkeypatch.setattr(capture, "get_time_ms", lambda: read_clock_ms() + 5000)
            await wait_until(lambda: "more than 2 s behind" in caplog.text)
            frames.clear()
            await wait_until(lambda: frames)
    assert_shows_screen(frames[0])


@pytest.mark.parametrize(("mode", "sender_mode"), [("caller", "listener"), ("listener", "caller")])
async def test_encrypted_srt_source_is_received(clip, find_program, caplog, mode, sender_mode):
    caplog.set_level(logging.INFO)
    udp_url = f"udp://127.0.0.1:{find_free_port()}"
    url = f"srt://127.0.0.1:{find_free_port()}?passphrase={SECRET}&mode="
    with (
        run_process([find_program("srt-live-transmit"), udp_url, url + sender_mode]),
        send_clip(f"{udp_url}?pkt_size=1316", clip),
    ):
        async with capture_frames(url + mode) as frames:
            await wait_until(lambda: frames)
    assert_shows_screen(frames[0])
    assert "receiving the SRT source" in caplog.text and SECRET not in caplog.text


async def test_rtsp_source_is_received(tmp_path):
    """PyAV can publish but not serve RTSP, so the receiver listens."""
    path = write_video(tmp_path / "clip.mp4", [render_screen(SIZE_WH)] * 25)
    host = f"127.0.0.1:{find_free_port()}"

    def publish_clip():
        with (
            suppress(av.FFmpegError),  # until the receiver listens
            av.open(path) as source,
            av.open(f"rtsp://{host}/live", "w", "rtsp", {"rtsp_transport": "tcp"}) as output,
        ):
            stream = output.add_stream_from_template(source.streams.video[0])
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                output.mux(packet)

    options = ["rtsp_flags=listen", "listen_timeout=10"]
    async with capture_frames(f"rtsp://{host}/live", source_option=options) as frames:
        while not frames:
            await asyncio.to_thread(publish_clip)
            await asyncio.sleep(0.1)
    assert_shows_screen(frames[0])


async def test_rtsp_password_is_sent_but_not_logged(caplog, capfd, tmp_path):
    requests = []

    async def reject_client(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            for sequence in (1, 2):
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(b"RTSP/1.0 401 Unauthorized\r\nCSeq: %d\r\n" % sequence)
                writer.write(b'WWW-Authenticate: Basic realm="encoder"\r\n\r\n')

    (path := tmp_path / "password").write_text(f"{SECRET} @/+%")
    async with await asyncio.start_server(reject_client, "127.0.0.1", 0) as server:
        url = f"rtsp://user@127.0.0.1:{server.sockets[0].getsockname()[1]}/live"
        async with capture_frames(url, source_password_file=path):
            await wait_until(lambda: "no video from the RTSP source" in caplog.text)
    assert base64.b64encode(b"user:" + path.read_bytes()) in requests[1]
    assert "401" in caplog.text and SECRET not in caplog.text + capfd.readouterr().err


def test_command_stops_while_it_waits_for_an_srt_sender(find_program, tmp_path):
    find_program("srt-live-transmit")  # its package provides libsrt
    url = f"srt://127.0.0.1:{find_free_port()}?mode=listener&passphrase={SECRET}"
    options = "--display-port=0", f"--server=127.0.0.1:{find_free_port()}"  # loads no model
    with run_process(
        [sys.executable, "-m", "endoserve", "live", url, *options], cwd=tmp_path
    ) as live:
        live.http_url = live.wait_for_log(r"room display on (\S+)")[1]
        assert "Not analysed" in send_http_request(live, "/")[1]
        live.process.terminate()
        assert live.process.wait(120) == 0 and SECRET not in live.log
