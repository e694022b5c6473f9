"""Parses a live source's address.

Any part of an address can be a secret (a password, a passphrase, a stream key in the path), so no
message quotes it, and neither does `repr`.
"""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlsplit

from endoserve.errors import ConfigurationError
from endoserve.network.secrets import read_secret
from endoserve.settings import LiveSettings

_DEFAULT_OPTIONS: dict[str, dict[str, str]] = {
    "rtsp": {"rtsp_transport": "tcp", "allowed_media_types": "video"},
    "rtsps": {"allowed_media_types": "video", "tls_verify": "1"},
    "srt": {},
    "udp": {"overrun_nonfatal": "1", "buffer_size": str(8 << 20)},
}


@dataclass(frozen=True)
class SourceAddress:
    """What FFmpeg needs to open a source. `scheme` is "" for a V4L2 device."""

    scheme: str
    url: str = field(repr=False)
    options: dict[str, str] = field(repr=False)

    @property
    def name(self) -> str:
        """A description that is safe to log."""
        return f"the {self.scheme.upper()} source" if self.scheme else self.url

    @property
    def format_name(self) -> str:
        """FFmpeg's demuxer. It is never probed, so a sender cannot select a playlist format."""
        return {"": "v4l2", "rtsp": "rtsp", "rtsps": "rtsp"}.get(self.scheme, "mpegts")


def parse_source_address(text: str, settings: LiveSettings) -> SourceAddress:
    """Returns the address of a device or URL. Raises ConfigurationError if it is neither."""
    if not all("=" in option for option in settings.source_option or ()):
        raise ConfigurationError("--source-option must have the form NAME=VALUE")
    options = dict(option.split("=", 1) for option in settings.source_option or ())
    if text.startswith("/dev/"):
        return SourceAddress("", text, options)
    try:
        parts = urlsplit(text)
        has_port = parts.port is not None
    except ValueError:
        raise ConfigurationError(
            "SOURCE has an invalid host or port; percent-encode a password's special characters, "
            "or use --source-password-file"
        ) from None
    scheme = parts.scheme
    if scheme not in _DEFAULT_OPTIONS:
        raise ConfigurationError(
            "SOURCE must be a V4L2 device, such as /dev/video0, or an rtsp://, rtsps://, srt:// or "
            "udp:// address; use `endoserve analyze` for a file"
        )
    if scheme in ("srt", "udp") and not has_port:
        raise ConfigurationError(f"SOURCE must have a port, as in {scheme}://HOST:PORT")
    url = scheme + text[len(scheme) :]
    if scheme == "srt":
        options = dict(parse_qsl(parts.query.replace("+", "%2B"))) | options
    if settings.source_password_file:
        password = read_secret(settings.source_password_file)
        if scheme == "srt":
            options["passphrase"] = password
        elif scheme != "udp" and parts.username:
            host = parts.netloc.rpartition("@")[2]
            url = url.replace(parts.netloc, f"{parts.username}:{quote(password, '')}@{host}", 1)
        else:
            raise ConfigurationError("--source-password-file requires rtsp://USER@HOST or srt://")
    return SourceAddress(scheme, url, _DEFAULT_OPTIONS[scheme] | options)
