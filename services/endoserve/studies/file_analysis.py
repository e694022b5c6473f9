"""Analyzes files in order: stills singly, and recordings and capsule directories as streams."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, groupby

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.analysis.status import mark_not_validated
from endoserve.errors import BadInputError
from endoserve.frames.anatomy import matches_modality
from endoserve.frames.omission import IncompleteRecordingError, OmissionKind
from endoserve.runtime.concurrency import await_in_order
from endoserve.streams.account import STILL_DURATION_MS
from endoserve.streams.analyzer import Analyzer
from endoserve.streams.processor import MAX_CONCURRENT_FRAMES
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFailure, InputFile, InputFrame, format_cause
from endoserve.studies.reading import open_still, read_recording

type FileEvent = FrameResult[InputFrame] | InputFailure


@dataclass(frozen=True)
class FileAnalyzer:
    """Sends the frames of input files to an `Analyzer`."""

    analyzer: Analyzer
    options: AnalysisOptions
    capsule_rate_hz: float

    async def analyze_files(self, files: list[InputFile]) -> AsyncGenerator[FileEvent]:
        """Yields each frame's result, and a failure for content that gives no result.

        Every file yields at least one event. A model failure is raised, since it would affect
        every following file.
        """
        for stream_key, group in groupby(files, self._get_stream_key):
            events: AsyncGenerator[FileEvent]
            if stream_key is None:
                stills = (self._analyze_still(open_still(input_file)) for input_file in group)
                events = await_in_order(stills, MAX_CONCURRENT_FRAMES)
            elif isinstance(stream_key, int):
                events = self._analyze_recording(next(group))
            else:
                events = self._analyze_stream(self._generate_capsule_frames(list(group)))
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, FrameResult):
                        self._apply_declared_anatomy(event)
                    yield event

    def _get_stream_key(self, input_file: InputFile) -> int | str | None:
        """Returns a recording's index, a capsule directory's name, or None for any other file."""
        if input_file.is_recording and not input_file.unreadable_cause:
            return input_file.index
        is_own_study = input_file.study_name == input_file.name
        if self.options.modality == "capsule" and not is_own_study:
            return input_file.study_name
        return None

    def _apply_declared_anatomy(self, result: FrameResult[InputFrame]) -> None:
        """Applies the DICOM header's anatomy, which a remote analyzer never receives."""
        header, findings = result.source.input_file.dicom_header, result.findings
        if header and not matches_modality(header.anatomy, self.options.modality):
            mark_not_validated(findings)

    async def _analyze_still(self, source: InputFrame) -> FileEvent:
        input_file = source.input_file
        try:
            findings = await self.analyzer.analyze_frame(source.get_frame, self.options)
        except BadInputError as error:
            name = input_file.name if source.index is None else source.id
            duration_ms = None if input_file.unreadable_cause else STILL_DURATION_MS
            return InputFailure(name, str(error), input_file, duration_ms)
        findings.frame_id = source.id
        return FrameResult(source, findings)

    async def _analyze_recording(self, input_file: InputFile) -> AsyncGenerator[FileEvent]:
        try:
            frames = read_recording(input_file)
            first_frame = await asyncio.to_thread(next, frames, None)
            if first_frame is None:
                raise BadInputError("the file contains no frame")
            sources = _iterate_in_thread(chain([first_frame], frames))
            if first_frame.is_still:
                async for source in sources:
                    yield await self._analyze_still(source)
            else:
                async with aclosing(self._analyze_stream(sources)) as events:
                    async for event in events:
                        yield event
        except IncompleteRecordingError as error:
            for omission in error.omissions:
                is_gap = omission.kind is OmissionKind.GAP
                yield InputFailure(
                    input_file.name, omission.message, input_file, omission.duration_ms, is_gap
                )
        except (BadInputError, OSError) as error:
            yield InputFailure(input_file.name, format_cause(error), input_file)

    async def _generate_capsule_frames(self, files: list[InputFile]) -> AsyncIterator[InputFrame]:
        for index, input_file in enumerate(files):
            yield open_still(input_file, 1000 * index / self.capsule_rate_hz)

    def _analyze_stream(self, sources: AsyncIterator[InputFrame]) -> AsyncGenerator[FileEvent]:
        return self.analyzer.analyze_stream(sources, self.options, StreamOptions())


async def _iterate_in_thread(frames: Iterator[InputFrame]) -> AsyncIterator[InputFrame]:
    while frame := await asyncio.to_thread(next, frames, None):
        yield frame
