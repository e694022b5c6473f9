"""Runs a function as a command-line program, with endoserve's option and error conventions."""

from collections.abc import Callable

from endoserve.cli.app import create_app, expand_settings, run_app


def run_script(command: Callable[..., None]) -> None:
    """Parses `sys.argv` into the parameters of `command`, calls it, and exits."""
    app = create_app("")
    app.command()(expand_settings(command))
    run_app(app)
