"""`endoserve pacs`."""

import tempfile
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from endoserve.cli.app import create_app, expand_settings
from endoserve.cli.options import JsonOption
from endoserve.cli.terminal import create_progress_bar, print_error
from endoserve.errors import ConfigurationError
from endoserve.settings import (
    AnalysisSettings,
    ClientSettings,
    OutputSettings,
    PacsSettings,
    PacsWatchSettings,
    PipelineSettings,
    ServerSettings,
)

if TYPE_CHECKING:
    from endoserve.cli.batch_runner import BatchRunner
    from endoserve.pacs.dicomweb import DicomWebClient, InstanceReference
    from endoserve.studies.discovery import InputSet

app = create_app("Work with a PACS, over DICOMweb.")


@app.command("analyze")
@expand_settings
def analyze_study(
    study_uid: Annotated[str, typer.Argument(help="The Study Instance UID.")],
    pacs_settings: PacsSettings,
    analysis_settings: AnalysisSettings,
    output_settings: OutputSettings,
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
    as_json: JsonOption = False,
) -> None:
    """Download a study, analyze it, and store the results in it. A rerun stores no duplicate."""
    from endoserve.cli.batch_runner import BatchRunner
    from endoserve.cli.interruption import run_interruptibly

    runner = BatchRunner(
        analysis_settings,
        output_settings,
        pipeline_settings,
        client_settings,
        as_json,
        keep_studies=True,
    )
    run_interruptibly(_process_study(pacs_settings, study_uid, runner))
    raise typer.Exit(1 if runner.failure_count else 0)


@app.command("watch")
@expand_settings
def watch_studies(
    pacs_settings: PacsSettings,
    watch_settings: PacsWatchSettings,
    analysis_settings: AnalysisSettings,
    output_settings: OutputSettings,
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
    as_json: JsonOption = False,
) -> None:
    """Analyze each study once its images stop arriving, and store the results in it."""
    from endoserve.cli.batch_runner import BatchRunner
    from endoserve.cli.interruption import run_interruptibly
    from endoserve.pacs.watcher import watch_pacs
    from endoserve.server.logs import configure_logging

    if output_settings.review:
        raise ConfigurationError("--review applies to one study: use `endoserve pacs analyze`")

    async def process_study(study_uid: str) -> bool:
        settings = analysis_settings, output_settings, pipeline_settings, client_settings
        runner = BatchRunner(*settings, as_json, keep_studies=True)
        await _process_study(pacs_settings, study_uid, runner)
        return not runner.failure_count

    configure_logging(ServerSettings())
    run_interruptibly(watch_pacs(pacs_settings, watch_settings, process_study), is_service=True)


async def _process_study(settings: PacsSettings, study_uid: str, runner: BatchRunner) -> None:
    from endoserve.pacs.dicomweb import DicomWebClient, PacsError

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(aclosing(DicomWebClient(settings)))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="endoserve-")))
        instances = await client.list_instances(study_uid)
        input_set = await _download_inputs(client, study_uid, instances, directory)
        if not input_set.files and not input_set.failures:
            missing = "no endoscopic image" if instances else "no such study"
            raise PacsError(f"the PACS has {missing}: {study_uid}")
        await runner.run_batch(input_set)
        existing_uids = {instance.instance_uid for instance in instances}
        await _store_results(client, runner, existing_uids)


async def _download_inputs(
    client: DicomWebClient, study_uid: str, instances: list[InstanceReference], directory: Path
) -> InputSet:
    from natsort import natsorted

    from endoserve.frames.decoders.dicom_header import might_hold_endoscopy
    from endoserve.studies.discovery import InputSet

    images = [
        instance
        for instance in natsorted(instances)
        if might_hold_endoscopy(instance.sop_class_uid)
    ]
    input_set = InputSet(temporary_prefix=f"{directory}/")
    with create_progress_bar() as progress:
        for image in progress.track(images, description="Downloading"):
            path = directory / f"{image.instance_uid}.dcm"
            await client.download_instance(study_uid, image, path)
            input_set.add_instance(str(path), study_uid)
    return input_set


async def _store_results(
    client: DicomWebClient, runner: BatchRunner, existing_uids: set[str]
) -> None:
    from endoserve.pacs.result_store import store_results
    from endoserve.reports.dicom import build_dicom_results

    # A DICOM report must cite an image, so a study with no readable header gets none.
    datasets = (
        dataset
        for study in runner.studies
        if study.dicom_datasets
        for dataset in build_dicom_results(study, runner.review)
    )
    outcome = await store_results(client, datasets, existing_uids)
    for message, count in outcome.error_counts.items():
        print_error(f"{count} not stored: {message}")
    runner.failure_count += outcome.error_counts.total()
    print_error(
        f"stored {outcome.stored_count} results; {outcome.existing_count} were there already"
    )
