"""`endoserve models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from endoserve.cli.options import ExportsOption, ModelStoreOption
from endoserve.cli.terminal import create_console, escape_unprintable, print_error
from endoserve.errors import ConfigurationError

if TYPE_CHECKING:
    from endoserve.models.store import Model

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def list_models(
    context: typer.Context, model_store: ModelStoreOption = None, exports: ExportsOption = None
) -> None:
    """List and validate the models of a store. The exit status is 1 if any is invalid."""
    if context.invoked_subcommand:
        return
    from rich.table import Table

    from endoserve.backends.embedded import validate_graph
    from endoserve.models.store import SHIPPED_STORE, list_model_directories, load_model

    table = Table("directory", "name", "version", "role", "tested on", "intended use", box=None)
    failure_count, unexported_names = 0, []
    for directory in list_model_directories(model_store or SHIPPED_STORE):
        try:
            model = load_model(directory, exports)
            for filename in model.card.sha256:
                # The wheel omits the float weights of shipped models.
                if model_store or (directory / filename).exists():
                    model.verify_file(filename)
            if _has_graph(model):
                validate_graph(model)
            else:
                unexported_names.append(directory.name)
        except ConfigurationError as error:
            print_error(str(error))
            failure_count += 1
        else:
            table.add_row(*map(escape_unprintable, _format_row(model)))
    create_console().print(table)
    if unexported_names:
        print(
            escape_unprintable(f"Not built yet (run `make models`): {', '.join(unexported_names)}")
        )
    raise typer.Exit(1 if failure_count else 0)


@app.command("repository")
def write_triton_repository(
    context: typer.Context,
    directory: Annotated[Path, Argument(help="Output directory. Existing models in it are kept.")],
    profile: Annotated[
        list[str] | None,
        Option(help="Profile whose models are written. Repeatable.  [default: realtime]"),
    ] = None,
    model_store: ModelStoreOption = None,
    precision: Annotated[
        Literal["int8", "fp32", "fp16", "torchscript"],
        Option(help="Export to serve. Use fp16 on GPUs, and any other on CPUs."),
    ] = "int8",
    exports: ExportsOption = None,
) -> None:
    """Write a Triton model repository from the model cards."""
    from endoserve.models.store import load_profile
    from endoserve.models.triton_repository import write_repository

    model_store = _resolve_path_option(context, "model_store")
    exports = _resolve_path_option(context, "exports")
    models = [
        model
        for profile_name in profile or ["realtime"]
        for model in load_profile(profile_name, model_store, exports)
    ]
    write_repository(models, directory, precision)


def _resolve_path_option(context: typer.Context, name: str) -> Path | None:
    """Returns an option that may precede or follow the subcommand. A flag overrides a variable."""
    source = context.get_parameter_source(name)
    if context.parent and not (source and source.name == "COMMANDLINE"):
        value = context.parent.params[name]
    else:
        value = context.params[name]
    return Path(value) if value else None


def _has_graph(model: Model) -> bool:
    from endoserve.models.card import GRAPH_FILENAME

    return GRAPH_FILENAME in model.card.sha256 or (model.build_directory / GRAPH_FILENAME).exists()


def _format_row(model: Model) -> list[str]:
    card = model.card
    modalities = ", ".join(card.tested_modalities) or "nothing"
    return [
        model.directory.name,
        card.name,
        str(card.version),
        ", ".join(card.roles),
        modalities,
        card.intended_use,
    ]
