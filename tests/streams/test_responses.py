import pytest

from endoserve.errors import ModelError
from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import build_scripted_pipeline
from tests.support.streams import build_moving_sources, open_stream


async def test_model_failure_is_raised_after_the_summary():
    pipeline, responses = build_scripted_pipeline(bleeding=ModelError("unavailable")), []
    with pytest.raises(ModelError):
        async for response in open_stream(pipeline, build_moving_sources(5)):
            responses.append(response)
    assert responses[-1].summary.polyp_coverage.status == pb.ANALYSIS_STATUS_FAILED
    assert ["unavailable" in item.cause for item in responses[-1].summary.omissions] == [True]
