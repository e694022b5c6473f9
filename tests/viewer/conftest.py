import asyncio
import threading
from concurrent.futures import Future

import pytest
from aiohttp import web

from endoserve.analysis.pipeline import Pipeline
from endoserve.orchestrator.authentication import Authenticator
from endoserve.orchestrator.tokens import TokenStore
from endoserve.server.http_server import build_http_app
from endoserve.settings import ServerSettings
from tests.support.fakes import load_scripted_cards, make_blob_map
from tests.support.in_process import serve_in_process
from tests.support.samples import pan_view, render_screen, write_video

TOKEN = "viewer-token-0123456789"
LIMITS = {"max_message_mb": 2, "max_upload_mb": 5}


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    """Serve HTTP from a thread, with scripted models, so that no test depends on their weights."""
    tokens_file, started = tmp_path_factory.mktemp("viewer") / "tokens", Future()
    tokens_file.write_text(f"viewer {TOKEN}\n")

    async def serve():
        authenticator = Authenticator(TokenStore(tokens_file))
        async with serve_in_process(authenticator=authenticator, **LIMITS) as server:
            cards = load_scripted_cards(("localizer", "pathology", "bleeding", "scene"))
            await server.service.pipeline.close()
            server.service.pipeline = Pipeline(cards, server.backend, 300)
            app = build_http_app(server.service, server.interceptor, ServerSettings(**LIMITS))
            server.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
            await server.runner.setup()
            await web.TCPSite(server.runner, "127.0.0.1", 0).start()
            server.http_url = f"http://127.0.0.1:{server.runner.addresses[0][1]}"
            server.token, server.stopped = TOKEN, asyncio.Event()
            server.call_soon = asyncio.get_running_loop().call_soon_threadsafe
            started.set_result(server)
            await server.stopped.wait()
            await server.runner.cleanup()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    server = started.result(120)
    yield server
    server.call_soon(server.stopped.set)
    thread.join()


@pytest.fixture
def server(running_server):
    """The server, whose models find two adenomas, one of them at the top right of the view."""
    localizer = make_blob_map((0.3, 0.6), (0.8, 0.15), radius=0.08)
    running_server.backend.outputs = {"localizer": localizer, "pathology": 0.98}
    yield running_server
    running_server.call_soon(running_server.backend.running.set)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Two seconds of MPEG-4 video, which a browser cannot play by itself."""
    frames = [pan_view(render_screen((480, 270)), -2 * index, 0) for index in range(20)]
    path = tmp_path_factory.mktemp("clip") / "SAMPLE-7731.mp4"
    return write_video(path, frames, "mpeg4", times_ms=range(0, 2000, 100))
