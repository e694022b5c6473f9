"""Maps a video's timestamps to a continuous clock, and finds the gaps in it."""

from collections import Counter

from endoserve.frames.omission import Omission, OmissionKind

# A recorder that drops a few frames leaves no gap worth reporting.
MIN_GAP_S = 0.25
MIN_GAP_FRAME_COUNT = 4
MIN_REGULAR_FRACTION = 0.8  # of the frame intervals, for the frame rate to count as constant
MIN_CLOCK_RESET_S = 60  # a longer jump to a key frame starts a joined recording
MAX_GAP_COUNT = 20


class Timeline:
    """A clock that starts at zero and never runs backward."""

    def __init__(self, frame_interval_s: float, can_reset: bool) -> None:
        """`can_reset` is set for containers that may be joined by concatenating files."""
        self.frame_interval_s = frame_interval_s
        self.time_s = -frame_interval_s
        self._can_reset = can_reset
        self._offset_s: float | None = None
        self._last_timestamp_s: float | None = None
        self._interval_counts_ms = Counter[int]()
        self._jumps: list[tuple[float, float]] = []

    def set_origin(self, timestamp_s: float) -> None:
        """Maps `timestamp_s` to zero, unless a frame has already fixed the clock."""
        if self._offset_s is None:
            self._offset_s = -timestamp_s

    def advance_time(self, timestamp_s: float | None, is_key_frame: bool = False) -> float:
        """Returns the time of the next frame, given its timestamp if it has one."""
        expected_s = self.time_s + self.frame_interval_s
        is_stalled = timestamp_s == self._last_timestamp_s
        self._last_timestamp_s = timestamp_s
        if timestamp_s is None or is_stalled:
            self.time_s = expected_s
            return self.time_s
        time_s = None if self._offset_s is None else timestamp_s + self._offset_s
        if time_s is None or self._is_reset(time_s, is_key_frame):
            self._offset_s, time_s = expected_s - timestamp_s, expected_s
        time_s = max(time_s, self.time_s, 0)
        self._interval_counts_ms[round(1000 * (time_s - self.time_s))] += 1
        if time_s - self.time_s > 1.5 * self.frame_interval_s:
            self._jumps.append((self.time_s, time_s))
        self.time_s = time_s
        return time_s

    def _is_reset(self, time_s: float, is_key_frame: bool) -> bool:
        step_s = time_s - self.time_s
        if not is_key_frame:  # a small step backward is jitter, or follows a damaged frame
            return step_s < -1
        return step_s < -self.frame_interval_s / 2 or (
            self._can_reset and step_s > MIN_CLOCK_RESET_S
        )

    def find_gaps(self, is_data_lost: bool) -> list[Omission]:
        """Returns the intervals without frames.

        At a variable frame rate a long interval is normal, so it counts only if `is_data_lost`.
        """
        if not self._jumps:
            return []
        ((usual_ms, _),) = self._interval_counts_ms.most_common(1)
        regular_count = sum(
            count
            for interval_ms, count in self._interval_counts_ms.items()
            if abs(interval_ms - usual_ms) <= 0.25 * usual_ms
        )
        is_constant = regular_count >= MIN_REGULAR_FRACTION * self._interval_counts_ms.total()
        if not (is_constant or is_data_lost):
            return []
        usual_s = usual_ms / 1000 or self.frame_interval_s
        min_gap_s = usual_s / 2 if is_data_lost else max(MIN_GAP_S, MIN_GAP_FRAME_COUNT * usual_s)
        gaps = [(max(start_s + usual_s, 0), end_s) for start_s, end_s in self._jumps]
        gaps = [(start_s, end_s) for start_s, end_s in gaps if end_s - start_s >= min_gap_s]
        omissions = [_build_gap(*gap) for gap in gaps[:MAX_GAP_COUNT]]
        if others := gaps[MAX_GAP_COUNT:]:
            total_s = sum(end_s - start_s for start_s, end_s in others)
            message = f"the video has {len(others)} further gaps, of {total_s:.1f} s in total"
            omissions.append(Omission(OmissionKind.GAP, message, None, 1000 * total_s))
        return omissions


def _build_gap(start_s: float, end_s: float) -> Omission:
    """Describes an interval without frames."""
    message = f"the video has no frames from {start_s:.2f} s to {end_s:.2f} s"
    return Omission(OmissionKind.GAP, message, 1000 * start_s, 1000 * (end_s - start_s))
