"""Version 1 of the HTTP API. It uses the same interceptor and admission control as gRPC."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format

from endoserve.clinical.surveillance import recommend_interval
from endoserve.errors import BadInputError, RequestTimeoutError
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.reports.html import render_report
from endoserve.serialization.protobuf import format_json
from endoserve.server import http_requests
from endoserve.server.http_requests import parse_options
from endoserve.server.interceptor import (
    REQUEST_ID_HEADER,
    CallError,
    RequestInterceptor,
    select_request_id,
)
from endoserve.server.listener import identify_caller, is_cross_origin
from endoserve.settings import MEGABYTE, ServerSettings
from endoserve.studies.review import apply_review
from endoserve.studies.review_file import parse_review
from endoserve.studies.study import Study
from endoserve.v1.review_pb2 import Review
from endoserve.v1.surveillance_pb2 import RecommendIntervalRequest
from endoserve.viewer.events import Event, build_error_event
from endoserve.viewer.live import analyze_live_capture
from endoserve.viewer.review import build_review_result
from endoserve.viewer.snapshot import restore_study
from endoserve.viewer.upload import analyze_upload

API_PREFIX = "/api/v1"
REQUEST_ID_KEY = web.RequestKey("request_id", str)


def add_api_routes(
    app: web.Application,
    service: FrameAnalysisService,
    interceptor: RequestInterceptor,
    settings: ServerSettings,
) -> None:
    """Add the API to `app`."""
    handlers = _ApiHandlers(service, interceptor, settings)
    for method, path, handler in (
        ("POST", "/frame", handlers.analyze_frame),
        ("POST", "/examination", handlers.analyze_examination),
        ("GET", "/live", handlers.analyze_live),
        ("POST", "/review", handlers.apply_review),
        ("POST", "/report", handlers.render_report),
        ("POST", "/interval", handlers.recommend_interval),
    ):
        app.router.add_route(method, API_PREFIX + path, _wrap_handler(handler, settings))
    app.on_response_prepare.append(_add_request_id)


def _wrap_handler(handler: Handler, settings: ServerSettings) -> Handler:
    """Reject cross-origin requests, and convert a CallError to a JSON response."""

    async def handle_request(request: web.Request) -> web.StreamResponse:
        if is_cross_origin(request, settings):
            event = build_error_event("cross-origin requests are rejected")
            return web.json_response(event, status=403)
        request[REQUEST_ID_KEY] = select_request_id(request.headers)
        try:
            return await handler(request)
        except CallError as error:
            return web.json_response(build_error_event(str(error)), status=error.status.http_code)

    return handle_request


async def _add_request_id(request: web.Request, response: web.StreamResponse) -> None:
    if REQUEST_ID_KEY in request:
        response.headers[REQUEST_ID_HEADER] = request[REQUEST_ID_KEY]


class _ApiHandlers:
    def __init__(
        self,
        service: FrameAnalysisService,
        interceptor: RequestInterceptor,
        settings: ServerSettings,
    ) -> None:
        self._service, self._interceptor, self._settings = service, interceptor, settings

    async def analyze_frame(self, request: web.Request) -> web.StreamResponse:
        """Respond with the Findings of the image in the body."""
        limit_mb = self._settings.max_message_mb
        with self._intercept_call("AnalyzeFrame", request) as caller_id:
            receive_request = partial(http_requests.read_frame_request, request, limit_mb)
            findings = await self._service.handle_frame_request(receive_request, caller_id)
        return web.json_response(text=format_json(findings) + "\n")

    async def analyze_examination(self, request: web.Request) -> web.StreamResponse:
        """Analyze the files in the body, and respond with one JSON event per line."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})

        async def send_event(event: Event) -> None:
            await response.prepare(request)
            await response.write(json.dumps(event).encode() + b"\n")

        try:
            with self._intercept_call("ViewerFile", request) as caller_id:
                upload, options = http_requests.read_upload(request), parse_options(request)
                events = analyze_upload(self._service, self._settings, upload, options, caller_id)
                await self._send_events(request, events, send_event)
        except CallError as error:
            if not response.prepared:
                raise
            with suppress(ConnectionResetError):
                await send_event(build_error_event(str(error)))
        return response

    async def analyze_live(self, request: web.Request) -> web.StreamResponse:
        """Analyze a WebSocket's frames, and send one JSON event for each."""
        max_bytes = self._settings.max_message_mb * MEGABYTE
        socket = web.WebSocketResponse(
            protocols=["endoserve"], max_msg_size=max_bytes, heartbeat=10, compress=False
        )
        # Before authentication, because a page cannot read why an upgrade failed.
        await socket.prepare(request)
        with suppress(ConnectionResetError):
            try:
                with self._intercept_call("ViewerLive", request) as caller_id:
                    messages = http_requests.read_binary_messages(socket)
                    options = parse_options(request)
                    events = analyze_live_capture(self._service, messages, options, caller_id)
                    await self._send_events(request, events, socket.send_json)
            except CallError as error:
                await socket.send_json(build_error_event(str(error)))
        await socket.close()
        return socket

    async def apply_review(self, request: web.Request) -> web.StreamResponse:
        """Respond with a study's results after a review."""

        def format_result(study: Study, review: Review) -> str:
            return json.dumps(build_review_result(apply_review(study, review)))

        text = await self._format_review("ViewerReview", request, format_result)
        return web.json_response(text=text)

    async def render_report(self, request: web.Request) -> web.StreamResponse:
        """Respond with a study's HTML report after a review."""
        text = await self._format_review(
            "ViewerReport", request, lambda study, review: "".join(render_report(study, review))
        )
        headers = {"Content-Disposition": "attachment"}
        return web.Response(text=text, content_type="text/html", headers=headers)

    async def recommend_interval(self, request: web.Request) -> web.StreamResponse:
        """Respond as the gRPC method RecommendInterval does."""
        with self._intercept_call("RecommendInterval", request):
            body = await http_requests.read_body(request, limit_mb=1)
            try:
                message = json_format.Parse(body, RecommendIntervalRequest())
            except json_format.ParseError, ValueError:
                raise BadInputError("the body isn't a RecommendIntervalRequest in JSON") from None
            return web.json_response(text=format_json(recommend_interval(message)))

    async def _format_review(
        self, method: str, request: web.Request, format_text: Callable[[Study, Review], str]
    ) -> str:
        # The stream slot bounds the number of snapshots in memory.
        with self._intercept_call(method, request), self._service.admission.admit_stream():
            snapshot, review = await http_requests.read_form(
                request, ["snapshot", "review"], self._settings.max_message_mb
            )
            return await asyncio.to_thread(
                lambda: format_text(restore_study(snapshot), parse_review(review))
            )

    def _intercept_call(self, method: str, request: web.Request) -> AbstractContextManager[str]:
        caller, request_id = identify_caller(request), request[REQUEST_ID_KEY]
        return self._interceptor.intercept_call(method, caller, request.headers, request_id)

    async def _send_events(
        self,
        request: web.Request,
        events: AsyncGenerator[Event],
        send_event: Callable[[Event], Awaitable[None]],
    ) -> None:
        caller = identify_caller(request)
        async with aclosing(events):
            async for event in events:
                try:
                    async with self._interceptor.intercept_write(caller):
                        await send_event(event)
                except RequestTimeoutError:
                    if request.transport:  # writing the error would block too
                        request.transport.abort()
                    raise
