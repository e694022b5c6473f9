"""Builds frame sources, and runs them through a stream."""

from dataclasses import dataclass

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.frames.frame import Frame
from endoserve.frames.source import FrameSource
from endoserve.streams.processor import analyze_stream
from endoserve.streams.responses import generate_responses
from endoserve.streams.result import FrameResult
from endoserve.streams.summary import Summarizer
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_pb2 import MODALITY_COLONOSCOPY
from tests.support.fakes import build_scripted_pipeline, make_blob_map
from tests.support.samples import pan_view, render_screen

SMALL_SIZE_WH = 480, 270
LEFT_XY, RIGHT_XY = (0.4, 0.5), (0.55, 0.5)


@dataclass
class StreamOutput:
    findings: list
    summary: object
    responses: list


def build_source(rgb, time_ms=None):
    return FrameSource.from_frame(Frame(rgb, rgb.shape[1], rgb.shape[0]), time_ms)


def build_moving_sources(frame_count, interval_ms=1000 / 30):
    return [
        build_source(
            pan_view(render_screen(SMALL_SIZE_WH), 6 * (index % 2), 0), index * interval_ms
        )
        for index in range(frame_count)
    ]


async def iterate_async(items):
    for item in items:
        yield item


def open_stream(pipeline, sources, modality="colonoscopy", **stream_fields):
    """Returns the generator of AnalyzeStream responses for `sources`."""
    options = StreamOptions(**stream_fields)
    results = analyze_stream(pipeline, iterate_async(sources), AnalysisOptions(modality), options)
    return generate_responses(results, options)


async def run_stream(pipeline, sources, **options):
    *responses, last = [response async for response in open_stream(pipeline, sources, **options)]
    assert [response.sequence for response in responses] == list(range(len(sources)))
    return StreamOutput([response.findings for response in responses], last.summary, responses)


def build_ordered_pipeline(**outputs):
    """Returns a scripted pipeline that calls its models in frame order."""
    pipeline = build_scripted_pipeline(**outputs)
    pipeline._decode_pool._max_workers = 1
    return pipeline


async def run_scripted_stream(centers_by_frame, sources=None, **outputs):
    """Runs a stream whose frame i has polyps at `centers_by_frame[i]`."""
    maps = [make_blob_map(*centers_xy) for centers_xy in centers_by_frame]
    return await run_map_stream(maps, sources, **outputs)


async def run_map_stream(maps, sources=None, **outputs):
    """Runs a stream whose frame i has the localizer output `maps[i]`."""
    pipeline = build_ordered_pipeline(localizer=iter(maps).__next__, **outputs)
    return await run_stream(pipeline, sources or build_moving_sources(len(maps)))


def build_findings(time_ms=None, status=pb.ANALYSIS_STATUS_ANALYSED, **fields):
    """Returns a frame's findings, with `status` for both analyses."""
    defaults = {"width": 100, "modality": MODALITY_COLONOSCOPY, "quality": pb.QUALITY_OK}
    return pb.Findings(
        time_ms=time_ms, polyp_status=status, bleeding_status=status, **defaults | fields
    )


def summarize_findings(all_findings):
    summarizer = Summarizer()
    for findings in all_findings:
        summarizer.add_result(FrameResult(FrameSource.from_error("unused"), findings))
    return summarizer
