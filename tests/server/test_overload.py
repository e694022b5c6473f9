"""Admission control under sustained overload, in a seeded simulation on a virtual clock.

The controller and the throttle are real. The pipeline is CPU time on two simulated cores, and each
rejection also costs CPU time. `tools/bench.py` measures the same scenarios on a real server.
"""

import asyncio
import random
import selectors
from collections import Counter

import pytest

from endoserve.errors import OverloadError
from endoserve.orchestrator.admission import AdmissionController
from endoserve.server.throttle import RejectionThrottle
from endoserve.settings import ServerSettings

CORE_COUNT, FRAME_CPU_S, REJECTION_CPU_S, TIME_SLICE_S = 2, 0.04, 0.0015, 0.005
CAPACITY_PER_S = CORE_COUNT / FRAME_CPU_S
DURATION_S = 20


class VirtualClockSelector(selectors.SelectSelector):
    """Advances a clock instead of sleeping."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class Simulation:
    def __init__(self, concurrency):
        self.admission = AdmissionController(ServerSettings(), concurrency)
        self.throttle, self.cores = RejectionThrottle(), asyncio.Semaphore(CORE_COUNT)
        self.random = random.Random(0)
        self.outcomes, self.rejection_delays_s = Counter(), []

    def run(self, *clients):
        async def run_clients():
            async with asyncio.TaskGroup() as self.tasks:
                for client in clients:
                    self.tasks.create_task(client)

        selector = VirtualClockSelector()
        self.loop = asyncio.SelectorEventLoop(selector)
        self.loop.time = lambda: selector.now
        asyncio.run(run_clients(), loop_factory=lambda: self.loop)

    async def use_cpu(self, duration_s):
        while duration_s > 0:
            async with self.cores:
                await asyncio.sleep(min(duration_s, TIME_SLICE_S))
            duration_s -= TIME_SLICE_S

    async def analyze_frame(self):
        await self.use_cpu(FRAME_CPU_S * self.random.uniform(0.6, 1.4))

    async def send_call(self, caller_id, timeout_s, peer):
        deadline = self.loop.time() + timeout_s
        try:
            async with asyncio.timeout_at(deadline):
                async with self.admission.admit_receive(caller_id, deadline):
                    await asyncio.sleep(0.001)
                async with self.admission.admit_frame(caller_id, 300_000, deadline):
                    await self.analyze_frame()
            self.outcomes[caller_id] += self.loop.time() <= DURATION_S
        except TimeoutError:
            pass
        except OverloadError:
            start_time = self.loop.time()
            await self.throttle.delay_rejection(peer, deadline - start_time)
            self.rejection_delays_s.append(self.loop.time() - start_time)
            await self.use_cpu(REJECTION_CPU_S)

    async def run_closed_loop(self, caller_id, timeout_s):
        while self.loop.time() < DURATION_S:
            await self.send_call(caller_id, timeout_s, peer=caller_id)

    async def run_open_loop(self, caller_id, rate, timeout_s, connection_count=1):
        for index in range(int(rate * DURATION_S)):
            peer = f"{caller_id}:{index % connection_count}"
            self.tasks.create_task(self.send_call(caller_id, timeout_s, peer))
            await asyncio.sleep(1 / rate)

    async def run_live_room(self, rate):
        """As in a stream, a frame is lost if it still waits when the next one is due."""
        scheduler, turns = self.admission.scheduler, asyncio.Semaphore(2)

        async def run_frame():
            try:
                await asyncio.wait_for(turns.acquire(), 1 / rate)
            except TimeoutError:
                scheduler.restart_ramp_up()
                return
            async with scheduler.schedule_live_frame():
                await self.analyze_frame()
            turns.release()
            self.outcomes["room"] += 1

        with scheduler.register_live_stream():
            for _ in range(rate * DURATION_S):
                self.tasks.create_task(run_frame())
                await asyncio.sleep(1 / rate)


@pytest.mark.parametrize("concurrency", [3, 8], ids=["embedded", "model server"])
def test_callers_with_short_deadline_are_served_near_capacity(concurrency):
    simulation = Simulation(concurrency)
    simulation.run(*(simulation.run_closed_loop(str(index), 0.2) for index in range(32)))
    assert simulation.outcomes.total() >= 0.85 * CAPACITY_PER_S * DURATION_S


@pytest.mark.parametrize("concurrency", [3, 8], ids=["embedded", "model server"])
def test_live_room_keeps_its_frames_beside_greedy_client(concurrency):
    simulation = Simulation(concurrency)
    greedy_clients = [simulation.run_closed_loop("batch", 5) for _ in range(32)]
    simulation.run(simulation.run_live_room(30), *greedy_clients)
    assert simulation.outcomes["room"] >= 0.98 * 30 * DURATION_S
    assert simulation.outcomes["batch"] >= 0.5 * (CAPACITY_PER_S - 30) * DURATION_S


def test_light_caller_is_served_beside_greedy_client():
    simulation = Simulation(3)
    greedy_clients = [simulation.run_closed_loop("batch", 5) for _ in range(32)]
    simulation.run(simulation.run_open_loop("light", 10, 0.5), *greedy_clients)
    assert simulation.outcomes["light"] >= 0.98 * 10 * DURATION_S


@pytest.mark.parametrize(("load_factor", "connection_count"), [(2, 4), (10, 17), (10, 1)])
def test_rejections_of_fixed_rate_clients_are_not_delayed(load_factor, connection_count):
    simulation, rate = Simulation(3), load_factor * CAPACITY_PER_S
    simulation.run(simulation.run_open_loop("batch", rate, 5, connection_count))
    delays_s = simulation.rejection_delays_s
    assert delays_s.count(0) >= 0.95 * len(delays_s) > 0
