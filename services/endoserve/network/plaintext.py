"""The policy for unsecured connections: loopback only, unless the operator overrides it."""

from endoserve.errors import ConfigurationError
from endoserve.network.addresses import is_loopback


def require_loopback(host: str, *, reason: str, allow_insecure: bool = False) -> None:
    """Raises `ConfigurationError` unless `host` is loopback or `allow_insecure` is set.

    `reason` ends the error message: it says what must be protected, and by which settings.
    """
    if not (allow_insecure or is_loopback(host)):
        raise ConfigurationError(f"host {host!r} is not a loopback address: {reason}")
