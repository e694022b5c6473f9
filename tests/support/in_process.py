"""The gRPC server in the test's own event loop, over a backend that the test can pause."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
from grpc_health.v1 import health

from endoserve.analysis.pipeline import Pipeline
from endoserve.orchestrator.authentication import Authenticator
from endoserve.server.assembly import build_interceptor, build_service
from endoserve.server.grpc_server import build_grpc_server
from endoserve.settings import ServerSettings
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from tests.support.fakes import ScriptedBackend, load_scripted_cards

CARDS = load_scripted_cards(("localizer", "pathology", "bleeding"))


class PausableBackend(ScriptedBackend):
    """Returns an output only while `running` is set."""

    def __init__(self, **outputs):
        super().__init__(**outputs)
        self.running = asyncio.Event()
        self.running.set()

    async def infer(self, card, inputs, deadline):
        await self.running.wait()
        return await super().infer(card, inputs, deadline)


@asynccontextmanager
async def serve_in_process(outputs=None, authenticator=None, **setting_values):
    """Serve on a free loopback port. `outputs` are those of a ScriptedBackend."""
    settings, backend = ServerSettings(**setting_values), PausableBackend(**outputs or {})
    concurrency = settings.pipeline_concurrency or 3
    service = build_service(
        settings, CARDS, lambda observer: Pipeline(CARDS, backend, 300, observer), concurrency
    )
    service.is_warm, metrics = True, service.metrics
    interceptor = build_interceptor(settings, CARDS, authenticator or Authenticator(), metrics)
    server = build_grpc_server(service, interceptor, health.aio.HealthServicer(), settings)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"

    def get_metric(name, **labels):
        return metrics.registry.get_sample_value(f"endoserve_{name}", labels)

    def count_calls(code, method="AnalyzeFrame"):
        return get_metric("calls_total", method=method, code=code) or 0

    await server.start()
    try:
        async with grpc.aio.insecure_channel(address) as channel:
            yield SimpleNamespace(
                address=address,
                channel=channel,
                stub=FrameAnalysisStub(channel),
                service=service,
                admission=service.admission,
                interceptor=interceptor,
                get_metric=get_metric,
                backend=backend,
                count_calls=count_calls,
            )
    finally:
        await server.stop(None)
        await service.pipeline.close()
        interceptor.audit_log.close()


async def wait_until(condition, timeout_s=120):
    """Poll `condition` without blocking the event loop."""
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)
