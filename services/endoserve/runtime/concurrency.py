"""Concurrent awaiting that cancels the remaining tasks after a failure."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterable


async def gather_or_cancel[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Returns every result, in input order. The first exception cancels the other awaitables."""
    pending = list(awaitables)
    if len(pending) == 1:  # avoids the cost of a task on the per-frame path
        return [await pending[0]]
    tasks = [asyncio.ensure_future(awaitable) for awaitable in pending]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def await_in_order[T](
    awaitables: Iterable[Awaitable[T]], max_concurrency: int
) -> AsyncGenerator[T]:
    """Runs up to `max_concurrency` awaitables at a time, and yields results in input order."""
    tasks: deque[asyncio.Future[T]] = deque()
    try:
        for awaitable in awaitables:
            tasks.append(asyncio.ensure_future(awaitable))
            if len(tasks) >= max_concurrency:
                yield await tasks.popleft()
        while tasks:
            yield await tasks.popleft()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
