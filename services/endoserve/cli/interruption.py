"""Ends a batch cleanly on Ctrl-C and SIGTERM."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

from endoserve.cli.terminal import print_error
from endoserve.runtime.process import run_event_loop


def run_interruptibly(coroutine: Coroutine[Any, Any, None], *, is_service: bool = False) -> None:
    """Runs `coroutine`. SIGINT or SIGTERM cancels it, so that it removes its temporary files.

    After a signal, raises SystemExit with the shell's conventional status, 128 + its number. A
    service has no other way to end, so with `is_service` it returns instead.
    """
    received_signals: list[signal.Signals] = []

    async def run_with_handlers() -> None:
        task = asyncio.ensure_future(coroutine)

        def cancel_task(signal_number: signal.Signals) -> None:
            if not received_signals:  # a second cancellation would interrupt the cleanup
                task.cancel()
            received_signals.append(signal_number)

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, cancel_task, signal_number)
        await task

    try:
        run_event_loop(run_with_handlers())
    except asyncio.CancelledError:
        if not received_signals:
            raise
        if is_service:
            return
        print_error(f"interrupted by {received_signals[0].name}; the analysis is incomplete")
        raise SystemExit(128 + received_signals[0]) from None
