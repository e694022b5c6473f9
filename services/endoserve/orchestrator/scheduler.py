"""Decides when a frame enters the pipeline: live frames at once, others round-robin by caller."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal, NamedTuple

from endoserve.errors import OverloadError
from endoserve.streams.processor import MAX_CONCURRENT_LIVE_FRAMES

COST_SMOOTHING = 0.1  # weight of the newest sample in the moving average
LATENCY_SAFETY_FACTOR = 1.3
DEADLINE_MISS_MEMORY_S = 60
DEADLINE_MISS_MARGIN_S = 0.01  # a client's cancellation can arrive just before its deadline
RAMP_UP_STEP_S = 10

type RejectionReason = Literal["frames", "bytes", "streams", "deadline", "fair_share"]


class RejectionError(OverloadError):
    """An OverloadError that names the limit that was reached, as a metric label."""

    def __init__(self, reason: RejectionReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _Waiter(NamedTuple):
    future: asyncio.Future[bool]  # True to start, False if evicted
    on_eviction: Callable[[], None] | None  # None if the frame must not be evicted


class FrameScheduler:
    """Limits the frames in the pipeline to `concurrency`, which only live frames may exceed.

    The pipeline's own queues are first-in, first-out. Keeping them short is what lets a live frame
    overtake a backlog. A running frame cannot be preempted, so when a live stream opens or drops a
    frame, other frames are cut back to one at a time, with pauses. They regain one step for each
    RAMP_UP_STEP_S without a drop. Times are on the event loop's clock.
    """

    def __init__(self, concurrency: int) -> None:
        self.live_stream_count = 0
        self.frame_cost_s = 0.0  # busy time per frame: the inverse of throughput
        self._concurrency = concurrency
        self._live_frame_count = 0
        self._running_counts: Counter[str] = Counter()
        self._queues: dict[str, deque[_Waiter]] = {}  # in round-robin order, never empty
        self._interval_start = 0.0
        self._last_miss_time = self._ramp_up_start = -math.inf
        self._pause: asyncio.TimerHandle | None = None

    @property
    def running_count(self) -> int:
        """The number of frames in the pipeline."""
        return self._live_frame_count + self._running_counts.total()

    @property
    def waiting_count(self) -> int:
        """The number of frames that wait for the pipeline."""
        return sum(map(len, self._queues.values()))

    def check_deadline(self, caller_id: str, deadline: float, arriving_count: int = 0) -> None:
        """Raise RejectionError unless one more frame of `caller_id` should finish by `deadline`.

        `arriving_count` frames have been admitted, but have not been received yet.
        """
        now = asyncio.get_running_loop().time()
        round_count = len(self._queues.get(caller_id, ())) + 1
        queued_count = sum(min(len(queue), round_count) for queue in self._queues.values())
        ahead_count = self.running_count + queued_count + arriving_count
        # A backend may have capacity that no measurement has shown yet, so a frame that can start
        # at once is given the chance, unless that has recently failed.
        is_optimistic = now - self._last_miss_time > DEADLINE_MISS_MEMORY_S
        if not ahead_count or (is_optimistic and ahead_count < self._concurrency):
            return
        latency_s = LATENCY_SAFETY_FACTOR * self.frame_cost_s * (ahead_count + 1)
        if now + latency_s > deadline:
            raise RejectionError(
                "deadline",
                f"the deadline is in {1000 * (deadline - now):.0f} ms, but the estimated latency "
                f"behind {ahead_count} frames is {1000 * latency_s:.0f} ms",
            )

    def find_caller_to_evict(self, caller_id: str | None) -> str | None:
        """Return the caller with the most frames, if it has two more than `caller_id`.

        A live stream passes None, and outranks every caller.
        """
        candidates = (
            candidate
            for candidate, queue in self._queues.items()
            if any(waiter.on_eviction and not waiter.future.done() for waiter in queue)
        )
        heaviest = max(candidates, key=self._count_frames, default=None)
        if heaviest is None or caller_id is None:
            return heaviest
        is_unfair = self._count_frames(heaviest) > self._count_frames(caller_id) + 1
        return heaviest if is_unfair else None

    def evict_frame(self, caller_id: str | None) -> bool:
        """Reject the newest waiting frame of `find_caller_to_evict`, or return False."""
        if (heaviest := self.find_caller_to_evict(caller_id)) is None:
            return False
        for waiter in reversed(self._queues[heaviest]):
            if waiter.on_eviction and not waiter.future.done():
                self._remove_waiter(heaviest, waiter)
                waiter.future.set_result(False)
                waiter.on_eviction()
                break
        return True

    @contextmanager
    def register_live_stream(self) -> Iterator[None]:
        """Reserve capacity for a live stream, also between its frames."""
        self.live_stream_count += 1
        self.restart_ramp_up()
        try:
            yield
        finally:
            self.live_stream_count -= 1
            self._start_waiters()

    def restart_ramp_up(self) -> None:
        """Cut back the frames that are not live. Call it when a live frame is dropped."""
        self._ramp_up_start = asyncio.get_running_loop().time()

    @asynccontextmanager
    async def schedule_live_frame(self) -> AsyncIterator[None]:
        """Count a live frame as running. It never waits: each stream limits its own frames."""
        self._record_start()
        self._live_frame_count += 1
        try:
            yield
        finally:
            self._live_frame_count -= 1
            self._record_finish()

    @asynccontextmanager
    async def schedule_frame(
        self,
        caller_id: str,
        deadline: float = math.inf,
        max_wait_s: float = math.inf,
        on_eviction: Callable[[], None] | None = None,
    ) -> AsyncIterator[None]:
        """Wait until the frame may enter the pipeline, and count it as running.

        Raises RejectionError if the wait is too long. A frame with `on_eviction` may also be
        rejected in favor of another caller, and `on_eviction` then releases its resources at once.
        """
        loop = asyncio.get_running_loop()
        waiter = _Waiter(loop.create_future(), on_eviction)
        self._queues.setdefault(caller_id, deque()).append(waiter)
        try:
            self._start_waiters()
            if not waiter.future.done():
                latest_start = deadline - self.frame_cost_s * self.running_count
                await self._wait_for_start(waiter, min(latest_start, loop.time() + max_wait_s))
            yield
        finally:
            if waiter.future.cancelled() or not waiter.future.done():
                self._remove_waiter(caller_id, waiter)
            elif waiter.future.result():
                if loop.time() > deadline - DEADLINE_MISS_MARGIN_S:
                    self._last_miss_time = loop.time()
                self._running_counts -= Counter([caller_id])
                if self.live_stream_count and not self._count_ramp_up_steps() and not self._pause:
                    self._pause = loop.call_later(2 * self.frame_cost_s, self._end_pause)
                self._record_finish()

    async def _wait_for_start(self, waiter: _Waiter, latest_start: float) -> None:
        try:
            async with asyncio.timeout_at(None if math.isinf(latest_start) else latest_start):
                is_started = await waiter.future
        except TimeoutError:
            raise RejectionError("deadline", "the frame timed out in the queue") from None
        if not is_started:
            raise RejectionError("fair_share", "the queue is full, and this caller holds the most")

    def _count_frames(self, caller_id: str) -> int:
        return self._running_counts[caller_id] + len(self._queues.get(caller_id, ()))

    def _remove_waiter(self, caller_id: str, waiter: _Waiter) -> None:
        if waiter in (queue := self._queues.get(caller_id, deque())):
            queue.remove(waiter)
            if not queue:
                del self._queues[caller_id]

    def _count_ramp_up_steps(self) -> int:
        return int((asyncio.get_running_loop().time() - self._ramp_up_start) / RAMP_UP_STEP_S)

    def _end_pause(self) -> None:
        self._pause = None
        self._start_waiters()

    def _has_free_slot(self) -> bool:
        if self.running_count >= self._concurrency:
            return False
        if not self.live_stream_count:
            return True
        unreserved_count = self._concurrency - MAX_CONCURRENT_LIVE_FRAMES * self.live_stream_count
        shared_limit = max(1, min(unreserved_count, self._count_ramp_up_steps()))
        return not self._pause and self._running_counts.total() < shared_limit

    def _start_waiters(self) -> None:
        while self._queues and self._has_free_slot():
            caller_id = next(iter(self._queues))
            queue = self._queues.pop(caller_id)
            waiter = queue.popleft()
            if queue:
                self._queues[caller_id] = queue
            if not waiter.future.done():
                self._record_start()
                self._running_counts[caller_id] += 1
                waiter.future.set_result(True)

    def _record_start(self) -> None:
        if not self.running_count:
            self._interval_start = asyncio.get_running_loop().time()

    def _record_finish(self) -> None:
        now = asyncio.get_running_loop().time()
        interval_s, self._interval_start = now - self._interval_start, now
        weight = COST_SMOOTHING if self.frame_cost_s else 1
        self.frame_cost_s += weight * (interval_s - self.frame_cost_s)
        self._start_waiters()
