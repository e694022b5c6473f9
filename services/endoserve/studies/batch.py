"""Analyzes an input set, and yields each study as soon as it is finished."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import ModelError
from endoserve.settings import AnalysisSettings
from endoserve.streams.analyzer import Analyzer
from endoserve.streams.result import FrameResult
from endoserve.studies.discovery import InputSet
from endoserve.studies.file_analysis import FileAnalyzer
from endoserve.studies.inputs import InputFailure, InputFile, InputFrame
from endoserve.studies.study import Study
from endoserve.v1.frame_analysis_pb2 import Analysis

type BatchEvent = FrameResult[InputFrame] | InputFailure | Study


async def analyze_inputs(
    analyzer: Analyzer,
    input_set: InputSet,
    settings: AnalysisSettings,
    *,
    include_thumbnails: bool = False,
    include_masks: bool = False,
    include_heat_maps: bool = False,
) -> AsyncGenerator[BatchEvent]:
    """Yields every frame result and input failure, and each study after its last file.

    A model failure ends the batch: the open studies are yielded as incomplete, and then it is
    raised.
    """
    analyses = (Analysis.Value(f"ANALYSIS_{settings.only.upper()}"),) if settings.only else ()
    options = AnalysisOptions(
        settings.modality, analyses, include_masks, include_heat_maps=include_heat_maps
    )
    file_analyzer = FileAnalyzer(analyzer, options, settings.capsule_rate)
    files_by_study: dict[str, list[InputFile]] = defaultdict(list)
    for input_file in input_set.files:
        files_by_study[input_file.study_name].append(input_file)
    open_studies: dict[str, Study] = {}

    for failure in input_set.failures:
        yield failure
    model_error = None
    try:
        async with aclosing(file_analyzer.analyze_files(input_set.files)) as events:
            async for event in events:
                event_file = (
                    event.input_file if isinstance(event, InputFailure) else event.source.input_file
                )
                assert event_file
                for name in list(open_studies):
                    if files_by_study[name][-1].index < event_file.index:
                        yield open_studies.pop(name)
                if (study := open_studies.get(event_file.study_name)) is None:
                    study = Study(event_file.study_name, options, include_thumbnails)
                    _attach_inputs(study, files_by_study[study.name], input_set)
                    open_studies[study.name] = study
                if isinstance(event, InputFailure):
                    study.add_failure(event)
                    yield event
                else:
                    study.add_result(event)
                    yield event
                    if event.detail:
                        yield InputFailure(event.source.id, event.detail, event_file)
    except ModelError as error:
        model_error = error
    for study in open_studies.values():
        if model_error:
            study.add_failure(InputFailure(study.name, str(model_error)))
        yield study
    if model_error:
        raise model_error


def _attach_inputs(study: Study, study_files: list[InputFile], input_set: InputSet) -> None:
    study.input_files = study_files
    study.separate_inputs = input_set.find_separate_inputs(study.name)
    for failure in input_set.find_related_failures(study_files):
        study.add_failure(failure)
