"""Decides when a finding has persisted long enough to alert a clinician."""

import math
from dataclasses import dataclass

ALERT_DELAY_MS = 130  # the fifth frame at 30 frames per second
MAX_FLICKER_MS = 50  # an absence up to this long does not restart the alert delay
MAX_ABSENCE_MS = 1500  # a finding that returns after a longer absence is a new finding


@dataclass
class AlertTimer:
    """Debounces one finding. It counts time, not frames, so it is independent of the frame rate."""

    last_detected_ms: float = -math.inf
    run_start_ms: float | None = None
    is_alerting: bool = False

    def record_detection(self, is_detected: bool, time_ms: float) -> None:
        """Updates `is_alerting` with whether the frame at `time_ms` shows the finding."""
        if self.is_expired(time_ms):
            self.run_start_ms, self.is_alerting = None, False
        if is_detected:
            self.last_detected_ms = time_ms
            if self.run_start_ms is None:
                self.run_start_ms = time_ms
            self.is_alerting |= time_ms - self.run_start_ms >= ALERT_DELAY_MS
        elif time_ms - self.last_detected_ms > MAX_FLICKER_MS:
            self.run_start_ms = None

    def is_expired(self, time_ms: float) -> bool:
        """Returns whether the finding has been absent for more than `MAX_ABSENCE_MS`."""
        return time_ms - self.last_detected_ms > MAX_ABSENCE_MS
