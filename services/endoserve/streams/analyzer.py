"""The interface for requesting findings, and its in-process implementation."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from typing import Protocol

from endoserve.analysis.assembly import build_pipeline
from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.frames.frame import Frame
from endoserve.frames.source import FrameSource
from endoserve.models.store import Model
from endoserve.settings import PipelineSettings
from endoserve.streams.processor import analyze_stream
from endoserve.streams.result import FrameResult
from endoserve.v1.findings_pb2 import Findings


class Analyzer(Protocol):
    """Analyzes frames, whether the pipeline runs in this process or behind a service."""

    async def analyze_frame(
        self, read_frame: Callable[[], Frame], options: AnalysisOptions
    ) -> Findings:
        """Returns the findings of one frame. `read_frame` runs in a worker thread."""
        ...

    def analyze_stream[SourceT: FrameSource](
        self,
        sources: AsyncIterator[SourceT],
        options: AnalysisOptions,
        stream_options: StreamOptions,
    ) -> AsyncGenerator[FrameResult[SourceT]]:
        """Yields one result for each of `sources`, in order, and then raises any error."""
        ...

    async def close(self) -> None:
        """Releases the analyzer's threads and connections."""
        ...


@dataclass(frozen=True)
class LocalAnalyzer:
    """An `Analyzer` that runs `pipeline` in this process."""

    pipeline: Pipeline

    async def analyze_frame(
        self, read_frame: Callable[[], Frame], options: AnalysisOptions
    ) -> Findings:
        return await self.pipeline.analyze(read_frame, options)

    def analyze_stream[SourceT: FrameSource](
        self,
        sources: AsyncIterator[SourceT],
        options: AnalysisOptions,
        stream_options: StreamOptions,
    ) -> AsyncGenerator[FrameResult[SourceT]]:
        return analyze_stream(self.pipeline, sources, options, stream_options)

    async def close(self) -> None:
        await self.pipeline.close()


def create_local_analyzer(
    settings: PipelineSettings, models: list[Model] | None = None
) -> LocalAnalyzer:
    """Creates an in-process analyzer for `models`, or by default for the profile in `settings`."""
    return LocalAnalyzer(build_pipeline(settings, models))
