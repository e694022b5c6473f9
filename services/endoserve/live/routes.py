"""The room display's HTTP routes, under the viewer's security policy."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from endoserve.errors import UnauthenticatedError
from endoserve.live.capture import get_time_ms
from endoserve.live.display import RoomDisplay
from endoserve.live.recorder import ExaminationRecorder
from endoserve.orchestrator.authentication import Authenticator
from endoserve.server.listener import SECURITY_HEADERS, identify_caller, is_cross_origin
from endoserve.settings import ServerSettings

_STATIC_DIRECTORY = Path(str(files("endoserve.live") / "static"))
_MAX_COMMAND_BYTES = 256


def build_display_app(
    display: RoomDisplay,
    recorder: ExaminationRecorder,
    authenticator: Authenticator,
    settings: ServerSettings,
) -> web.Application:
    """Builds the application: the page's files, and the WebSocket that feeds the page."""

    @web.middleware
    async def reject_cross_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_cross_origin(request, settings):
            raise web.HTTPForbidden(text="cross-origin requests are rejected")
        return await handler(request)

    async def get_static_file(request: web.Request) -> web.StreamResponse:
        name = request.match_info.get("name", "index.html")
        return web.FileResponse(_STATIC_DIRECTORY / name, headers=SECURITY_HEADERS)

    async def serve_display(request: web.Request) -> web.StreamResponse:
        """Sends one message for each "next", so that no stale frame waits in a buffer."""
        socket = web.WebSocketResponse(
            protocols=["endoserve"], max_msg_size=_MAX_COMMAND_BYTES, heartbeat=10, compress=False
        )
        # Before authentication, because a page cannot read why an upgrade failed.
        await socket.prepare(request)
        caller, shown_ms = identify_caller(request), None
        with suppress(ConnectionResetError):
            async for command in socket:
                try:  # on every message, so that a revoked token ends an open connection
                    authenticator.authenticate_caller(caller)
                except UnauthenticatedError as error:
                    await socket.send_json({"unauthenticated": str(error)})
                    break
                if command.type == WSMsgType.TEXT and command.data == "next":
                    message = await display.build_message(shown_ms)
                    shown_ms = message["frameMs"]
                    await socket.send_json(message)
                elif command.type == WSMsgType.TEXT:
                    _run_command(recorder, command.data)
        await socket.close()
        return socket

    app = web.Application(middlewares=[reject_cross_origin])
    app.router.add_get("/", get_static_file)
    app.router.add_get(r"/{name:room\.(?:js|css)}", get_static_file)
    app.router.add_get("/api/display", serve_display)
    return app


def _run_command(recorder: ExaminationRecorder, command: str) -> None:
    if not (examination := recorder.examination):
        return
    match command:
        case "mark-caecum":
            examination.mark_caecum()
        case "confirm-caecum" if examination.suggested_caecum_ms is not None:
            examination.mark_caecum(examination.suggested_caecum_ms)
        case "end-examination":
            recorder.finish_examination(get_time_ms())
