"""The budget for request bytes held in memory, shared by unary calls and streams."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

# Recorded streams read as far ahead as they may, so they must leave room for other callers.
MAX_RECORDED_FRACTION = 0.75


@dataclass(eq=False)
class Reservation:
    """Bytes that count against a MemoryBudget until they are released."""

    budget: MemoryBudget
    size_bytes: int = 0

    def resize(self, size_bytes: int) -> None:
        """Set the size, even beyond the budget: the bytes may already have arrived."""
        change, self.size_bytes = size_bytes - self.size_bytes, size_bytes
        self.budget.reserved_bytes += change
        self.budget.wake_waiters()

    def release(self) -> None:
        """Return the bytes to the budget. A second call has no effect."""
        self.resize(0)


class _Waiter(NamedTuple):
    reservation: Reservation
    get_size: Callable[[], int]
    is_live: bool
    future: asyncio.Future[None]


class MemoryBudget:
    """Counts reserved bytes, and makes streams wait for them, live streams first."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.reserved_bytes = max_bytes, 0
        self._waiters: list[_Waiter] = []

    def has_room(self, size_bytes: int, fraction: float = 1) -> bool:
        """Return whether `size_bytes` fits. Any size fits an empty budget."""
        total_bytes = self.reserved_bytes + size_bytes
        return not self.reserved_bytes or total_bytes <= fraction * self.max_bytes

    async def wait_for_room(
        self, reservation: Reservation, get_size: Callable[[], int], *, is_live: bool
    ) -> None:
        """Grow an empty `reservation` to `get_size()`, which may change during the wait."""
        waiter = _Waiter(reservation, get_size, is_live, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        self.wake_waiters()
        try:
            await waiter.future
        finally:
            self._waiters.remove(waiter)
            self.wake_waiters()

    def wake_waiters(self) -> None:
        """Grant every live waiter that fits, then recorded ones in order if no live one is left."""
        is_blocked = False
        for waiter in sorted(self._waiters, key=lambda waiter: not waiter.is_live):
            if waiter.future.done() or (is_blocked and not waiter.is_live):
                continue
            size_bytes = waiter.get_size()
            if self.has_room(size_bytes, 1 if waiter.is_live else MAX_RECORDED_FRACTION):
                waiter.reservation.size_bytes = size_bytes
                self.reserved_bytes += size_bytes
                waiter.future.set_result(None)
            else:
                is_blocked = True
