"""Signal handling before the event loop takes it over."""

import os
import signal

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def exit_on_stop_signals() -> None:
    """Makes SIGTERM and SIGINT end the process at once, with status 0, until they are rebound.

    A container's first process ignores a signal that has no handler. A normal exit would wait for
    the threads that compile the models.
    """
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: os._exit(0))
