"""Authenticates a caller by client certificate, bearer token, or both."""

from dataclasses import dataclass

from endoserve.errors import UnauthenticatedError
from endoserve.network.server_tls import ServerTls
from endoserve.orchestrator.tokens import TokenStore


@dataclass(frozen=True)
class Caller:
    """The address and credentials that a transport received with a call."""

    peer: str
    authorization: str | None
    certificate_name: str | None  # None unless the TLS handshake verified a client certificate
    certificate_chain_pem: bytes = b""  # the client's own certificate first


@dataclass(frozen=True)
class Authenticator:
    """Requires every configured credential. With none configured, it accepts every caller."""

    tokens: TokenStore | None = None
    mutual_tls: ServerTls | None = None

    @property
    def is_enabled(self) -> bool:
        """Whether callers have to present a credential."""
        return bool(self.tokens or self.mutual_tls)

    def check_certificate(self, caller: Caller) -> None:
        """Under mutual TLS, raise UnauthenticatedError unless the current CA trusts the caller."""
        if not self.mutual_tls:
            return
        if caller.certificate_name is None:
            raise UnauthenticatedError("a client certificate is required")
        if not self.mutual_tls.is_client_trusted(caller.certificate_chain_pem):
            raise UnauthenticatedError("the client certificate's CA is no longer trusted")

    def authenticate_caller(self, caller: Caller) -> str:
        """Return the caller's principal name, or raise UnauthenticatedError."""
        self.check_certificate(caller)
        if self.tokens:
            return self.tokens.verify_authorization(caller.authorization)
        return caller.certificate_name or "anonymous"
