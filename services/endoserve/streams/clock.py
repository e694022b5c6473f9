"""Converts the timestamps that a sender gives into a stream time that keeps advancing.

Alerts, freezes and coverage are measured in time, so a faulty clock must not suppress them.

| the timestamps | the stream time |
| --- | --- |
| are missing, or stall | advances by the arrival interval if live, or else by the frame interval |
| repeat or go back for a few frames | is held, since the frames are probably reordered |
| are in seconds | follows them, converted to ms |
| step back, or implausibly far forward | continues, and follows them from there |
| jump forward | follows them: the gap was not analyzed, unless the next frame jumps back |
| outrun a live stream on every frame, as in microseconds | advances by the arrival interval |
| are too far apart for video, and not live | follows them, and the stream fails with the cause |
"""

import statistics
from collections import deque
from itertools import pairwise
from time import monotonic
from typing import NamedTuple

from endoserve.errors import BadInputError
from endoserve.models.modality import Modality
from endoserve.streams.account import GAP_FACTOR, INTERVAL_WINDOW, MAX_FRAME_DURATION_MS, MIN_GAP_MS

DEFAULT_FRAME_RATES_HZ: dict[Modality, float] = {"colonoscopy": 30.0, "capsule": 2.0}
CLOCK_RESET_MS = 1000  # a larger backward step is a clock reset, not a reordered frame
MAX_HELD_FRAMES = 3  # more consecutive frames without progress are a stalled clock
MIN_INTERVAL_MS = 0.999  # no endoscope exceeds 1000 frames per second
MIN_ESTIMATED_INTERVAL_MS = 1000 / 60  # an underestimate would delay alerts
MAX_RECORDED_GAP_MS = 24 * 3600 * 1000  # longer than any examination
MAX_LIVE_BUFFER_MS = 60_000  # a live gap can exceed the arrival interval only by buffering
MAX_TIMESTAMP_MS = 1e15  # 30,000 years; above it, a float64 cannot resolve a frame interval
# Below the interval of 240 and of 35 frames per second, respectively, in microseconds.
MAX_TYPICAL_INTERVALS_MS: dict[Modality, float] = {"colonoscopy": 4000, "capsule": 25_000}
MIN_VALIDATED_INTERVALS = 30
MIN_VALIDATED_INTERVALS_AT_END = 4


class FrameTime(NamedTuple):
    """A frame's stream time."""

    time_ms: float
    follows_false_gap: bool = False  # the previous frame's forward jump was a wrong timestamp


