import asyncio
from itertools import count

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.frames.source import FrameSource
from endoserve.streams.processor import analyze_stream
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api
from tests.support.fakes import build_scripted_pipeline
from tests.support.samples import render_screen
from tests.support.streams import (
    SMALL_SIZE_WH,
    build_moving_sources,
    build_source,
    iterate_async,
    open_stream,
    run_stream,
)


async def test_each_result_carries_its_source():
    sources = build_moving_sources(5)
    results = analyze_stream(
        build_scripted_pipeline(), iterate_async(sources), AnalysisOptions(), StreamOptions()
    )
    assert [id(result.source) async for result in results] == list(map(id, sources))


async def test_bad_frame_is_reported_and_the_stream_continues():
    sources = build_moving_sources(3)
    sources[1] = FrameSource.from_error("damaged", 33)
    output = await run_stream(build_scripted_pipeline(), sources)
    response = output.responses[1]
    assert (response.outcome, response.detail) == (api.FRAME_OUTCOME_BAD_FRAME, "damaged")
    assert output.findings[1].polyp_status == pb.ANALYSIS_STATUS_FAILED
    assert output.findings[2].polyp_status == pb.ANALYSIS_STATUS_ANALYSED
    assert output.summary.polyp_coverage.status == pb.ANALYSIS_STATUS_FAILED
    assert not output.summary.complete


async def test_live_stream_drops_waiting_frames_and_reports_each():
    pipeline, all_frames_sent = build_scripted_pipeline(), asyncio.Event()
    infer = pipeline.backend.infer

    async def infer_after_last_frame(*arguments):
        await all_frames_sent.wait()
        return await infer(*arguments)

    def generate_sources():
        yield from build_moving_sources(20)
        all_frames_sent.set()

    pipeline.backend.infer = infer_after_last_frame
    *responses, last = [item async for item in open_stream(pipeline, generate_sources(), live=True)]
    is_dropped = [response.outcome == api.FRAME_OUTCOME_DROPPED for response in responses]
    assert is_dropped == [False] * 2 + [True] * 17 + [False]
    assert last.summary.dropped_frames == 17
    assert responses[5].findings.polyp_status == pb.ANALYSIS_STATUS_SKIPPED
    assert last.summary.polyp_coverage.status == pb.ANALYSIS_STATUS_SKIPPED


async def test_recorded_stream_applies_backpressure():
    counter = count()
    sources = (build_source(render_screen(SMALL_SIZE_WH)) for _ in counter)
    responses = open_stream(build_scripted_pipeline(), sources)
    await anext(responses)
    await asyncio.sleep(0.3)
    await responses.aclose()
    assert next(counter) < 8
