"""Assembles the service with its gRPC and HTTP servers, runs them, and shuts them down."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from endoserve.analysis.assembly import build_pipeline, load_models
from endoserve.errors import ConfigurationError, ModelError
from endoserve.network.addresses import format_address
from endoserve.network.server_tls import ServerTls
from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.orchestrator.tracing import export_traces
from endoserve.runtime.signals import STOP_SIGNALS
from endoserve.server.assembly import build_interceptor, build_service, select_concurrency
from endoserve.server.expiry_metrics import CredentialExpiryCollector
from endoserve.server.grpc_server import SERVICE_NAME, build_grpc_server
from endoserve.server.http_server import build_http_app
from endoserve.server.listener import load_security, start_http_server
from endoserve.settings import PipelineSettings, ServerSettings

logger = logging.getLogger(__name__)
POLL_INTERVAL_S = 0.25


async def run_server(settings: ServerSettings, pipeline_settings: PipelineSettings) -> None:
    """Serve until SIGTERM or SIGINT, then finish every accepted call."""
    tls, authenticator = load_security(settings)
    async with AsyncExitStack() as stack:
        if settings.otlp_endpoint:
            stack.enter_context(export_traces(settings.otlp_endpoint))
        models, is_embedded = (
            load_models(pipeline_settings),
            pipeline_settings.backend == "embedded",
        )
        cards = [model.card.select_roles([role]) for model in models for role in model.roles]
        service = build_service(
            settings,
            cards,
            lambda observer: build_pipeline(
                pipeline_settings, models, observer=observer, low_latency=True
            ),
            select_concurrency(settings, is_embedded=is_embedded),
        )
        stack.push_async_callback(service.pipeline.close)
        interceptor = build_interceptor(settings, cards, authenticator, service.metrics)
        stack.callback(interceptor.audit_log.close)
        expiry_collector = CredentialExpiryCollector(tls, authenticator.tokens, pipeline_settings)
        service.metrics.registry.register(expiry_collector)
        if is_embedded:  # a retry cannot fix an embedded model
            await service.warm_up()

        # Until here there is no call to finish, and the entry point's handler exits at once.
        stop_requested = asyncio.Event()
        for signal_number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
        health_servicer = health.aio.HealthServicer()
        await _report_health(service, health_servicer)
        grpc_server = build_grpc_server(service, interceptor, health_servicer, settings)
        grpc_address = _bind_grpc_port(grpc_server, settings, tls)
        http_app = build_http_app(service, interceptor, settings)
        http_url = await start_http_server(http_app, settings, tls, stack)
        await grpc_server.start()
        logger.info("gRPC on %s, HTTP on %s", grpc_address, http_url)

        warm_up_task = asyncio.create_task(_retry_warm_up(service))
        while not stop_requested.is_set():
            await _report_health(service, health_servicer)
            if authenticator.tokens:
                authenticator.tokens.reload_file()
            if tls:
                tls.reload_files()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop_requested.wait(), POLL_INTERVAL_S)
        warm_up_task.cancel()
        logger.info("draining")
        service.start_draining()
        await health_servicer.enter_graceful_shutdown()
        await grpc_server.stop(settings.drain_s)


def _bind_grpc_port(
    server: grpc.aio.Server, settings: ServerSettings, tls: ServerTls | None
) -> str:
    """Bind the gRPC port, and return its address."""
    address = format_address(settings.host, settings.port)
    try:
        if tls:
            port = server.add_secure_port(address, tls.create_grpc_credentials())
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise ConfigurationError(f"can't listen on {address}; is the port in use?") from None
    return format_address(settings.host, port)


async def _retry_warm_up(service: FrameAnalysisService) -> None:
    last_message = ""
    while not service.is_warm:
        try:
            await service.warm_up()
        except ModelError as error:
            if str(error) != last_message:
                last_message = str(error)
                logger.warning("not ready: %s", last_message)
            await asyncio.sleep(POLL_INTERVAL_S)
    logger.info("ready")


async def _report_health(service: FrameAnalysisService, health_servicer: Any) -> None:
    statuses = health_pb2.HealthCheckResponse
    status = statuses.SERVING if service.is_ready() else statuses.NOT_SERVING
    for service_name in ("", SERVICE_NAME):
        await health_servicer.set(service_name, status)
