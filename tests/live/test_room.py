"""The whole room in this process: a real sender, scripted models, and the display."""

import asyncio
import base64
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import aiohttp
import cv2
import numpy as np
import pytest
from playwright.async_api import async_playwright, expect

from endoserve.analysis.options import AnalysisOptions
from endoserve.cli.analyzer import open_analyzer
from endoserve.errors import ConfigurationError
from endoserve.frames.frame import Frame
from endoserve.live import display, session
from endoserve.live.address import parse_source_address
from endoserve.live.capture import CapturedFrame, run_capture
from endoserve.live.room import Room
from endoserve.network import plaintext
from endoserve.settings import ClientSettings, LiveSettings, PipelineSettings
from endoserve.streams.analyzer import LocalAnalyzer
from endoserve.v1.findings_pb2 import ANALYSIS_STATUS_FAILED
from endoserve_tools.processes import find_free_port
from endoserve_tools.sender import encode_clip, send_clip
from tests.support.fakes import build_scripted_pipeline, make_blob_map
from tests.support.in_process import serve_in_process, wait_until
from tests.support.samples import pan_view, render_screen

TOKEN = "room-token-0123456789"
TIMEOUT_MS = 120_000
POLYP_OUTPUTS = {"localizer": make_blob_map((0.5, 0.5), radius=0.1)}
IS_CANVAS_BLANK = """picture.getContext("2d")
    .getImageData(0, 0, picture.width, picture.height).data.every((value) => !value)"""


@pytest.fixture(scope="module")
def clip():
    return encode_clip([pan_view(render_screen((480, 270)), 2 * abs(n), 0) for n in range(-5, 5)])


@asynccontextmanager
async def run_room(directory, analyzer_factory, **setting_values):
    settings = LiveSettings(report=directory, display_port=0, **setting_values)
    room = Room(settings, AnalysisOptions())
    room.source_url = f"udp://127.0.0.1:{find_free_port()}"
    capture = partial(run_capture, parse_source_address(room.source_url, settings))
    task = asyncio.create_task(room.run(capture, analyzer_factory))
    try:
        await wait_until(lambda: room.display_url)
        yield room
    finally:
        room.stop_requested.set()
        await task


async def wait_for_message(room, **expected_fields):
    async with asyncio.timeout(TIMEOUT_MS / 1000):
        while (
            not expected_fields.items() <= (message := await room.display.build_message()).items()
        ):
            await asyncio.sleep(0.02)
    return message


async def test_one_examination_spans_a_hung_server_and_a_rollout(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "RESULT_TIMEOUT_S", 2)
    addresses = []

    def open_current_server():
        return open_analyzer(PipelineSettings(), ClientSettings(server=addresses[-1]))

    async with (
        serve_in_process(POLYP_OUTPUTS) as first_server,
        serve_in_process(POLYP_OUTPUTS) as second_server,
        serve_in_process(POLYP_OUTPUTS) as third_server,
        run_room(tmp_path, open_current_server) as room,
    ):
        addresses.append(first_server.address)
        with send_clip(room.source_url, clip):
            message = await wait_for_message(room, state="alert")
            study = room.recorder.examination.study
            addresses.append(second_server.address)
            first_server.backend.running.clear()
            await wait_for_message(room, state="fault", detail="No result from the models")
            await wait_until(lambda: second_server.backend.started_roles)
            await wait_for_message(room, state="alert")
            addresses.append(third_server.address)
            second_server.service.start_draining()
            await wait_until(lambda: len(study.build_summary().polyps) >= 3)
        await wait_for_message(room, state="fault", detail="No video")
    (report_path,) = tmp_path.iterdir()
    assert "the analysis was unavailable" in report_path.read_text()
    assert "had not ended" not in report_path.read_text()
    summary = study.build_summary()
    assert [sighting.id for sighting in summary.polyps[:3]] == [1, 2, 3]
    assert not summary.complete and summary.polyp_coverage.not_analysed > 0

    # The picture is the 5:4 field of view without the screen's panel, outlined at its center.
    jpeg = np.frombuffer(base64.b64decode(message["picture"]["jpeg"]), np.uint8)
    height, width, _ = cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape
    assert width / height == pytest.approx(5 / 4, abs=0.03)
    center_xy = np.mean(message["picture"]["outlines"][0]["points"], axis=0)
    assert center_xy / (width, height) == pytest.approx((0.5, 0.5), abs=0.05)


