"""Compares a trial's measurement with its targets, and plots the trials."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from endoserve.serialization.files import write_atomically
from endoserve_tools.load.measurement import Measurement, compute_percentile
from endoserve_tools.load.settings import TrialSettings

MAX_GENERATOR_CPU_FRACTION = 0.9


@dataclass(frozen=True)
class BatchResult:
    """The batch client's side of a mixed trial. The field names are keys of `--json-file`."""

    frames_per_second: float
    outcomes: dict[str, int]
    capacity_frames_per_second: float
    served_fraction_of_capacity: float

    @classmethod
    def from_measurements(cls, rooms: Measurement, batch: Measurement, capacity: float) -> Self:
        """Compares the rate served to the rooms and the batch client together with `capacity`."""
        served = rooms.frames_per_second + batch.frames_per_second
        return cls(
            frames_per_second=round(batch.frames_per_second, 1),
            outcomes=dict(batch.outcomes),
            capacity_frames_per_second=round(capacity, 1),
            served_fraction_of_capacity=round(served / capacity, 3),
        )


@dataclass(frozen=True)
class TrialResult:
    """One trial's summary. The field names are the keys of `--json-file`."""

    rooms: int
    frames_per_second: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    refusal_p50_ms: float | None
    refusal_p95_ms: float | None
    outcomes: dict[str, int]
    met: bool
    generator_cpu: float
    generator_limited: bool
    batch: BatchResult | None

    @classmethod
    def from_measurement(
        cls, measurement: Measurement, settings: TrialSettings, batch: BatchResult | None = None
    ) -> Self:
        """Summarizes `measurement`, and checks it against the targets in `settings`."""
        p95_ms = compute_percentile(measurement.latencies_ms, 95)
        is_within_latency = p95_ms is not None and p95_ms <= settings.p95_ms
        # A stream's sends are also delayed by the service's backpressure, so only "open" counts.
        send_delay_ms = compute_percentile(measurement.send_delays_ms, 50) or 0
        is_behind_schedule = settings.mode == "open" and send_delay_ms > settings.p95_ms / 4
        cpu_fraction = measurement.generator_cpu_fraction
        return cls(
            rooms=measurement.room_count,
            frames_per_second=round(measurement.frames_per_second, 1),
            p50_ms=compute_percentile(measurement.latencies_ms, 50),
            p95_ms=p95_ms,
            p99_ms=compute_percentile(measurement.latencies_ms, 99),
            refusal_p50_ms=compute_percentile(measurement.rejection_latencies_ms, 50),
            refusal_p95_ms=compute_percentile(measurement.rejection_latencies_ms, 95),
            outcomes=dict(measurement.outcomes),
            met=is_within_latency and measurement.lost_fraction <= settings.max_lost,
            generator_cpu=round(cpu_fraction, 2),
            generator_limited=is_behind_schedule or cpu_fraction > MAX_GENERATOR_CPU_FRACTION,
            batch=batch,
        )

    def format_text(self) -> str:
        """Returns one line for the rooms, and one for any batch client."""
        text = (
            f"{self.rooms} rooms: {self.frames_per_second} frames/s, p50 {self.p50_ms} ms, "
            f"p95 {self.p95_ms} ms, {self.outcomes}: {'met' if self.met else 'missed'}"
        )
        if batch := self.batch:
            text += (
                f"\n  batch client: {batch.frames_per_second} frames/s, {batch.outcomes}; in total "
                f"{batch.served_fraction_of_capacity:.0%} of the capacity of "
                f"{batch.capacity_frames_per_second} frames/s"
            )
        return text


def plot_latencies(measurements: list[Measurement], target_p95_ms: float, path: Path) -> None:
    """Writes a scatter plot of each successful frame's latency over time."""
    from matplotlib.figure import Figure

    figure = Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    for trial in sorted(measurements, key=lambda measurement: measurement.room_count):
        label = f"{trial.room_count} rooms, {trial.lost_fraction:.1%} lost"
        axes.plot(trial.completion_times_s, trial.latencies_ms, ".", markersize=3, label=label)
    axes.axhline(target_p95_ms, color="black", linestyle="--", label="p95 target")
    axes.set(xlabel="time (s)", ylabel="latency from scheduled time (ms)", yscale="log")
    axes.legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
