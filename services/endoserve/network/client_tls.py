"""TLS for outgoing connections: to a model server, a PACS or another endoserve."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from endoserve.errors import ConfigurationError


@dataclass(frozen=True)
class ClientTls:
    """Holds a client's PEM files, and validates them on construction.

    Without `ca`, the system's certificate authorities are trusted. `cert` and `key` enable
    mutual TLS.
    """

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise ConfigurationError(
                "a client certificate and its key must be set together; "
                f"got cert={self.cert}, key={self.key}"
            )
        self.create_ssl_context()

    def create_grpc_credentials(self) -> grpc.ChannelCredentials:
        """Returns credentials for a gRPC channel."""
        paths = self.ca, self.key, self.cert
        return grpc.ssl_channel_credentials(
            *(path.read_bytes() if path else None for path in paths)
        )

    def create_ssl_context(self) -> ssl.SSLContext:
        """Returns a context for an HTTPS client."""
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key)
        except OSError as error:
            paths = ", ".join(str(path) for path in (self.ca, self.cert, self.key) if path)
            raise ConfigurationError(f"cannot load the TLS files {paths}: {error}") from None
        return context
