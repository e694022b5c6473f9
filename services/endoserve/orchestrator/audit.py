"""The audit log: one JSON line on stdout for each call."""

import json
import os
import queue
import threading
from contextlib import suppress
from datetime import UTC, datetime

from endoserve.models.card import ModelCard
from endoserve.orchestrator.authentication import Caller

MAX_QUEUED_LINES = 20_000
_STDOUT_DESCRIPTOR = 1


class AuditLog:
    """Writes from its own thread, so that a blocked stdout cannot block the event loop."""

    def __init__(self, cards: list[ModelCard]) -> None:
        self.lost_line_count = 0
        self._model_versions = {card.name: card.version for card in cards}
        self._lines: queue.Queue[bytes | None] = queue.Queue(MAX_QUEUED_LINES)
        self._writer = threading.Thread(target=self._write_lines, name="audit", daemon=True)
        self._writer.start()

    def record_call(
        self,
        method: str,
        caller: Caller,
        principal: str | None,
        request_id: str,
        outcome: str,
        latency_s: float,
    ) -> None:
        """Queue a call's line. If the queue is full, count the line as lost."""
        record = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": request_id,
            "method": method,
            "who": principal,
            "certificate": caller.certificate_name,
            "peer": caller.peer,
            "outcome": outcome,
            "latency_ms": round(1000 * latency_s, 1),
            "models": self._model_versions,
        }
        try:
            self._lines.put_nowait(json.dumps(record).encode() + b"\n")
        except queue.Full:
            self.lost_line_count += 1

    def close(self) -> None:
        """Flush the queued lines, waiting at most 3 s for a blocked stdout."""
        with suppress(queue.Full):
            self._lines.put(None, timeout=1)
        self._writer.join(2)

    def _write_lines(self) -> None:
        while line := self._lines.get():
            try:
                # A write blocked in sys.stdout would hold its lock, and block interpreter exit.
                os.write(_STDOUT_DESCRIPTOR, line)
            except OSError:
                self.lost_line_count += 1
