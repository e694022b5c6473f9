"""The server's log on stderr, as text or JSON, with the id of the current request."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from endoserve.settings import ServerSettings

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        first_line, *other_lines = super().formatMessage(record).split("\n")
        if request_id := current_request_id.get():
            first_line += f" request_id={request_id}"
        return "\n".join([first_line, *other_lines])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": super().format(record),
            "request_id": current_request_id.get(),
        }
        return json.dumps(fields)


def create_log_formatter(settings: ServerSettings) -> logging.Formatter:
    """Create the formatter for `settings.log_format`."""
    if settings.log_format == "json":
        return _JsonFormatter()
    return _TextFormatter("%(asctime)s %(levelname)s %(message)s")


def configure_logging(settings: ServerSettings) -> None:
    """Send records of `settings.log_level` and higher, and Python's warnings, to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(create_log_formatter(settings))
    # Libraries never log below INFO: their debug messages may quote a file's headers.
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler])
    logging.getLogger("endoserve").setLevel(level)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it quotes malformed requests
    logging.captureWarnings(True)
