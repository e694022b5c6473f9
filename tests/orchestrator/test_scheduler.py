"""Priorities, fair shares and deadlines. The backend is paused, so no test depends on speed."""

import asyncio

import grpc
import pytest
from grpc import StatusCode

from endoserve.orchestrator import scheduler as scheduler_module
from endoserve.orchestrator.scheduler import FrameScheduler, RejectionError
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from tests.support.in_process import serve_in_process, wait_until
from tests.support.samples import build_request

REQUEST = build_request()


def open_second_channel(server):
    """Without authentication, each connection is a caller."""
    return grpc.aio.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)])


async def test_callers_take_turns_regardless_of_backlog():
    scheduler, order = FrameScheduler(1), []

    async def run_frame(caller_id):
        async with scheduler.schedule_frame(caller_id):
            order.append(caller_id)

    async with scheduler.schedule_frame("x"):
        tasks = [asyncio.create_task(run_frame(caller_id)) for caller_id in "aaaabbc"]
        await wait_until(lambda: scheduler.waiting_count == 7)
    await asyncio.gather(*tasks)
    assert "".join(order) == "abcabaa"


async def test_cancelled_frames_leave_no_state():
    scheduler = FrameScheduler(1)

    async def run_frame():
        async with scheduler.schedule_frame("a"):
            await asyncio.Event().wait()

    async with scheduler.schedule_frame("a"):
        tasks = [asyncio.create_task(run_frame()) for _ in range(3)]
        await wait_until(lambda: scheduler.waiting_count == 3)
        tasks[0].cancel()  # cancelled while waiting, and not resumed before the slot is free
    tasks[1].cancel()  # given the slot, and not resumed before it is cancelled
    await wait_until(lambda: tasks[1].done())
    assert (scheduler.running_count, scheduler.waiting_count) == (1, 0)
    tasks[2].cancel()
    await asyncio.wait(tasks)
    assert scheduler.running_count == 0


async def test_live_frame_overtakes_full_queue_and_keeps_its_slots():
    async with serve_in_process(max_calls=8, pipeline_concurrency=3) as server:
        scheduler, backend = server.admission.scheduler, server.backend
        backend.running.clear()
        batch = [server.stub.AnalyzeFrame(REQUEST) for _ in range(8)]
        await wait_until(lambda: scheduler.waiting_count == 5)
        room = server.stub.AnalyzeStream()
        await room.write(api.AnalyzeStreamRequest(mode=api.STREAM_MODE_LIVE, frame=REQUEST.frame))
        await wait_until(lambda: scheduler.running_count == 4)
        assert scheduler.waiting_count == 5
        backend.running.set()
        assert (await room.read()).outcome == api.FRAME_OUTCOME_PROCESSED
        await asyncio.gather(*batch)

        backend.running.clear()
        batch = [server.stub.AnalyzeFrame(REQUEST) for _ in range(3)]
        await wait_until(lambda: server.admission.frame_count == 3 and scheduler.running_count)
        assert scheduler.running_count == 1
        backend.running.set()
        await asyncio.gather(*batch)
        room.cancel()
        await wait_until(lambda: scheduler.live_stream_count == 0)


async def test_recorded_stream_waits_like_unary_calls():
    async with serve_in_process(pipeline_concurrency=1) as server:
        server.backend.running.clear()
        call = server.stub.AnalyzeFrame(REQUEST)
        await wait_until(lambda: server.admission.scheduler.running_count == 1)
        stream = server.stub.AnalyzeStream(iter([api.AnalyzeStreamRequest(frame=REQUEST.frame)]))
        await wait_until(lambda: server.admission.scheduler.waiting_count == 1)
        server.backend.running.set()
        await call
        assert (await stream.read()).outcome == api.FRAME_OUTCOME_PROCESSED


@pytest.mark.parametrize("limit", [{"max_calls": 4}, {"max_queue_mb": 9}], ids=["frames", "bytes"])
async def test_new_caller_evicts_greedy_caller_until_shares_are_equal(limit):
    request = build_request(REQUEST.frame.encoded.ljust(2 << 20, b"\0"))
    async with (
        serve_in_process(pipeline_concurrency=1, **limit) as server,
        open_second_channel(server) as channel,
    ):
        server.backend.running.clear()
        greedy = [server.stub.AnalyzeFrame(request) for _ in range(4)]
        await wait_until(lambda: server.admission.frame_count == 4)
        other = []
        for count in (1, 2):
            other.append(FrameAnalysisStub(channel).AnalyzeFrame(request))
            await wait_until(
                lambda count=count: (
                    sum(call.done() for call in greedy) == count
                    and server.admission.frame_count == 4
                )
            )
        for stub in (server.stub, FrameAnalysisStub(channel)):
            assert await stub.AnalyzeFrame(request).code() == StatusCode.RESOURCE_EXHAUSTED
        server.backend.running.set()
        assert [(await call.code()).name for call in other] == ["OK", "OK"]
        assert [(await call.code()).name for call in greedy].count("OK") == 2
        assert server.get_metric("rejections_total", reason="fair_share") == 2


async def test_call_that_cannot_meet_deadline_is_rejected_unread():
    async with serve_in_process(pipeline_concurrency=1) as server:
        server.admission.scheduler.frame_cost_s = 1000
        server.backend.running.clear()
        # An idle service tries any call, so that an estimate that is too high can recover.
        running = server.stub.AnalyzeFrame(REQUEST, timeout=500)
        await wait_until(lambda: server.admission.frame_count == 1)

        unsent = server.channel.stream_unary("/endoserve.v1.FrameAnalysis/AnalyzeFrame")
        call = unsent(timeout=2000)
        assert await call.code() == StatusCode.RESOURCE_EXHAUSTED
        assert "estimated latency" in await call.details()
        assert server.get_metric("rejections_total", reason="deadline") == 1

        queued = server.stub.AnalyzeFrame(REQUEST, timeout=5000)
        await wait_until(lambda: server.admission.frame_count == 2)
        server.backend.running.set()
        await asyncio.gather(running, queued)
        assert server.admission.scheduler.frame_cost_s < 1000


async def test_free_slot_is_used_until_deadline_is_missed(monkeypatch):
    monkeypatch.setattr(scheduler_module, "DEADLINE_MISS_MEMORY_S", 3600)
    scheduler, now = FrameScheduler(4), asyncio.get_running_loop().time()
    scheduler.frame_cost_s = 1000
    async with scheduler.schedule_frame("a"):
        scheduler.check_deadline("a", now + 1000)
        async with scheduler.schedule_frame("a", deadline=now):
            pass
        with pytest.raises(RejectionError):
            scheduler.check_deadline("a", now + 1000)


async def test_waiting_frame_is_rejected_when_too_little_time_remains():
    scheduler, now = FrameScheduler(1), asyncio.get_running_loop().time()
    scheduler.frame_cost_s = 1000
    async with scheduler.schedule_frame("a"):
        for limit in ({"deadline": now + 1000}, {"max_wait_s": 0}):
            with pytest.raises(RejectionError, match="timed out in the queue"):
                async with scheduler.schedule_frame("b", **limit):
                    pytest.fail("the frame started")
        assert scheduler.waiting_count == 0
