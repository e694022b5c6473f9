"""Tokens and passwords. They are read from files, because other users can see a command line."""

from pathlib import Path

from endoserve.errors import ConfigurationError


def read_secret(path: Path) -> str:
    """Returns the single line in `path`, without a byte order mark or surrounding whitespace."""
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} must be UTF-8 text") from None
    if not secret or not secret.isprintable():
        raise ConfigurationError(f"{path} must contain exactly one line, with only the secret")
    return secret
