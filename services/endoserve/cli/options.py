"""Options that several commands declare outside a settings group."""

from pathlib import Path
from typing import Annotated

from typer import Option

from endoserve.settings import PipelineSettings

ExportsOption = Annotated[
    Path | None, Option(help=PipelineSettings.model_fields["exports"].description)
]
ModelStoreOption = Annotated[
    Path | None,
    Option(help="Directory of your models and profiles. If unset, the shipped store is used."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
