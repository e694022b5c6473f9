"""Finds the largest number of rooms that meets a target."""

from collections.abc import Awaitable, Callable


async def search_room_count(
    run_trial: Callable[[int], Awaitable[bool]], initial_count: int, max_count: int
) -> int:
    """Doubles the room count until `run_trial` returns False, then bisects.

    Returns the largest count that passed, or 0 if none did.
    """
    room_count, max_passed, min_failed = initial_count, 0, max_count + 1
    while True:
        if await run_trial(room_count):
            max_passed = room_count
        else:
            min_failed = room_count
        if min_failed - max_passed <= 1:
            return max_passed
        if min_failed > max_count:
            room_count = min(2 * room_count, max_count)
        else:
            room_count = (max_passed + min_failed) // 2
