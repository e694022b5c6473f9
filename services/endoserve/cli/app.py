"""Creates and runs a Typer application: environment variables, `--version` and error reporting."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from endoserve import ENVIRONMENT_PREFIX
from endoserve.cli.terminal import print_error
from endoserve.errors import EndoserveError


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"endoserve {version('endoserve')}")
        raise typer.Exit


VersionOption = Annotated[
    bool,
    typer.Option(
        "--version",
        help="Show the version and exit.",
        callback=_print_version,
        is_eager=True,
        allow_from_autoenv=False,
    ),
]


def create_app(description: str, group_class: type[TyperGroup] = TyperGroup) -> typer.Typer:
    """Returns an application with plain-text help and tracebacks."""
    return typer.Typer(
        cls=group_class,
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def expand_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces each `Settings` parameter of `command` with one option for each of its fields."""
    # Imported here because pydantic takes longer to load than the rest of `endoserve --help`.
    from endoserve.cli.settings_options import wrap_command

    return wrap_command(command)


def run_app(app: typer.Typer, arguments: Sequence[str] | None = None) -> None:
    """Runs `app` on `arguments` (default: `sys.argv`), and always raises `SystemExit`.

    An expected failure prints one line and exits with status 1. A bug keeps its traceback.
    """
    command = typer.main.get_command(app)
    bind_environment_variables(command)
    for stream in (sys.stdout, sys.stderr):  # a file name need not be valid Unicode
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        command(arguments)
    except (EndoserveError, OSError) as error:
        print_error(str(error))
        sys.exit(1)


def bind_environment_variables(command: Any) -> None:
    """Makes each option of `command` and its subcommands default to its ENDOSERVE_* variable.

    Options with `allow_from_autoenv=False` are skipped: a settings group reads its own variables.
    """
    for option in iterate_options(command):
        if option.allow_from_autoenv:
            option.envvar = get_variable_name(option)


def iterate_options(command: Any) -> Iterator[TyperOption]:
    """Yields the options of `command` and, recursively, of its subcommands."""
    yield from (parameter for parameter in command.params if isinstance(parameter, TyperOption))
    for subcommand in getattr(command, "commands", {}).values():
        yield from iterate_options(subcommand)


def get_variable_name(option: TyperOption) -> str:
    """Returns the environment variable of `option`: ENDOSERVE_HTTP_PORT for `--http-port`."""
    return ENVIRONMENT_PREFIX + option.opts[0].lstrip("-").replace("-", "_").upper()
