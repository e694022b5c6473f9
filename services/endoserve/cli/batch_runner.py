"""Runs a batch for the command line, and sends its results to the terminal and the output files."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, field

from endoserve.cli.analyzer import open_analyzer
from endoserve.cli.result_printers import JsonPrinter, ResultPrinter, TablePrinter
from endoserve.cli.terminal import create_progress_bar, escape_unprintable, print_error
from endoserve.errors import BadInputError
from endoserve.reports.formatting import format_count
from endoserve.reports.lesion_text import list_review_lines
from endoserve.reports.writer import ReportWriter
from endoserve.settings import AnalysisSettings, ClientSettings, OutputSettings, PipelineSettings
from endoserve.streams.result import FrameResult
from endoserve.studies.batch import BatchEvent, analyze_inputs
from endoserve.studies.discovery import InputSet
from endoserve.studies.inputs import InputFailure, InputFrame
from endoserve.studies.review import apply_review
from endoserve.studies.review_file import read_review
from endoserve.studies.study import Study
from endoserve.v1.review_pb2 import Review

MAX_LISTED_NAMES = 10


@dataclass
class BatchRunner:
    """The part that `endoserve analyze` and `endoserve pacs analyze` share."""

    analysis_settings: AnalysisSettings
    output_settings: OutputSettings
    pipeline_settings: PipelineSettings
    client_settings: ClientSettings
    as_json: bool
    keep_studies: bool = False  # keeps them in `studies`, with the masks that DICOM results need
    studies: list[Study] = field(default_factory=list, init=False)
    failure_count: int = field(default=0, init=False)
    review: Review | None = field(default=None, init=False)
    _review_lines: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if path := self.output_settings.review:
            self.review = read_review(path)

    async def run_batch(self, input_set: InputSet) -> None:
        """Analyzes `input_set`, prints the results, and writes the requested files."""
        if names := input_set.ignored_names:
            listed = ", ".join(names[:MAX_LISTED_NAMES]) + ", ..." * (len(names) > MAX_LISTED_NAMES)
            print_error(f"ignored {format_count(len(names), 'file')} of other kinds: {listed}")
        if not input_set.files and not input_set.failures:
            raise BadInputError("expected an endoscopic image, video or DICOM file; found none")
        study_count = len({input_file.study_name for input_file in input_set.files})
        if self.review and study_count > 1:
            raise BadInputError(f"--review applies to one study; the inputs have {study_count}")
        outputs = self.output_settings
        printer = JsonPrinter() if self.as_json else TablePrinter(self.analysis_settings.modality)
        with closing(printer):
            async with open_analyzer(self.pipeline_settings, self.client_settings) as analyzer:
                events = analyze_inputs(
                    analyzer,
                    input_set,
                    self.analysis_settings,
                    include_thumbnails=bool(outputs.report),
                    include_masks=bool(outputs.dicom or self.keep_studies),
                    include_heat_maps=outputs.heat_map,
                )
                await self._dispatch_events(events, input_set, printer)
        for line in () if self.as_json else self._review_lines:
            print(escape_unprintable(line))

    async def _dispatch_events(
        self, events: AsyncGenerator[BatchEvent], input_set: InputSet, printer: ResultPrinter
    ) -> None:
        with (
            ReportWriter(self.output_settings, input_set.files) as writer,
            _show_progress(len(input_set.files)) as update_progress,
        ):
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, InputFailure):
                        self._report_failure(event)
                    elif isinstance(event, Study):
                        printer.add_study(event)
                        self._export_study(event, writer)
                    else:
                        printer.add_findings(event.findings)
                        if self.output_settings.overlay:
                            await _write_overlay(writer, event)
                        update_progress(event.source)

    def _export_study(self, study: Study, writer: ReportWriter) -> None:
        try:
            if self.review:  # a review that does not fit raises before anything is exported
                self._review_lines = list_review_lines(apply_review(study, self.review))
            if self.keep_studies:
                self.studies.append(study)
            writer.write_study(study, self.review)
        except BadInputError as error:
            self._report_failure(InputFailure(study.name, str(error)))

    def _report_failure(self, failure: InputFailure) -> None:
        self.failure_count += 1
        print_error(f"{failure.name}: {failure.cause}")


async def _write_overlay(writer: ReportWriter, result: FrameResult[InputFrame]) -> None:
    task = asyncio.create_task(asyncio.to_thread(writer.write_overlay, result))
    try:
        await asyncio.shield(task)
    finally:  # on cancellation, the writer must not be closed while the thread uses it
        await asyncio.wait([task])


@contextmanager
def _show_progress(file_count: int) -> Iterator[Callable[[InputFrame], None]]:
    with create_progress_bar() as progress:
        file_task = progress.add_task("Files", total=file_count)
        frame_task = progress.add_task("Frames", visible=False)

        def update_progress(source: InputFrame) -> None:
            progress.update(file_task, completed=source.input_file.index)
            is_recording = source.index is not None
            progress.update(
                frame_task, completed=source.index, total=source.frame_count, visible=is_recording
            )

        yield update_progress
