"""Creates the configured backend, importing only that backend's libraries."""

from functools import partial
from typing import TYPE_CHECKING

from endoserve.backends.backend import Backend
from endoserve.errors import ConfigurationError
from endoserve.models.store import Model
from endoserve.network.addresses import parse_addresses
from endoserve.network.plaintext import require_loopback
from endoserve.settings import PipelineSettings

if TYPE_CHECKING:
    from endoserve.backends.replicas import ConnectionFactory

DEFAULT_TRITON_ADDRESS = "127.0.0.1:8001"


def create_backend(
    settings: PipelineSettings, models: list[Model], *, low_latency: bool = False
) -> Backend:
    """Creates the backend that `settings.backend` names. `low_latency` applies to `embedded`."""
    if settings.backend == "embedded":
        if settings.backend_address:
            raise ConfigurationError(
                "--backend-address requires --backend triton or torchserve; got embedded"
            )
        from endoserve.backends.embedded import EmbeddedBackend

        return EmbeddedBackend(models, low_latency)

    from endoserve.backends.replicas import ReplicatedBackend

    if settings.backend == "torchserve" and not settings.backend_address:
        raise ConfigurationError("--backend torchserve requires --backend-address")
    addresses = settings.backend_address or DEFAULT_TRITON_ADDRESS
    connect = _build_connection_factory(settings, addresses)
    return ReplicatedBackend(addresses, [model.active_card for model in models], connect)


def _build_connection_factory(settings: PipelineSettings, addresses: str) -> ConnectionFactory:
    from endoserve.network.client_tls import ClientTls

    tls_paths = settings.backend_ca, settings.backend_cert, settings.backend_key
    tls = ClientTls(*tls_paths) if any(tls_paths) else None
    if not tls:
        for host, _ in parse_addresses(addresses):
            require_loopback(
                host,
                reason="sending frames to a model server requires TLS (--backend-ca), "
                "or --backend-allow-insecure",
                allow_insecure=settings.backend_allow_insecure,
            )
    if settings.backend == "triton":
        from endoserve.backends.triton import TritonConnection

        return partial(TritonConnection, tls=tls)

    from endoserve.backends.torchserve import TorchServeConnection, read_inference_key

    if settings.backend_token_file:
        read_inference_key(settings.backend_token_file)  # an invalid file must fail start-up
    return partial(TorchServeConnection, tls=tls, key_path=settings.backend_token_file)
