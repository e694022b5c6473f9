"""Distinguishes a parser's rejection of a file from a bug in this package."""

import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from endoserve.errors import BadInputError

_PARSER_PACKAGES = {"PIL", "av", "highdicom", "pydicom", "simplejpeg"}

# pydicom's warnings and log records quote header values, which may identify a patient.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL + 1)


@contextmanager
def convert_decode_errors(message: str) -> Iterator[None]:
    """Converts an exception raised inside a third-party parser into `BadInputError(message)`.

    The parsers raise many built-in exception types for damaged files, so exceptions are selected
    by origin. One raised by this package, or by another library that it calls, propagates.
    Only the exception's type is reported, because its text may quote a patient's data.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or not _is_raised_by_parser(error):
            raise
        raise BadInputError(f"{message} ({type(error).__name__})") from None


def _is_raised_by_parser(error: Exception) -> bool:
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    callees = takewhile(lambda package: package != "endoserve", reversed(packages))
    return not _PARSER_PACKAGES.isdisjoint(callees)
