"""The gRPC server. Its handlers parse a request, call the service, and send the response."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from endoserve.clinical.surveillance import recommend_interval
from endoserve.errors import BadInputError
from endoserve.orchestrator.authentication import Caller
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.server.interceptor import (
    REQUEST_ID_HEADER,
    CallError,
    RequestInterceptor,
    select_request_id,
)
from endoserve.server.throttle import RejectionThrottle
from endoserve.settings import MEGABYTE, ServerSettings
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.surveillance_pb2 import RecommendIntervalRequest, RecommendIntervalResponse

SERVICE_NAME = api.DESCRIPTOR.services_by_name["FrameAnalysis"].full_name
type Context = grpc.aio.ServicerContext[Any, Any]


def build_grpc_server(
    service: FrameAnalysisService,
    interceptor: RequestInterceptor,
    health_servicer: Any,
    settings: ServerSettings,
) -> grpc.aio.Server:
    """Build a server with FrameAnalysis, health and reflection. It has no port yet."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", settings.max_message_mb * MEGABYTE),
            ("grpc.so_reuseport", 0),  # otherwise a second server silently shares the port
            # A fixed flow-control window stops the sender of a rejected frame early.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", MEGABYTE // 2),
            ("grpc.http2.max_frame_size", MEGABYTE),
            # Keepalive pings detect dead clients.
            ("grpc.keepalive_time_ms", 10_000),
            ("grpc.keepalive_timeout_ms", 10_000),
            # By default, a client that pings more often than every 5 minutes is disconnected.
            ("grpc.http2.max_ping_strikes", 0),
        ]
    )
    servicer = _FrameAnalysisServicer(service, interceptor)
    # On the wire, a unary call is a stream of one message. A stream handler starts before that
    # message is read, so authentication and admission can reject the call without reading it.
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "AnalyzeFrame": grpc.stream_unary_rpc_method_handler(
            servicer.analyze_frame, response_serializer=api.AnalyzeFrameResponse.SerializeToString
        ),
        "AnalyzeStream": grpc.stream_stream_rpc_method_handler(
            servicer.analyze_stream, response_serializer=api.AnalyzeStreamResponse.SerializeToString
        ),
        "RecommendInterval": grpc.stream_unary_rpc_method_handler(
            servicer.recommend_interval,
            response_serializer=RecommendIntervalResponse.SerializeToString,
        ),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    reflection.enable_server_reflection(
        [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    return server


class _FrameAnalysisServicer:
    def __init__(self, service: FrameAnalysisService, interceptor: RequestInterceptor) -> None:
        self._service, self._interceptor = service, interceptor
        self._throttle = RejectionThrottle()

    async def analyze_frame(self, _: object, context: Context) -> api.AnalyzeFrameResponse:
        async with self._intercept_call("AnalyzeFrame", context) as (_, caller_id):
            findings = await self._service.handle_frame_request(
                lambda: _receive_request(context, api.AnalyzeFrameRequest),
                caller_id,
                context.time_remaining(),
            )
        return api.AnalyzeFrameResponse(findings=findings)

    async def analyze_stream(self, _: object, context: Context) -> None:
        receive_request = partial(_receive_next_request, context, api.AnalyzeStreamRequest)
        has_sent_metadata = False
        async with (
            self._intercept_call("AnalyzeStream", context) as (caller, caller_id),
            aclosing(self._service.handle_stream_requests(receive_request, caller_id)) as responses,
        ):
            async for response in responses:
                try:
                    if not has_sent_metadata:
                        # If the first write sent it and timed out, gRPC could send no status.
                        await context.send_initial_metadata(())
                        has_sent_metadata = True
                    async with self._interceptor.intercept_write(caller):
                        await context.write(response)
                except grpc.aio.BaseError:
                    raise asyncio.CancelledError from None  # the client has disconnected

    async def recommend_interval(self, _: object, context: Context) -> RecommendIntervalResponse:
        async with self._intercept_call("RecommendInterval", context):
            request, _ = await _receive_request(context, RecommendIntervalRequest)
            return recommend_interval(request)

    @asynccontextmanager
    async def _intercept_call(
        self, method: str, context: Context
    ) -> AsyncIterator[tuple[Caller, str]]:
        headers = {key: str(value) for key, value in context.invocation_metadata() or ()}
        caller, request_id = _identify_caller(context, headers), select_request_id(headers)
        # Not initial metadata, after which gRPC clients no longer retry a call.
        context.set_trailing_metadata(((REQUEST_ID_HEADER, request_id),))
        try:
            with self._interceptor.intercept_call(method, caller, headers, request_id) as caller_id:
                yield caller, caller_id
            return
        except CallError as error:
            code, details = error.status.grpc_code, str(error)
        # Outside the `except` block, so that no traceback holds the request.
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            await self._throttle.delay_rejection(caller.peer, context.time_remaining())
        await context.abort(code, details)


def _identify_caller(context: Context, headers: Mapping[str, str]) -> Caller:
    properties, authorization = context.auth_context(), headers.get("authorization")
    if "x509_pem_cert" not in properties:
        return Caller(context.peer(), authorization, None)
    name = b"".join(list(context.peer_identities() or ())[:1]).decode(errors="replace")
    chain = [*properties["x509_pem_cert"], *properties.get("x509_pem_cert_chain", ())]
    return Caller(context.peer(), authorization, name, b"\n".join(chain))


async def _receive_request[M: Message](context: Context, message_type: type[M]) -> tuple[M, int]:
    if not (received := await _receive_next_request(context, message_type)):
        raise BadInputError("no request was received, or it exceeded the message size limit")
    return received


async def _receive_next_request[M: Message](
    context: Context, message_type: type[M]
) -> tuple[M, int] | None:
    """Return the next request and its size in bytes, or None after the last."""
    serialized = await context.read()
    if not isinstance(serialized, bytes):
        return None
    try:
        return message_type.FromString(serialized), len(serialized)
    except DecodeError:
        raise BadInputError(f"the request isn't a valid {message_type.__name__}") from None
