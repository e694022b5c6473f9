"""Admission control: bounds concurrent frames, request bytes and streams, and rejects the rest."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager

from endoserve.errors import RequestTimeoutError
from endoserve.orchestrator.memory import MemoryBudget, Reservation
from endoserve.orchestrator.scheduler import FrameScheduler, RejectionError
from endoserve.settings import MEGABYTE, ServerSettings

RECEIVE_TIMEOUT_S = 10
STALLED_AFTER_S = 1
ARRIVAL_WINDOW_S = 0.1  # a request in transit for longer no longer counts as queued
STREAM_IDLE_AFTER_S = 0.5  # plus the time to transfer a frame at MIN_STREAM_BYTES_PER_S
MIN_STREAM_BYTES_PER_S = 20 * MEGABYTE


class AdmissionController:
    """Applies the limits of `settings`. Not thread-safe; times are on the event loop's clock.

    gRPC reports a request's size only after receiving all of it, so memory is reserved before each
    read from an estimate: the size of recent requests.
    """

    def __init__(self, settings: ServerSettings, concurrency: int) -> None:
        self.scheduler = FrameScheduler(concurrency)
        self.memory = MemoryBudget(settings.max_queue_mb * MEGABYTE)
        self.frame_count = self.stream_count = 0
        self._max_frames, self._max_streams = settings.max_calls, settings.max_streams
        self._max_message_bytes = settings.max_message_mb * MEGABYTE
        self._recent_request_bytes = self._recent_stream_frame_bytes = 0
        self._receive_start_times: dict[asyncio.Timeout, float] = {}

    @asynccontextmanager
    async def admit_receive(self, caller_id: str, deadline: float) -> AsyncIterator[None]:
        """Admit a unary call before its request is read, so that a rejection allocates nothing.

        A stalled sender holds no frame slot, and is timed out when another request needs its bytes.
        """
        if self.frame_count >= self._max_frames and not self.scheduler.find_caller_to_evict(
            caller_id
        ):
            raise self._create_queue_full_error()
        now, start_times = asyncio.get_running_loop().time(), self._receive_start_times
        arriving_count = sum(now - start < ARRIVAL_WINDOW_S for start in start_times.values())
        self.scheduler.check_deadline(caller_id, deadline, arriving_count)
        if not self.memory.has_room(self._recent_request_bytes):
            for timeout, start_time in start_times.items():
                if now - start_time > STALLED_AFTER_S and not timeout.expired():
                    timeout.reschedule(now)
        with self._reserve_bytes(caller_id, self._recent_request_bytes):
            timeout = asyncio.timeout(RECEIVE_TIMEOUT_S)
            try:
                async with timeout:
                    start_times[timeout] = now
                    yield
            except TimeoutError:
                raise RequestTimeoutError("timed out while receiving the request") from None
            finally:
                del start_times[timeout]

    @asynccontextmanager
    async def admit_frame(
        self,
        caller_id: str,
        size_bytes: int,
        deadline: float = math.inf,
        max_wait_s: float = math.inf,
    ) -> AsyncIterator[None]:
        """Hold a frame slot and `size_bytes`, and wait until the frame may enter the pipeline."""
        self._recent_request_bytes = _update_estimate(self._recent_request_bytes, size_bytes)
        self.scheduler.check_deadline(caller_id, deadline)
        with ExitStack() as resources:
            resources.enter_context(self._hold_frame_slot(caller_id))
            resources.enter_context(self._reserve_bytes(caller_id, size_bytes))
            async with self.scheduler.schedule_frame(
                caller_id, deadline, max_wait_s, on_eviction=resources.close
            ):
                yield

    @contextmanager
    def admit_stream(self) -> Iterator[None]:
        """Hold a stream slot."""
        if self.stream_count >= self._max_streams:
            message = f"the limit of {self._max_streams} open streams is reached"
            raise RejectionError("streams", message)
        self.stream_count += 1
        try:
            yield
        finally:
            self.stream_count -= 1
            if not self.stream_count:
                self._recent_stream_frame_bytes = 0

    @asynccontextmanager
    async def admit_stream_read(
        self, reservation: Reservation, expected_bytes: int, caller_id: str, *, is_live: bool
    ) -> AsyncIterator[None]:
        """Wait until `reservation` holds room for a stream's next request. This is backpressure.

        `expected_bytes` is the size of the stream's previous frame, or 0. A stream that then sends
        nothing loses the reservation, so that it cannot block other callers.
        """

        def estimate_size() -> int:
            largest_bytes = min(self._max_message_bytes, self.memory.max_bytes // 2)
            return expected_bytes or self._recent_stream_frame_bytes or largest_bytes

        self._evict_until(
            lambda: self.memory.has_room(estimate_size()), None if is_live else caller_id
        )
        await self.memory.wait_for_room(reservation, estimate_size, is_live=is_live)
        known_bytes = expected_bytes or self._recent_stream_frame_bytes
        idle_after_s = STREAM_IDLE_AFTER_S + known_bytes / MIN_STREAM_BYTES_PER_S
        expiry = asyncio.get_running_loop().call_later(idle_after_s, reservation.release)
        try:
            yield
        finally:
            expiry.cancel()

    def record_stream_frame(self, size_bytes: int) -> None:
        """Update the estimate for streams that have not sent a frame yet."""
        recent_bytes = self._recent_stream_frame_bytes
        self._recent_stream_frame_bytes = _update_estimate(recent_bytes, size_bytes)

    def _evict_until(self, is_satisfied: Callable[[], bool], caller_id: str | None) -> bool:
        while not is_satisfied():
            if not self.scheduler.evict_frame(caller_id):
                return False
        return True

    def _create_queue_full_error(self) -> RejectionError:
        return RejectionError("frames", f"the queue is full, with {self.frame_count} frames")

    @contextmanager
    def _hold_frame_slot(self, caller_id: str) -> Iterator[None]:
        if not self._evict_until(lambda: self.frame_count < self._max_frames, caller_id):
            raise self._create_queue_full_error()
        self.frame_count += 1
        try:
            yield
        finally:
            self.frame_count -= 1

    @contextmanager
    def _reserve_bytes(self, caller_id: str, size_bytes: int) -> Iterator[None]:
        if not self._evict_until(lambda: self.memory.has_room(size_bytes), caller_id):
            message = f"the queue is full, with {self.memory.reserved_bytes >> 20} MB of frames"
            raise RejectionError("bytes", message)
        reservation = Reservation(self.memory)
        reservation.resize(size_bytes)
        try:
            yield
        finally:
            reservation.release()


def _update_estimate(estimate_bytes: int, size_bytes: int) -> int:
    """Return a size estimate that rises at once, and decays by a quarter with each request."""
    return max(size_bytes, estimate_bytes * 3 // 4)