async def test_damaged_frame_keeps_its_detections_but_is_not_analyzed(tmp_path):
    pipeline, results = build_scripted_pipeline(**POLYP_OUTPUTS), asyncio.Queue()
    recorder = Room(LiveSettings(report=tmp_path), AnalysisOptions()).recorder
    factory = partial(nullcontext, LocalAnalyzer(pipeline))
    live_session = session.LiveSession(factory, AnalysisOptions(), recorder, results.put_nowait)
    task = asyncio.create_task(live_session.run_analysis())
    frame = Frame.from_rgb(render_screen())
    live_session.submit_frame(CapturedFrame(lambda: frame, time_ms=1000, is_damaged=True))
    findings = (await results.get()).findings
    task.cancel()
    await asyncio.wait([task])
    await pipeline.close()
    assert len(findings.polyps) == 1 and findings.polyp_status == ANALYSIS_STATUS_FAILED
    (omission,) = recorder.examination.study.build_summary().omissions
    assert omission.cause == "the frame is damaged"


async def test_display_has_the_viewers_security_policy(tmp_path, monkeypatch):
    async with run_room(tmp_path, None) as room, aiohttp.ClientSession() as client:
        for headers, expected_status in (
            ({}, 200),
            ({"Origin": "http://other.example"}, 403),
            ({"Host": "rebound.example"}, 403),
        ):
            async with client.get(room.display_url, headers=headers) as response:
                assert response.status == expected_status
    assert room.display_url.startswith("http://127.0.0.1:")
    monkeypatch.setattr(plaintext, "is_loopback", lambda host: False)
    with pytest.raises(ConfigurationError, match="requires TLS"):
        Room(LiveSettings(report=tmp_path), AnalysisOptions())


async def test_page_follows_an_examination(clip, find_program, tmp_path, monkeypatch):
    monkeypatch.setattr(display, "MAX_RESULT_AGE_MS", 3000)  # tolerates a busy machine
    (tmp_path / "tokens").write_text(f"room {TOKEN}\n")
    scene = {"cecum": 1.0}
    pipeline = build_scripted_pipeline(
        ("localizer", "pathology", "bleeding", "scene"), scene=lambda: scene, localizer=0.0
    )
    factory = partial(nullcontext, LocalAnalyzer(pipeline))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=find_program("chromium"), args=["--disable-gpu"]
        )
        page = await browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(TIMEOUT_MS)
        await page.add_init_script("OscillatorNode.prototype.start = function () {"
            "(window.tones ??= []).push(this.frequency.value); };"
            "OscillatorNode.prototype.stop = () => {};")  # fmt: skip

        async def expect_text(selector, text):
            await expect(page.locator(selector)).to_contain_text(text, timeout=TIMEOUT_MS)

        async with run_room(tmp_path / "out", factory, tokens_file=tmp_path / "tokens") as room:
            await page.goto(room.display_url)
            await expect_text("#detail", "Sign in")
            await page.fill("#token", TOKEN)
            await page.click("#login button")
            await expect_text("#detail", "No video")
            with send_clip(room.source_url, clip):
                await page.click("#confirm-caecum")
                await expect_text("#withdrawal", ":")
                pipeline.backend.outputs.update(POLYP_OUTPUTS)
                await expect_text("#labels", "Polyp 1")
                await expect_text("#polyp-count", "1")
                await expect(page.locator("#enable-sound")).to_be_hidden()
                assert 880 in await page.evaluate("window.tones")
                await page.screenshot(path=tmp_path / "display.png")
                scene["outside_body"] = 1.0
                await expect_text("#headline", "Outside the body")
                assert await page.evaluate(IS_CANVAS_BLANK)
                await page.click("#end-examination")
                await page.click("button[value=end]")
                await expect_text("#last-report", "1 polyp")
        await expect_text("#detail", "lost its connection")
        await expect_text("#headline", "Not analysed")
    await pipeline.close()
