"""DNS and the connections are faked, because a test can neither change what a host resolves to,
nor make a real server fail each way on demand."""

import asyncio
import socket
from collections import defaultdict

import numpy as np
import pytest

from endoserve.backends import replica, replicas
from endoserve.errors import ModelError
from endoserve.models.store import load_profile
from tests.support.tiny_model import wait_until_async

CARD = load_profile("realtime")[0].card
FIRST, SECOND = "127.0.0.2", "127.0.0.3"
IMAGE = np.ones((1, *CARD.input.item_shape), np.uint8)


class FakeServer:
    """Implements `Connection`. Health checks send a black image, and are not counted as calls."""

    def __init__(self):
        self.fault = None
        self.responds_to_probes = True
        self.unblocked = asyncio.Event()
        self.unblocked.set()
        self.call_count = self.cancelled_count = self.probe_count = self.close_count = 0

    async def infer(self, card, inputs, timeout_s):
        is_call = inputs[card.input.name].any()
        self.call_count += is_call
        try:
            await self.unblocked.wait()
        except asyncio.CancelledError:
            self.cancelled_count += 1
            raise
        if self.fault == "error" or (self.fault == "bad input" and is_call):
            raise ModelError("CUDA error")
        value, batch_size = np.nan if self.fault == "nan" else 0, int(self.fault != "empty")
        return {
            spec.name: np.full((batch_size, *spec.item_shape), value, np.float32)
            for spec in card.outputs
        }

    async def has_model(self, card):
        self.probe_count += 1
        if not self.responds_to_probes:
            raise TimeoutError
        return True

    async def close(self):
        self.close_count += 1


class FakeCluster:
    def __init__(self):
        self.dns_records, self.connect_error = [FIRST], None
        self.servers = defaultdict(FakeServer)
        self.backend = replicas.ReplicatedBackend("triton:1", [CARD], self._connect)

    def _connect(self, host, address):
        if self.connect_error:
            raise self.connect_error
        return self.servers[address.removesuffix(":1")]

    async def resolve_host(self, host, port, **_):
        if not self.dns_records:
            raise socket.gaierror
        return [(0, 0, 0, "", (address, port)) for address in self.dns_records]

    async def infer(self, timeout_s=120):
        async with asyncio.timeout(timeout_s) as timeout:
            return await self.backend.infer(CARD, {CARD.input.name: IMAGE}, timeout.when())

    async def wait_for_probes(self, address):
        target_count = self.servers[address].probe_count + 5
        await wait_until_async(lambda: self.servers[address].probe_count >= target_count)

    async def add_second_server(self):
        self.dns_records.append(SECOND)
        await self.wait_for_probes(SECOND)
        return self.servers[FIRST], self.servers[SECOND]

    async def collect_used_addresses(self):
        for server in self.servers.values():
            server.call_count = 0
        await asyncio.gather(*(self.infer() for _ in range(40)))
        return {address for address, server in self.servers.items() if server.call_count}

    async def abandon_calls(self, count):
        calls = (self.infer(timeout_s=0.05) for _ in range(count))
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert all(isinstance(error, TimeoutError) for error in errors)


@pytest.fixture
async def cluster(monkeypatch):
    monkeypatch.setattr(replicas, "PROBE_INTERVAL_S", 0.01)
    monkeypatch.setattr(replica, "PROBE_TIMEOUT_S", 120)
    cluster = FakeCluster()
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", cluster.resolve_host)
    await wait_until_async(cluster.backend.is_ready)
    yield cluster
    for server in cluster.servers.values():
        server.unblocked.set()
    await cluster.backend.close()


async def test_replicas_follow_dns_and_survive_dns_failure(cluster):
    assert await cluster.collect_used_addresses() == {FIRST}
    first, _ = await cluster.add_second_server()
    assert await cluster.collect_used_addresses() == {FIRST, SECOND}
    cluster.dns_records.remove(FIRST)
    await wait_until_async(lambda: first.close_count)
    assert await cluster.collect_used_addresses() == {SECOND}
    cluster.dns_records.clear()
    await cluster.wait_for_probes(SECOND)
    assert await cluster.collect_used_addresses() == {SECOND}


async def test_abandoned_requests_are_bounded_and_never_cancelled(cluster):
    server = cluster.servers[FIRST]
    server.unblocked.clear()
    blocked_calls = [asyncio.create_task(cluster.infer()) for _ in range(50)]
    await wait_until_async(lambda: server.call_count == replica.MAX_OUTSTANDING_REQUESTS)
    server.responds_to_probes = False
    for call in blocked_calls:
        with pytest.raises(ModelError, match="stopped responding"):
            await call
    await cluster.wait_for_probes(FIRST)
    server.responds_to_probes = True
    await wait_until_async(cluster.backend.is_ready)
    await cluster.abandon_calls(50)
    assert server.call_count == replica.MAX_OUTSTANDING_REQUESTS
    assert server.cancelled_count == server.close_count == 0
    server.unblocked.set()
    assert await cluster.collect_used_addresses() == {FIRST}


