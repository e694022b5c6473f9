"""Terminal output. Rich is imported on first use, to keep `--help` fast."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_PIPE_WIDTH = 10_000  # wide enough that no table row is wrapped or truncated


def escape_unprintable(text: str) -> str:
    """Escapes control characters and surrogates, which a file name may contain.

    Unescaped, they can control the terminal, or fail to encode as UTF-8.
    """
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def print_error(message: str) -> None:
    """Prints `message` to stderr as one line, after the program's name."""
    print(f"endoserve: {escape_unprintable(message)}", file=sys.stderr, flush=True)


def create_console() -> Console:
    """Returns a console for stdout that prints text literally, without interpreting markup."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def create_progress_bar() -> Progress:
    """Returns a transient progress bar on stderr, disabled unless stderr is a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
    )
