"""Bearer tokens, loaded from a file that may be replaced while the service runs."""

import hashlib
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from endoserve.errors import ConfigurationError, UnauthenticatedError

logger = logging.getLogger(__name__)
MIN_TOKEN_LENGTH = 16


class _TokenEntry(NamedTuple):
    principal: str
    expiry: datetime | None


def _hash_token(token: str) -> bytes:
    # The time of a lookup by hash reveals nothing about the token.
    return hashlib.sha256(token.encode(errors="replace")).digest()


class TokenStore:
    """Each line of the file is `NAME TOKEN`, or `NAME TOKEN EXPIRY` with an ISO 8601 time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content: bytes | None = path.read_bytes()
        self._entries = self._parse_entries(self._content, strict=True)
        if not self._entries:
            raise ConfigurationError(f"{path} contains no token")

    def verify_authorization(self, authorization: str | None) -> str:
        """Return the name of the token in an `authorization` header, or raise."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("send `authorization: Bearer TOKEN`")
        if not (entry := self._entries.get(_hash_token(token.strip()))):
            raise UnauthenticatedError("the token is unknown")
        if entry.expiry and entry.expiry <= datetime.now(UTC):
            raise UnauthenticatedError("the token has expired")
        return entry.principal

    def get_expiries(self) -> dict[str, datetime]:
        """Return when each name's last token expires. A name with a permanent token is omitted."""
        expiries: dict[str, datetime] = {}
        for principal, expiry in self._entries.values():
            if expiry:
                expiries[principal] = max(expiry, expiries.get(principal, expiry))
        permanent_names = {entry.principal for entry in self._entries.values() if not entry.expiry}
        return {name: expiry for name, expiry in expiries.items() if name not in permanent_names}

    def reload_file(self) -> None:
        """Load the file if it changed.

        An invalid line is logged and skipped, so that it cannot keep a revoked token valid. An
        unreadable file revokes every token.
        """
        try:
            content = self._path.read_bytes()
        except OSError:
            content = None
        if content != self._content:
            self._content = content
            self._entries = self._parse_entries(content or b"", strict=False)
            logger.info("%d tokens loaded", len(self._entries))

    def _parse_entries(self, content: bytes, *, strict: bool) -> dict[bytes, _TokenEntry]:
        entries = {}
        for line_number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                principal, token, *expiry_parts = line.split()
                expiry = datetime.fromisoformat(" ".join(expiry_parts)) if expiry_parts else None
                if len(token) < MIN_TOKEN_LENGTH:
                    raise ValueError
            except ValueError:
                message = (
                    f"{self._path}, line {line_number}: expected NAME TOKEN [EXPIRY], with a token "
                    f"of {MIN_TOKEN_LENGTH} characters or more and an ISO 8601 expiry"
                )
                if strict:
                    raise ConfigurationError(message) from None
                logger.error("%s", message)
            else:
                expiry = expiry and expiry.replace(tzinfo=expiry.tzinfo or UTC)
                entries[_hash_token(token)] = _TokenEntry(principal, expiry)
        return entries
