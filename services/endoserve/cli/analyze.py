"""`endoserve analyze`."""

from typing import Annotated

import typer

from endoserve.cli.options import JsonOption
from endoserve.settings import AnalysisSettings, ClientSettings, OutputSettings, PipelineSettings


def analyze_files(
    paths: Annotated[
        list[str], typer.Argument(help="Images, videos, DICOM files and directories.")
    ],
    analysis_settings: AnalysisSettings,
    output_settings: OutputSettings,
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
    as_json: JsonOption = False,
) -> None:
    """Analyze files. Any input that is not analyzed is named, and makes the exit status 1."""
    from endoserve.cli.batch_runner import BatchRunner
    from endoserve.cli.interruption import run_interruptibly
    from endoserve.studies.discovery import InputSet

    input_set = InputSet()
    for path in paths:
        input_set.add_path(path)
    runner = BatchRunner(
        analysis_settings, output_settings, pipeline_settings, client_settings, as_json
    )
    run_interruptibly(runner.run_batch(input_set))
    raise typer.Exit(1 if runner.failure_count else 0)