class StreamClock:
    """Assigns each frame of a stream a time that never decreases."""

    def __init__(self, modality: Modality, *, live: bool) -> None:
        self._is_live = live
        self._default_interval_ms = 1000 / DEFAULT_FRAME_RATES_HZ[modality]
        self._intervals_ms = deque[float](maxlen=INTERVAL_WINDOW)
        self._timestamps = deque[float](maxlen=MAX_HELD_FRAMES + 2)  # the latest, as sent
        self._scale = 1.0  # a frame's time is its timestamp * scale + offset
        self._offset_ms = 0.0
        self._time_ms = 0.0
        self._estimate_ms = 0.0  # the current frame's time, if its timestamp is not usable
        self._stalled_frame_count = 0
        self._last_arrival_s: float | None = None
        self._was_ahead_of_arrival = False
        self._max_typical_interval_ms = MAX_TYPICAL_INTERVALS_MS[modality]
        self._followed_ticks_ms = deque[float](maxlen=MIN_VALIDATED_INTERVALS)

    def assign_time(self, timestamp: float | None) -> FrameTime:
        """Returns the next frame's time. `timestamp` is its `time_ms` as sent, if it has one."""
        previous_arrival_s, self._last_arrival_s = self._last_arrival_s, monotonic()
        if timestamp is not None and not abs(timestamp) < MAX_TIMESTAMP_MS:  # or it is NaN
            timestamp = None
        if timestamp is not None:
            self._timestamps.append(timestamp)
        if previous_arrival_s is None:
            return self._advance_to(timestamp or 0.0)

        arrival_interval_ms = 1000 * (self._last_arrival_s - previous_arrival_s)
        self._estimate_ms += arrival_interval_ms if self._is_live else self._get_interval_ms()
        if timestamp is None:
            return self._advance_to(self._estimate_ms)
        if self._is_live and self._detect_fast_clock(arrival_interval_ms):
            return self._resynchronize_clock(timestamp, follows_false_gap=True)
        max_gap_ms = (
            arrival_interval_ms + MAX_LIVE_BUFFER_MS if self._is_live else MAX_RECORDED_GAP_MS
        )
        return self._follow_timestamp(timestamp, max_gap_ms)

    def validate_intervals(self, min_count: int = MIN_VALIDATED_INTERVALS) -> None:
        """Raises BadInputError if the recent intervals are typically too long to track a finding.

        It does nothing before `min_count` intervals. The unit is not guessed: a sparse recording
        taken for microseconds would be reported as fully analyzed.
        """
        if self._is_live or len(self._followed_ticks_ms) < min_count:
            return
        interval_ms = statistics.median_low(self._followed_ticks_ms)
        if interval_ms > self._max_typical_interval_ms:
            raise BadInputError(
                f"time_ms must be in milliseconds, not microseconds or nanoseconds, and advance by "
                f"at most {self._max_typical_interval_ms:.0f} on a typical frame; got "
                f"{interval_ms:.0f}. Send frames that are really this far apart as still images"
            )

    def _detect_fast_clock(self, arrival_interval_ms: float) -> bool:
        """Returns whether the last two timestamps each advanced far more than real time did."""
        was_ahead, ticks = self._was_ahead_of_arrival, self._compute_ticks()
        max_tick_ms = arrival_interval_ms + MAX_FRAME_DURATION_MS
        self._was_ahead_of_arrival = bool(ticks) and ticks[-1] > max_tick_ms
        return was_ahead and self._was_ahead_of_arrival

    def _follow_timestamp(self, timestamp: float, max_gap_ms: float) -> FrameTime:
        if self._scale != 1 and self._are_in_milliseconds():
            self._scale = 1.0
            return self._resynchronize_clock(timestamp, follows_false_gap=True)
        if self._follows_outlier():
            return self._resynchronize_clock(timestamp, follows_false_gap=True)
        time_ms = timestamp * self._scale + self._offset_ms
        step_ms = time_ms - self._time_ms  # how far the timestamp would move the stream
        ticks = self._compute_ticks()
        tick_ms = self._scale * ticks[-1] if ticks else step_ms  # how far the sender's clock moved
        if step_ms > max_gap_ms or tick_ms < -CLOCK_RESET_MS:
            return self._resynchronize_clock(timestamp)
        if tick_ms >= MIN_INTERVAL_MS:
            self._intervals_ms.append(tick_ms / (self._stalled_frame_count + 1))
            if step_ms > 0:
                self._followed_ticks_ms.append(tick_ms)
                self._stalled_frame_count = 0
                return self._advance_to(time_ms)

        self._stalled_frame_count += 1
        if self._stalled_frame_count <= MAX_HELD_FRAMES:
            return FrameTime(self._time_ms)
        if self._are_in_seconds():
            self._scale, self._stalled_frame_count = 1000.0, 0
            self._offset_ms = self._time_ms - self._scale * self._timestamps[0]
            return self._advance_to(timestamp * self._scale + self._offset_ms)
        if tick_ms >= MIN_INTERVAL_MS:  # the clock runs again, but behind the stream
            return self._resynchronize_clock(timestamp)
        # The offset is kept, in case the clock catches up.
        return self._advance_to(self._estimate_ms)

    def _get_interval_ms(self) -> float:
        interval_ms = statistics.median_low(self._intervals_ms or [self._default_interval_ms])
        return min(max(interval_ms, MIN_ESTIMATED_INTERVAL_MS), MAX_FRAME_DURATION_MS)

    def _compute_ticks(self) -> list[float]:
        """Returns the differences between the latest timestamps, oldest first."""
        return [later - earlier for earlier, later in pairwise(self._timestamps)]

    def _follows_outlier(self) -> bool:
        """Returns whether the previous timestamp lies far from both of its neighbors."""
        if len(self._timestamps) < 3:
            return False
        *_, jump, jump_back = self._compute_ticks()
        gap_ms = max(
            MIN_GAP_MS, GAP_FACTOR * min(self._get_interval_ms(), self._default_interval_ms)
        )
        return 0 < self._scale * (jump + jump_back) <= gap_ms < self._scale * abs(jump)

    def _are_in_seconds(self) -> bool:
        """Returns whether every timestamp so far advanced, but too little to be in ms."""
        ticks = self._compute_ticks()
        is_in_range = all(MIN_INTERVAL_MS / 1000 <= tick < MIN_INTERVAL_MS for tick in ticks)
        return is_in_range and not self._intervals_ms and self._scale == 1

    def _are_in_milliseconds(self) -> bool:
        """Returns whether two consecutive frames were too far apart to be in seconds."""
        return min(self._compute_ticks()[-2:]) > MAX_FRAME_DURATION_MS / 1000

    def _resynchronize_clock(self, timestamp: float, follows_false_gap: bool = False) -> FrameTime:
        self._offset_ms = self._estimate_ms - timestamp * self._scale
        self._stalled_frame_count = 0
        return FrameTime(self._advance_to(self._estimate_ms).time_ms, follows_false_gap)

    def _advance_to(self, time_ms: float) -> FrameTime:
        self._time_ms = self._estimate_ms = time_ms
        return FrameTime(time_ms)
