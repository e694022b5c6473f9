"""Reads a bidirectional gRPC stream, and keeps the status that ended it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc

WRITE_FAILURE_DETAILS = "Internal error from Core"
STATUS_TIMEOUT_S = 5


async def read_responses[ResponseT](
    call: grpc.aio.StreamStreamCall[Any, ResponseT],
) -> AsyncIterator[ResponseT]:
    """Yields the responses of a call that has just been created. Raises AioRpcError if it fails.

    If a call ends during a write, grpc.aio sets its status twice, in either order: to the actual
    one, and to a local INTERNAL. It runs the done callbacks each time.
    """
    actual_errors, loop = asyncio.Queue[grpc.aio.AioRpcError](), asyncio.get_running_loop()

    async def record_status() -> None:
        code, details = await call.code(), await call.details()
        if details != WRITE_FAILURE_DETAILS:
            metadata = await call.initial_metadata(), await call.trailing_metadata()
            actual_errors.put_nowait(grpc.aio.AioRpcError(code, *metadata, details, None))

    def handle_done(_: object) -> None:
        # An eager task completes here, before the status can be replaced.
        asyncio.Task(record_status(), loop=loop, eager_start=True)

    call.add_done_callback(handle_done)
    try:
        async for response in call:
            yield response
    except grpc.aio.AioRpcError as error:
        if error.details() == WRITE_FAILURE_DETAILS:
            with suppress(TimeoutError):
                raise await asyncio.wait_for(actual_errors.get(), STATUS_TIMEOUT_S) from None
        raise