async def test_call_that_would_miss_its_deadline_does_not_join_server_queue(cluster):
    server, loop = cluster.servers[FIRST], asyncio.get_running_loop()
    for _ in range(replica.SERVICE_TIME_SAMPLE_COUNT):
        server.unblocked.clear()
        loop.call_later(0.05, server.unblocked.set)
        await cluster.infer()
    server.unblocked.clear()
    server.call_count = 0
    calls = [
        asyncio.create_task(cluster.backend.infer(CARD, {CARD.input.name: IMAGE}, deadline))
        for deadline in [loop.time()] * 10 + [loop.time() + 1000]
    ]
    await cluster.wait_for_probes(FIRST)
    assert server.call_count == 2  # the first, since the server was idle, and the last
    server.unblocked.set()
    await asyncio.gather(*calls)


async def test_close_waits_for_outstanding_request(cluster, monkeypatch):
    monkeypatch.setattr(replica, "CLOSE_TIMEOUT_S", 120)
    server = cluster.servers[FIRST]
    server.unblocked.clear()
    call = asyncio.create_task(cluster.infer())
    await wait_until_async(lambda: server.call_count)
    call.cancel()
    asyncio.get_running_loop().call_later(0.05, server.unblocked.set)
    await cluster.backend.close()
    assert server.unblocked.is_set() and (server.cancelled_count, server.close_count) == (0, 1)


@pytest.mark.parametrize("fault", ["error", "nan", "empty"])
async def test_failing_replica_leaves_rotation_until_it_recovers(cluster, caplog, fault):
    first, _ = await cluster.add_second_server()
    first.fault = fault
    assert await cluster.collect_used_addresses() == {FIRST, SECOND}  # and no call fails
    await wait_until_async(lambda: f"{FIRST}:1 is out of rotation" in caplog.text)
    await cluster.wait_for_probes(FIRST)
    assert await cluster.collect_used_addresses() == {SECOND}
    assert cluster.backend.is_ready() and caplog.text.count("out of rotation") == 1
    first.fault = None
    await cluster.wait_for_probes(FIRST)
    assert await cluster.collect_used_addresses() == {FIRST, SECOND}


async def test_last_replica_failing_withdraws_readiness_and_reports_cause(cluster):
    cluster.servers[FIRST].fault = "error"
    for _ in range(2):
        with pytest.raises(ModelError, match="CUDA error"):
            await cluster.infer()
        await wait_until_async(lambda: not cluster.backend.is_ready())
    cluster.servers[FIRST].fault = None
    await wait_until_async(cluster.backend.is_ready)


async def test_input_that_fails_does_not_remove_replica(cluster, caplog):
    cluster.servers[FIRST].fault = "bad input"
    for _ in range(10):
        with pytest.raises(ModelError):
            await cluster.infer()
    await cluster.wait_for_probes(FIRST)
    assert cluster.backend.is_ready() and "out of rotation" not in caplog.text


async def test_stalled_replica_withdraws_readiness(cluster, monkeypatch):
    monkeypatch.setattr(replica, "STALL_TIMEOUT_S", 0.05)
    server = cluster.servers[FIRST]
    server.unblocked.clear()
    while not server.call_count:
        await cluster.abandon_calls(1)
    await wait_until_async(lambda: not cluster.backend.is_ready())
    server.unblocked.set()
    await wait_until_async(cluster.backend.is_ready)


@pytest.mark.parametrize("responding_index", [0, 1])
async def test_slow_call_returns_first_response_of_either_replica(cluster, responding_index):
    servers = await cluster.add_second_server()
    for server in servers:
        server.unblocked.clear()
    deadline = asyncio.get_running_loop().time() + 0.1
    call = asyncio.create_task(cluster.backend.infer(CARD, {CARD.input.name: IMAGE}, deadline))
    await wait_until_async(lambda: all(server.call_count for server in servers))
    servers[responding_index].unblocked.set()
    assert CARD.output.name in await call


async def test_unreadable_credentials_do_not_end_reconnection(cluster, caplog):
    server = cluster.servers[FIRST]
    cluster.connect_error, server.responds_to_probes = FileNotFoundError("client.key"), False
    await wait_until_async(lambda: "client.key" in caplog.text)
    with pytest.raises(ModelError, match=r"cannot read the credentials for the model server$"):
        await cluster.infer()
    cluster.connect_error, server.responds_to_probes = None, True
    await wait_until_async(cluster.backend.is_ready)
