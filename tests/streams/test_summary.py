from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import build_scripted_pipeline
from tests.support.streams import build_moving_sources, build_ordered_pipeline, run_stream


async def test_empty_stream_is_skipped():
    output = await run_stream(build_scripted_pipeline(), [])
    assert output.summary.polyp_coverage.status == pb.ANALYSIS_STATUS_SKIPPED


async def test_single_capsule_frame_is_a_bleeding_episode():
    pipeline = build_ordered_pipeline(bleeding=iter([0.0, 1.0, *[0.0] * 6, 1.0, 1.0]).__next__)
    output = await run_stream(pipeline, build_moving_sources(10, 500), modality="capsule")
    episodes = output.summary.bleeding_episodes
    assert [(episode.first_ms, episode.frames) for episode in episodes] == [(500, 1), (4000, 2)]
