"""The security policy of a listening port, which the service and the room display share."""

import ssl
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from endoserve.errors import ConfigurationError
from endoserve.network.addresses import format_address, is_domain_name
from endoserve.network.plaintext import require_loopback
from endoserve.network.server_tls import ServerTls
from endoserve.orchestrator.authentication import Authenticator, Caller
from endoserve.orchestrator.tokens import TokenStore
from endoserve.settings import ServerSettings

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def load_security(settings: ServerSettings) -> tuple[ServerTls | None, Authenticator]:
    """Load the TLS files and the tokens. Raise if the host requires one that is missing."""
    tls = None
    if settings.tls_cert and settings.tls_key:
        tls = ServerTls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    elif settings.tls_cert or settings.tls_key or settings.tls_client_ca:
        raise ConfigurationError("TLS requires both --tls-cert and --tls-key")
    tokens = TokenStore(settings.tokens_file) if settings.tokens_file else None
    if not (tls and (tokens or settings.tls_client_ca)):
        require_loopback(
            settings.host,
            reason="listening on it requires TLS (--tls-cert, --tls-key) and authentication "
            "(--tokens-file or --tls-client-ca), or --allow-insecure",
            allow_insecure=settings.allow_insecure,
        )
    return tls, Authenticator(tokens, mutual_tls=tls if settings.tls_client_ca else None)


async def start_http_server(
    app: web.Application, settings: ServerSettings, tls: ServerTls | None, stack: AsyncExitStack
) -> str:
    """Serve `app` until `stack` closes, and return its URL."""
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=settings.drain_s
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    ssl_context = tls.create_ssl_context() if tls else None
    await web.TCPSite(runner, settings.host, settings.http_port, ssl_context=ssl_context).start()
    address = format_address(settings.host, runner.addresses[0][1])
    return f"{'https' if tls else 'http'}://{address}"


def is_cross_origin(request: web.Request, settings: ServerSettings) -> bool:
    """Return whether a page of another origin may have sent `request`."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return True
    # With neither TLS nor tokens, only the Host header reveals DNS rebinding.
    is_secured = settings.tls_cert or settings.tokens_file
    return not is_secured and is_domain_name(request.url.host or "")


def identify_caller(request: web.Request) -> Caller:
    """Return the address and the credentials of an HTTP request."""
    authorization = request.headers.get("Authorization")
    # A page cannot set headers on a WebSocket, so it sends its token as a subprotocol, in hex.
    _, prefix, token_hex = request.headers.get("Sec-WebSocket-Protocol", "").partition("bearer.")
    if prefix:
        with suppress(ValueError):
            authorization = f"Bearer {bytes.fromhex(token_hex).decode()}"
    if not (certificate := request.get_extra_info("peercert")):
        return Caller(request.remote or "", authorization, None)
    subject = dict(attribute[0] for attribute in certificate.get("subject", ()))
    alternative_names = [name for _, name in certificate.get("subjectAltName", ())]
    name = next(iter(alternative_names), subject.get("commonName", ""))
    chain = request.get_extra_info("ssl_object").get_unverified_chain()
    chain_pem = "".join(map(ssl.DER_cert_to_PEM_cert, chain)).encode()
    return Caller(request.remote or "", authorization, name, chain_pem)
