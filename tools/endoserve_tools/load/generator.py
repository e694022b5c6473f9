"""Sends frames as procedure rooms do, and measures the responses."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import grpc

from endoserve.client.channel import build_call_metadata, open_channel
from endoserve.client.stream_responses import read_responses
from endoserve.settings import ClientSettings
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_pb2 import MODALITY_UNSPECIFIED, Frame, Modality
from endoserve_tools.load.measurement import Measurement

ANALYZE_FRAME = "/endoserve.v1.FrameAnalysis/AnalyzeFrame"
ANALYZE_STREAM = "/endoserve.v1.FrameAnalysis/AnalyzeStream"
# Enough closed-loop callers to saturate a small service, and too few to be rejected.
CAPACITY_CALLER_COUNT = 4
PROGRESS_INTERVAL_S = 0.5
WARM_UP_TIMEOUT_S = 60

LoadMode = Literal["open", "stream", "closed"]
type ProgressCallback = Callable[[Measurement], object]


@dataclass(frozen=True)
class Workload:
    """What each of `room_count` clients sends.

    "open" calls AnalyzeFrame at `rate`, whether or not earlier calls have returned. "stream" sends
    at `rate` on a live AnalyzeStream. "closed" calls again as soon as a call returns.
    """

    mode: LoadMode = "closed"
    room_count: int = 1
    duration_s: float = 5
    rate: float = 30
    timeout_s: float = 5

    @property
    def frames_per_room(self) -> int:
        """How many frames a room sends in the two scheduled modes."""
        return max(1, round(self.duration_s * self.rate))


class LoadGenerator:
    """Runs workloads against one service. Requests are serialized once, in the constructor."""

    def __init__(
        self,
        client: ClientSettings,
        frames: list[Frame],
        modality: Modality.ValueType = MODALITY_UNSPECIFIED,
    ) -> None:
        self.client, self.metadata = client, build_call_metadata(client)
        # AnalyzeStreamRequest gives these fields the same numbers, so both methods take the bytes.
        self.requests = [
            api.AnalyzeFrameRequest(frame=frame, modality=modality).SerializeToString()
            for frame in frames
        ]
        self.stream_header = api.AnalyzeStreamRequest(
            mode=api.STREAM_MODE_LIVE, modality=modality
        ).SerializeToString()

    async def run_workload(
        self, workload: Workload, on_progress: ProgressCallback = lambda _: None
    ) -> Measurement:
        """Runs `workload` with one connection per room.

        Raises grpc.aio.AioRpcError if a connection's warm-up call fails.
        """
        return (await self.run_concurrently([workload], on_progress))[0]

    async def run_concurrently(
        self, workloads: list[Workload], on_progress: ProgressCallback = lambda _: None
    ) -> list[Measurement]:
        """Runs `workloads` at the same time. `on_progress` receives the first one's measurement."""
        async with AsyncExitStack() as stack:
            channel_lists = [
                [await self._open_channel(stack) for _ in range(workload.room_count)]
                for workload in workloads
            ]
            trials = [_Trial(self, workload) for workload in workloads]
            pending = tasks = {
                asyncio.create_task(trial.run_rooms(channels))
                for trial, channels in zip(trials, channel_lists, strict=True)
            }
            while pending:
                on_progress(trials[0].measurement)
                _, pending = await asyncio.wait(pending, timeout=PROGRESS_INTERVAL_S)
            await asyncio.gather(*tasks)
        return [trial.measurement for trial in trials]

    async def _open_channel(self, stack: AsyncExitStack) -> grpc.aio.Channel:
        channel = await stack.enter_async_context(open_channel(self.client))
        await self.send_frame(channel, self.requests[0], WARM_UP_TIMEOUT_S)
        return channel

    async def send_frame(self, channel: grpc.aio.Channel, request: bytes, timeout_s: float) -> None:
        """Calls AnalyzeFrame with a serialized request, and discards the response unparsed."""
        method: Any = channel.unary_unary(ANALYZE_FRAME)
        await method(request, timeout=timeout_s, metadata=self.metadata)


