"""Scores a video through the served stream, with its tracking and alerts."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.errors import BadInputError
from endoserve.evaluation.video_labels import VideoLabels
from endoserve.evaluation.video_metrics import VideoScore
from endoserve.frames.media import open_recording
from endoserve.frames.probe import FileKind, probe_file
from endoserve.frames.source import FrameSource
from endoserve.serialization.validation import prefix_input_errors
from endoserve.streams.analyzer import Analyzer
from endoserve.streams.summary import Summarizer
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_analysis_pb2 import ANALYSIS_POLYPS


def is_video_file(path: Path) -> bool:
    """Returns whether `path` is a recording, or a damaged file that may be one."""
    return path.is_file() and probe_file(path).kind in (FileKind.RECORDING, FileKind.UNREADABLE)


async def score_video(
    analyzer: Analyzer,
    path: Path,
    labels: VideoLabels,
    on_frame: Callable[[], object] = lambda: None,
) -> VideoScore:
    """Analyzes a colonoscopy video, and scores it. A frame without labels has no polyp.

    A frame that cannot be read raises BadInputError, because omitting it would bias the metrics.
    """
    score, summarizer = VideoScore(), Summarizer()
    options = AnalysisOptions(analyses=(ANALYSIS_POLYPS,))
    results = analyzer.analyze_stream(_read_sources(path), options, StreamOptions())
    with prefix_input_errors(path):
        async with aclosing(results):
            async for result in results:
                if result.findings.polyp_status <= pb.ANALYSIS_STATUS_FAILED:
                    cause = result.detail or "the profile has no polyp model"
                    raise BadInputError(f"frame {result.sequence}: {cause}")
                summarizer.add_result(result)
                score.add_frame(result.findings, labels.get(result.sequence, ()))
                on_frame()
        score.summary = summarizer.build_summary()
        if (last_index := max(labels, default=0)) >= score.summary.frames:
            raise BadInputError(
                f"expected a frame with index {last_index}, counting from 0; "
                f"got {score.summary.frames} frames"
            )
    return score


async def _read_sources(path: Path) -> AsyncIterator[FrameSource]:
    with path.open("rb") as file:
        sources = open_recording(file).sources
        while source := await asyncio.to_thread(next, sources, None):
            yield source
