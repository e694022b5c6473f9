"""The latencies and outcomes of one load trial."""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np


def compute_percentile(values: list[float], percent: float) -> float | None:
    """Returns the percentile rounded to two decimals, or None if `values` is empty."""
    return round(float(np.percentile(values, percent)), 2) if values else None


@dataclass
class Measurement:
    """Accumulates one trial's results.

    Latency is measured from a frame's scheduled time, not its actual send time, so that a backlog
    in the sender is counted (this avoids coordinated omission). A rejection is measured from its
    send time, because the sender's backlog is no part of it.
    """

    room_count: int
    latencies_ms: list[float] = field(default_factory=list)
    completion_times_s: list[float] = field(default_factory=list)
    rejection_latencies_ms: list[float] = field(default_factory=list)
    send_delays_ms: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    started_at: float = field(default_factory=time.perf_counter)
    duration_s: float = 0
    generator_cpu_fraction: float = 0

    def record_outcome(self, outcome: str, scheduled_at: float, sent_at: float) -> None:
        """Counts one frame. `outcome` is "OK", a gRPC status name or a FrameOutcome name."""
        now = time.perf_counter()
        self.outcomes[outcome] += 1
        if outcome == "OK":
            self.latencies_ms.append(1000 * (now - scheduled_at))
            self.completion_times_s.append(now - self.started_at)
        elif outcome == "RESOURCE_EXHAUSTED":
            self.rejection_latencies_ms.append(1000 * (now - sent_at))

    @property
    def frames_per_second(self) -> float:
        """The rate of successful frames."""
        return len(self.latencies_ms) / self.duration_s

    @property
    def lost_fraction(self) -> float:
        """The fraction of frames whose outcome was not "OK"."""
        return 1 - self.outcomes["OK"] / max(1, self.outcomes.total())

    @property
    def median_ms(self) -> float:
        """The median latency of successful frames, or NaN if there were none."""
        return compute_percentile(self.latencies_ms, 50) or float("nan")

    def format_latency(self) -> str:
        """Returns the median and p95 latency as text."""
        return f"median {self.median_ms:.1f} ms, p95 {compute_percentile(self.latencies_ms, 95)} ms"
