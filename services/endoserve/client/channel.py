"""gRPC channels and call metadata for a running service."""

import json

import grpc

from endoserve.errors import ConfigurationError
from endoserve.network.client_tls import ClientTls
from endoserve.network.plaintext import require_loopback
from endoserve.network.secrets import read_secret
from endoserve.settings import ClientSettings

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_RETRY_CONFIG = {
    "name": [{"service": "endoserve.v1.FrameAnalysis", "method": "AnalyzeFrame"}],
    "retryPolicy": {
        "retryableStatusCodes": ["RESOURCE_EXHAUSTED"],
        "maxAttempts": 5,  # gRPC's maximum; the four backoffs add up to about 8 s
        "initialBackoff": "0.2s",
        "backoffMultiplier": 3,
        "maxBackoff": "6s",
    },
}
_RETRY_OPTIONS = (
    ("grpc.service_config", json.dumps({"methodConfig": [_RETRY_CONFIG]})),
    # gRPC does not retry a request larger than this buffer, and the default is 256 KiB.
    ("grpc.per_rpc_retry_buffer_size", 2**31 - 1),
)


def open_channel(settings: ClientSettings, *, retry: bool = False) -> grpc.aio.Channel:
    """Open a channel to `settings.server`. With `retry`, AnalyzeFrame is retried on overload."""
    if not settings.server:
        raise ConfigurationError("--server HOST:PORT is required")
    options = [*_CHANNEL_OPTIONS, *(_RETRY_OPTIONS if retry else ())]
    tls_paths = settings.server_ca, settings.client_cert, settings.client_key
    if settings.server_tls or any(tls_paths):
        credentials = ClientTls(*tls_paths).create_grpc_credentials()
        return grpc.aio.secure_channel(settings.server, credentials, options)
    host = settings.server.rpartition(":")[0].strip("[]")
    if settings.token_file:
        require_loopback(host, reason="a token requires TLS: set --server-ca or --server-tls")
    require_loopback(
        host,
        reason="frames require TLS: set --server-ca or --server-tls, or --server-allow-insecure",
        allow_insecure=settings.server_allow_insecure,
    )
    return grpc.aio.insecure_channel(settings.server, options)


def build_call_metadata(settings: ClientSettings) -> list[tuple[str, str]]:
    """Return the metadata to send with every call: the bearer token, if there is one."""
    if not settings.token_file:
        return []
    return [("authorization", f"Bearer {read_secret(settings.token_file)}")]
