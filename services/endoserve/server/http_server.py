"""The HTTP server: probes, metrics, the API and the viewer's page."""

from importlib.resources import files
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from endoserve.orchestrator.service import FrameAnalysisService
from endoserve.server.http_api import add_api_routes
from endoserve.server.interceptor import RequestInterceptor
from endoserve.server.listener import SECURITY_HEADERS
from endoserve.settings import ServerSettings

_STATIC_DIRECTORY = Path(str(files("endoserve.viewer") / "static"))


def build_http_app(
    service: FrameAnalysisService, interceptor: RequestInterceptor, settings: ServerSettings
) -> web.Application:
    """Build the application. Probes, metrics and the page require no credentials."""

    async def get_liveness(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def get_readiness(_: web.Request) -> web.Response:
        if service.is_ready():
            return web.Response(text="ready\n")
        reason = "draining" if service.is_draining else "the models aren't ready"
        return web.Response(status=503, text=f"{reason}\n")

    async def get_metrics(_: web.Request) -> web.Response:
        body = generate_latest(service.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.router.add_get("/healthz", get_liveness)
    app.router.add_get("/readyz", get_readiness)
    app.router.add_get("/metrics", get_metrics)
    app.router.add_get("/", _get_static_file)
    app.router.add_get(r"/{name:[a-z_]+\.(?:js|css)}", _get_static_file)
    add_api_routes(app, service, interceptor, settings)
    app.on_response_prepare.append(_add_security_headers)
    return app


async def _get_static_file(request: web.Request) -> web.StreamResponse:
    return web.FileResponse(_STATIC_DIRECTORY / request.match_info.get("name", "index.html"))


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
