import asyncio

import pytest

from endoserve.runtime.concurrency import await_in_order, gather_or_cancel


async def raise_error():
    raise ValueError("failed")


async def return_after_yields(value, yield_count):
    for _ in range(yield_count):
        await asyncio.sleep(0)
    return value


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_gather_returns_results_in_input_order(count):
    awaitables = (return_after_yields(index, count - index) for index in range(count))
    assert await gather_or_cancel(awaitables) == list(range(count))


async def test_gather_cancels_remaining_tasks_on_failure():
    blocked = asyncio.Future()
    with pytest.raises(ValueError, match="failed"):
        await gather_or_cancel([blocked, raise_error()])
    assert blocked.cancelled()


async def test_await_in_order_preserves_order_and_limits_concurrency():
    started = []

    def start_jobs():
        for index in range(6):
            started.append(index)
            yield return_after_yields(index, 6 - index)

    results = [(value, len(started)) async for value in await_in_order(start_jobs(), 3)]
    assert results == [(0, 3), (1, 4), (2, 5), (3, 6), (4, 6), (5, 6)]


async def test_await_in_order_cancels_remaining_tasks_on_failure():
    blocked = asyncio.Future()
    with pytest.raises(ValueError, match="failed"):
        await anext(await_in_order([raise_error(), blocked], 2))
    assert blocked.cancelled()