class _Trial:
    """The state that the rooms of one workload share."""

    def __init__(self, generator: LoadGenerator, workload: Workload) -> None:
        self._generator, self._workload = generator, workload
        self._unfinished_rooms = set(range(workload.room_count))
        self._all_finished = asyncio.Event()
        self.measurement = Measurement(workload.room_count)

    async def run_rooms(self, channels: list[grpc.aio.Channel]) -> None:
        measurement, start_cpu_s = self.measurement, time.process_time()
        await asyncio.gather(*(self._run_room(*room) for room in enumerate(channels)))
        measurement.duration_s = time.perf_counter() - measurement.started_at
        cpu_s = time.process_time() - start_cpu_s
        measurement.generator_cpu_fraction = cpu_s / measurement.duration_s

    async def _run_room(self, room_index: int, channel: grpc.aio.Channel) -> None:
        match self._workload.mode:
            case "open":
                await self._run_open_loop(room_index, channel)
            case "stream":
                await self._run_stream(room_index, channel)
            case "closed":
                await self._run_closed_loop(channel)

    async def _schedule_requests(self, room_index: int) -> AsyncIterator[tuple[bytes, float]]:
        workload, requests = self._workload, cycle(self._generator.requests)
        # Real rooms aren't synchronized, so their phases are spread over one frame interval.
        phase = room_index / workload.room_count
        for frame_index in range(workload.frames_per_room):
            scheduled_at = self.measurement.started_at + (frame_index + phase) / workload.rate
            await asyncio.sleep(scheduled_at - time.perf_counter())
            self.measurement.send_delays_ms.append(1000 * (time.perf_counter() - scheduled_at))
            yield next(requests), scheduled_at

    async def _measure_call(
        self, channel: grpc.aio.Channel, request: bytes, scheduled_at: float
    ) -> None:
        outcome, sent_at = "OK", time.perf_counter()
        try:
            await self._generator.send_frame(channel, request, self._workload.timeout_s)
        except grpc.aio.AioRpcError as error:
            outcome = error.code().name
        self.measurement.record_outcome(outcome, scheduled_at, sent_at)

    async def _run_open_loop(self, room_index: int, channel: grpc.aio.Channel) -> None:
        async with asyncio.TaskGroup() as calls:
            async for request, scheduled_at in self._schedule_requests(room_index):
                calls.create_task(self._measure_call(channel, request, scheduled_at))

    async def _run_closed_loop(self, channel: grpc.aio.Channel) -> None:
        ends_at = self.measurement.started_at + self._workload.duration_s
        for request in cycle(self._generator.requests):
            await self._measure_call(channel, request, time.perf_counter())
            if time.perf_counter() >= ends_at:
                return

    async def _run_stream(self, room_index: int, channel: grpc.aio.Channel) -> None:
        in_flight: deque[tuple[float, float]] = deque()
        remaining_count, remaining_outcome = self._workload.frames_per_room, "UNANSWERED"

        async def generate_requests() -> AsyncIterator[bytes]:
            yield self._generator.stream_header
            async for request, scheduled_at in self._schedule_requests(room_index):
                in_flight.append((scheduled_at, time.perf_counter()))
                yield request
            # Every stream stays open to the end, so that all rooms count against --max-streams.
            await self._all_finished.wait()

        method: Any = channel.stream_stream(
            ANALYZE_STREAM, response_deserializer=api.AnalyzeStreamResponse.FromString
        )
        schedule_s = self._workload.frames_per_room / self._workload.rate
        timeout_s = schedule_s + self._workload.timeout_s
        call = method(generate_requests(), timeout=timeout_s, metadata=self._generator.metadata)
        try:
            async for response in read_responses(call):
                if response.HasField("findings"):
                    outcome = _get_stream_outcome(response)
                    self.measurement.record_outcome(outcome, *in_flight.popleft())
                    remaining_count -= 1
                    if not remaining_count:
                        self._finish_room(room_index)
        except grpc.aio.AioRpcError as error:
            remaining_outcome = error.code().name
        self._finish_room(room_index)
        self.measurement.outcomes += Counter({remaining_outcome: remaining_count})

    def _finish_room(self, room_index: int) -> None:
        self._unfinished_rooms.discard(room_index)
        if not self._unfinished_rooms:
            self._all_finished.set()


def _get_stream_outcome(response: api.AnalyzeStreamResponse) -> str:
    if response.outcome == api.FRAME_OUTCOME_PROCESSED:
        return "OK"
    return api.FrameOutcome.Name(response.outcome).removeprefix("FRAME_OUTCOME_")
