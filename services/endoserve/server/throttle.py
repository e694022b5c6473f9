"""Slows down clients that retry a rejected call without a backoff."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

RETRY_WINDOW_S = 0.025  # shorter than a video frame, so that a room's next frame is no retry
MIN_RETRY_SCORE = 4
STORM_REJECTION_COUNT = 64
STORM_WINDOW_S = 0.4
MAX_TRACKED_PEERS = 1024
MAX_DELAYED_CALLS = 64
MAX_DELAY_S = 1
DEADLINE_MARGIN_S = 0.015
SUSPENSION_S = 10


@dataclass
class _PeerHistory:
    last_rejection_time: float = -math.inf
    retry_score: int = 0  # rises with each immediate retry, and falls with any other rejection


class RejectionThrottle:
    """Delays the rejections of a connection that retries at once, while that reduces the load.

    A rejection costs about a millisecond of CPU, so a few such clients can take every core from the
    models. A delay pauses them. It has no effect on a client that sends at a high fixed rate: its
    calls accumulate, and at MAX_DELAYED_CALLS the throttle is suspended.
    """

    def __init__(self) -> None:
        self.delayed_count = 0
        self._get_history = lru_cache(MAX_TRACKED_PEERS)(lambda peer: _PeerHistory())
        self._recent_times = deque([-math.inf], STORM_REJECTION_COUNT)
        self._suspended_until = -math.inf
        self._suspended = asyncio.Event()

    async def delay_rejection(self, peer: str, time_remaining_s: float | None) -> None:
        """Return when the rejection should be sent, which is before the call's deadline."""
        loop, history = asyncio.get_running_loop(), self._get_history(peer)
        change = 1 if loop.time() - history.last_rejection_time < RETRY_WINDOW_S else -1
        history.retry_score = min(max(0, history.retry_score + change), 2 * MIN_RETRY_SCORE)
        # Once rejections saturate the CPU, even an immediate retry arrives late.
        self._recent_times.append(loop.time())
        is_storm = loop.time() - self._recent_times[0] < STORM_WINDOW_S
        is_retrying = is_storm or history.retry_score >= MIN_RETRY_SCORE
        if is_retrying and loop.time() >= self._suspended_until:
            if self.delayed_count < MAX_DELAYED_CALLS:
                await self._hold_call(math.inf if time_remaining_s is None else time_remaining_s)
            else:
                self._suspended_until = loop.time() + SUSPENSION_S
                self._suspended.set()
                self._suspended = asyncio.Event()
        history.last_rejection_time = loop.time()

    async def _hold_call(self, time_remaining_s: float) -> None:
        self.delayed_count += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(MAX_DELAY_S, time_remaining_s - DEADLINE_MARGIN_S)):
                    await self._suspended.wait()
        finally:
            self.delayed_count -= 1
