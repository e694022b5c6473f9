"""Converts a stream's results into the responses of the AnalyzeStream call."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from endoserve.analysis.options import StreamOptions
from endoserve.errors import EndoserveError
from endoserve.frames.source import FrameSource
from endoserve.streams.result import FrameResult
from endoserve.streams.summary import Summarizer
from endoserve.v1 import frame_analysis_pb2 as api


async def generate_responses[SourceT: FrameSource](
    results: AsyncGenerator[FrameResult[SourceT]], stream_options: StreamOptions
) -> AsyncGenerator[api.AnalyzeStreamResponse]:
    """Yields a response for each of `results`, then the summary, and then raises any error."""
    summarizer, failure = Summarizer(), None
    try:
        async with aclosing(results):
            async for result in results:
                summarizer.add_result(result)
                yield api.AnalyzeStreamResponse(
                    findings=result.findings,
                    outcome=result.outcome,
                    detail=result.detail,
                    sequence=result.sequence,
                )
    except EndoserveError as error:
        failure = error
        summarizer.account.add_omission("", str(error))
    summary = summarizer.build_summary()
    summary.source_id, summary.procedure_id = stream_options.source_id, stream_options.procedure_id
    yield api.AnalyzeStreamResponse(summary=summary, sequence=summary.frames)
    if failure:
        raise failure
