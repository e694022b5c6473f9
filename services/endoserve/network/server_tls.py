"""TLS for this service's gRPC and HTTP ports, with certificate rotation."""

import logging
import ssl
from pathlib import Path

import grpc

from endoserve.errors import ConfigurationError
from endoserve.network.certificates import is_chain_anchored

logger = logging.getLogger(__name__)


class ServerTls:
    """Serves a certificate, and rereads its files on each connection, so rotation needs no restart.

    `client_ca` enables mutual TLS.
    """

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert_path, self._key_path, self._client_ca_path = cert, key, client_ca
        try:
            self._load_certificate(self._read_pems())
        except OSError as error:
            paths = ", ".join(str(path) for path in (cert, key, client_ca) if path)
            raise ConfigurationError(f"cannot load the TLS files {paths}: {error}") from None
        self._initial_client_ca_pem = self.client_ca_pem
        self._has_client_ca_changed = False
        self._last_reload_error = ""

    @property
    def certificate_pem(self) -> bytes:
        """The certificate chain that is being served."""
        return self._pems[1]

    @property
    def client_ca_pem(self) -> bytes:
        """The CA bundle that clients are verified against. Empty without mutual TLS."""
        return self._pems[2]

    def is_client_trusted(self, chain_pem: bytes) -> bool:
        """Returns whether a chain that a handshake accepted still leads to the client CA.

        An open connection or a resumed session can outlive the CA that verified it.
        """
        return not self._has_client_ca_changed or is_chain_anchored(chain_pem, self.client_ca_pem)

    def create_grpc_credentials(self) -> grpc.ServerCredentials:
        """Returns credentials for a gRPC port. `client_ca` makes a client certificate mandatory."""
        served_pems = self._pems

        def fetch_changed_configuration() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served_pems
            self.reload_files()
            if served_pems is self._pems:
                return None
            served_pems = self._pems
            return self._build_grpc_configuration()

        return grpc.dynamic_ssl_server_credentials(
            self._build_grpc_configuration(),
            fetch_changed_configuration,  # type: ignore[arg-type]
            require_client_authentication=bool(self._client_ca_path),
        )

    def create_ssl_context(self) -> ssl.SSLContext:
        """Returns a context for an HTTPS port.

        A client certificate is optional in the handshake, because health probes have none.
        """

        def select_current_context(
            connection: ssl.SSLObject, _server_name: str | None, _context: ssl.SSLContext
        ) -> None:
            self.reload_files()
            connection.context = self._context

        listener_context = self._build_context()
        if self._client_ca_path:  # a ticket omits the intermediates that is_client_trusted needs
            listener_context.options |= ssl.OP_NO_TICKET
            listener_context.num_tickets = 0
        listener_context.sni_callback = select_current_context
        return listener_context

    def reload_files(self) -> None:
        """Loads the files if they changed. Keeps the previous ones if the new ones are invalid."""
        try:
            if (pems := self._read_pems()) != self._pems:
                self._has_client_ca_changed |= pems[2] != self._initial_client_ca_pem
                self._load_certificate(pems)
            self._last_reload_error = ""
        except OSError as error:  # for example, only one of the files has been rotated so far
            if str(error) != self._last_reload_error:
                self._last_reload_error = str(error)
                logger.warning("cannot reload the certificate; keeping the previous one: %s", error)

    def _build_grpc_configuration(self) -> grpc.ServerCertificateConfiguration:
        key, cert, client_ca = self._pems
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca or None)

    def _read_pems(self) -> list[bytes]:
        paths = self._key_path, self._cert_path, self._client_ca_path
        return [path.read_bytes() if path else b"" for path in paths]

    def _build_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cert_path, self._key_path)
        if self._client_ca_path:
            context.load_verify_locations(self._client_ca_path)
            context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def _load_certificate(self, pems: list[bytes]) -> None:
        self._context = self._build_context()  # raises unless the key matches the certificate
        self._pems = pems
