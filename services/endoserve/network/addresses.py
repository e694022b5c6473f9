"""Parsing, formatting and classification of network addresses."""

import ipaddress
import re

from endoserve.errors import ConfigurationError

MAX_PORT = 65535


def parse_addresses(addresses: str) -> list[tuple[str, int]]:
    """Parses comma-separated HOST:PORT addresses. An IPv6 host loses its brackets."""
    parsed = []
    for address in addresses.split(","):
        host, _, port = address.strip().rpartition(":")
        if not host or not port.isdecimal() or int(port) > MAX_PORT or "/" in host:
            raise ConfigurationError(
                f"address must be HOST:PORT, with a port up to {MAX_PORT}; got {address!r}"
            )
        parsed.append((host.strip("[]"), int(port)))
    return parsed


def format_address(host: str, port: int) -> str:
    """Returns HOST:PORT, with brackets around an IPv6 host."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Returns whether `host` is `localhost` or a loopback IP address, without resolving it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_domain_name(host: str) -> bool:
    """Returns whether `host` can be registered in DNS: it has a dot, and is no IPv4 address."""
    return "." in host and not re.fullmatch(r"\d+(\.\d+){3}", host)
