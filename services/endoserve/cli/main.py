"""The `endoserve` program. A command's module is imported only when that command is used."""

import os
import pkgutil
from collections.abc import Sequence
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from endoserve import ENVIRONMENT_PREFIX
from endoserve.cli.app import (
    VersionOption,
    bind_environment_variables,
    create_app,
    expand_settings,
    get_variable_name,
    iterate_options,
    run_app,
)
from endoserve.cli.terminal import print_error


class CommandEntry(NamedTuple):
    """The attribute of `endoserve.cli.<command>` that implements it, and its line in `--help`."""

    attribute: str
    summary: str


COMMANDS = {
    "serve": CommandEntry("run_service", "Run the gRPC service and the viewer."),
    "analyze": CommandEntry("analyze_files", "Analyze images, videos and DICOM files."),
    "live": CommandEntry("run_live", "Analyze a live video source, with a room display."),
    "evaluate": CommandEntry("evaluate_models", "Measure accuracy on a labeled data set."),
    "surveillance": CommandEntry("recommend_interval", "Recommend a surveillance interval."),
    "pivi": CommandEntry("assess_pivi", "Compare optical diagnosis with the PIVI thresholds."),
    "cluster": CommandEntry("show_cluster_status", "Show the status of a Kubernetes release."),
    "check": CommandEntry("check_pipeline", "Test the models on a synthetic frame."),
    "models": CommandEntry("app", "Validate models, or write a Triton repository."),
    "pacs": CommandEntry("app", "Analyze studies in a PACS, over DICOMweb."),
}


def load_command(name: str) -> Any:
    """Imports the command `name`, and returns it as a `TyperCommand` or a `TyperGroup`."""
    target = pkgutil.resolve_name(f"endoserve.cli.{name}:{COMMANDS[name].attribute}")
    parent = create_app("")
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name)
    else:
        parent.command(name)(expand_settings(target))
    command = typer.main.get_group(parent).commands[name]
    bind_environment_variables(command)
    return command


class _LazyGroup(TyperGroup):
    """Lists placeholder commands in `--help`, and loads the real one when it is invoked."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for name, entry in COMMANDS.items():
            self.add_command(TyperCommand(name, help=entry.summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if args[0] in COMMANDS:
            self.add_command(load_command(args[0]))
        return super().resolve_command(ctx, args)


app = create_app(
    "Finds polyps, their pathology and bleeding in endoscopy frames. Every option is also an "
    "environment variable: --http-port is ENDOSERVE_HTTP_PORT.",
    _LazyGroup,
)


@app.callback()
def report_unknown_variables(version: VersionOption = False) -> None:
    """Warns about each ENDOSERVE_* variable that no command reads, such as a misspelled one."""
    unknown_names = {name for name in os.environ if name.startswith(ENVIRONMENT_PREFIX)}
    for command_name in COMMANDS:
        if not unknown_names:
            return
        unknown_names -= set(map(get_variable_name, iterate_options(load_command(command_name))))
    for name in sorted(unknown_names):
        print_error(f"{name} is not a setting, and is ignored")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the program on `arguments` (default: `sys.argv`), and always raises `SystemExit`."""
    run_app(app, arguments)
