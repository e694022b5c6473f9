import asyncio

import pytest

from endoserve.server import throttle as throttle_module
from endoserve.server.throttle import MAX_DELAYED_CALLS
from tests.support.in_process import serve_in_process, wait_until
from tests.support.samples import build_request


@pytest.fixture(autouse=True)
def delay_every_rejection(monkeypatch):
    monkeypatch.setattr(throttle_module, "MIN_RETRY_SCORE", 0)
    monkeypatch.setattr(throttle_module, "MAX_DELAY_S", 3600)
    monkeypatch.setattr(throttle_module, "SUSPENSION_S", 3600)


async def test_rejections_are_delayed_until_too_many_accumulate():
    request = build_request(b"unread")
    async with serve_in_process(max_calls=1) as server, server.admission.admit_frame("other", 0):
        calls = [server.stub.AnalyzeFrame(request) for _ in range(MAX_DELAYED_CALLS)]
        await wait_until(lambda: server.count_calls("RESOURCE_EXHAUSTED") == MAX_DELAYED_CALLS)
        assert not any(call.done() for call in calls)
        calls.append(server.stub.AnalyzeFrame(request))
        codes = await asyncio.gather(*(call.code() for call in calls))
        codes.append(await server.stub.AnalyzeFrame(request).code())
        assert {code.name for code in codes} == {"RESOURCE_EXHAUSTED"}
