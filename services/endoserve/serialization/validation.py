"""Formatting of validation errors for users."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pydantic import ValidationError

from endoserve.errors import BadInputError

_MAX_REPORTED_ERRORS = 10


def format_validation_error(
    error: ValidationError, format_field_name: Callable[[str], str] = str
) -> str:
    """Returns one line with each invalid field's name, constraint and scalar value."""
    messages = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        if field_name := ".".join(map(str, detail["loc"])):
            message = f"{format_field_name(field_name)}: {message}"
        if isinstance(detail["input"], str | int | float):
            message += f" (got {detail['input']!r:.60})"
        messages.append(message)
    return _join_messages(messages)


def raise_input_errors(messages: Sequence[str]) -> None:
    """Raises one BadInputError with the first few of `messages`, unless there are none."""
    if messages:
        raise BadInputError(_join_messages(messages))


def _join_messages(messages: Sequence[str]) -> str:
    omitted_count = len(messages) - _MAX_REPORTED_ERRORS
    suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(messages[:_MAX_REPORTED_ERRORS]) + suffix


@contextmanager
def prefix_input_errors(source: object) -> Iterator[None]:
    """Reraises a BadInputError or a ValidationError as a BadInputError that names `source`."""
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{source}: {error}") from None
    except ValidationError as error:
        raise BadInputError(f"{source}: {format_validation_error(error)}") from None
