"""Client-side discovery and load balancing of model server replicas."""

import asyncio
import logging
import random
import socket
from collections.abc import Callable

from endoserve.arrays import Tensors
from endoserve.backends.backend import concatenate_tensors
from endoserve.backends.replica import Connection, Replica
from endoserve.errors import ConfigurationError, ModelError
from endoserve.models.card import ModelCard
from endoserve.network.addresses import format_address, parse_addresses
from endoserve.runtime.concurrency import gather_or_cancel

logger = logging.getLogger(__name__)

PROBE_INTERVAL_S = 0.5

# The arguments are the hostname, which the certificate must match, and the replica's IP:PORT.
type ConnectionFactory = Callable[[str, str], Connection]


class ReplicatedBackend:
    """Sends each image to the least loaded replica, and retries a failed or slow call on another.

    Every IP address that `addresses` resolves to is a replica, as with a headless Service.
    """

    def __init__(self, addresses: str, cards: list[ModelCard], connect: ConnectionFactory) -> None:
        self._cards, self._connect = cards, connect
        self._endpoints = set(parse_addresses(addresses))
        self._resolved_addresses: dict[tuple[str, int], set[str]] = {}
        self._dns_addresses: set[str] = set()
        self._replicas: dict[str, Replica] = {}
        self._error_messages: dict[str, str] = {}  # of each unavailable address, safe to show
        self._first_probe_done = asyncio.Event()
        self._monitors: dict[str, asyncio.Task[None]] = {}
        self._discovery_tasks = [
            asyncio.create_task(self._discover_replicas(host, port))
            for host, port in self._endpoints
        ]

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Runs one model, with one request for each image of the batch.

        A constant batch size of 1 is required: ONNX Runtime's CUDA provider rebuilds its
        convolution plans whenever the input shape changes, and Triton's OpenVINO backend accepts
        only one batch size.
        """
        await self._first_probe_done.wait()
        results = await gather_or_cancel(
            self._infer_image(card, {card.input.name: image[None]}, deadline)
            for image in inputs[card.input.name]
        )
        return concatenate_tensors(results)

    def is_ready(self) -> bool:
        """Returns whether every model is healthy on at least one replica."""
        return all(
            any(replica.is_healthy(card) for replica in self._list_replicas())
            for card in self._cards
        )

    async def close(self) -> None:
        """Stops discovery and health checks, and closes the connections."""
        tasks = [*self._discovery_tasks, *self._monitors.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _infer_image(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Calls a second replica if the first fails or uses half of the remaining time, and returns
        the first result of either."""
        replicas = self._rank_replicas(card)
        if not replicas:
            message = f"no model server has {card.served_name} version {card.version} ready"
            raise ModelError("; ".join([message, *sorted(set(self._error_messages.values()))]))
        primary = replicas[0]
        if len(replicas) == 1:
            return await primary.infer(card, inputs, deadline)
        first_call = asyncio.create_task(primary.infer(card, inputs, deadline))
        calls = [first_call]
        try:
            await asyncio.wait(calls, timeout=(deadline - asyncio.get_running_loop().time()) / 2)
            if first_call.done() and not first_call.exception():
                return first_call.result()
            others = [replica for replica in self._rank_replicas(card) if replica is not primary]
            if others:
                calls.append(asyncio.create_task(others[0].infer(card, inputs, deadline)))
            pending = set(calls)
            while pending:
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                if successes := [call for call in done if not call.exception()]:
                    return successes[0].result()
            return calls[-1].result()  # raises its ModelError
        finally:
            for call in calls:
                call.cancel()

    def _list_replicas(self) -> list[Replica]:
        """Returns the replicas that may get new calls: one that has left DNS may not."""
        return [
            replica for address, replica in self._replicas.items() if address in self._dns_addresses
        ]

    def _rank_replicas(self, card: ModelCard) -> list[Replica]:
        """Returns the replicas on which this exact model is healthy, least loaded first.

        If there is none, returns the unhealthy ones: a call then succeeds, or reports the cause.
        """
        loaded = [replica for replica in self._list_replicas() if replica.has_model(card)]
        return sorted(
            [replica for replica in loaded if replica.is_healthy(card)] or loaded,
            key=lambda replica: (replica.has_recent_failure(card), replica.load, random.random()),
        )

    async def _discover_replicas(self, host: str, port: int) -> None:
        """Resolves `host` periodically, and monitors each new address."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                records = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            except OSError, UnicodeError:
                # Keep the previous result: a DNS failure must not stop the service.
                if not self._resolved_addresses.setdefault((host, port), set()):
                    self._record_error(host, ModelError("a backend hostname does not resolve"))
            else:
                self._error_messages.pop(host, None)
                self._resolved_addresses[host, port] = {
                    format_address(str(socket_address[0]), port) for *_, socket_address in records
                }
                self._dns_addresses = set().union(*self._resolved_addresses.values())
            for address in self._resolved_addresses[host, port] - self._monitors.keys():
                self._monitors[address] = asyncio.create_task(self._monitor_address(host, address))
            await asyncio.sleep(PROBE_INTERVAL_S)

    async def _monitor_address(self, host: str, address: str) -> None:
        """Reconnects after each failure, without backoff and with the current credential files."""
        try:
            while address in self._dns_addresses:
                try:
                    connection = self._connect(host, address)
                except (ConfigurationError, OSError) as cause:  # a file is being replaced
                    error = ModelError("cannot read the credentials for the model server")
                    error.__cause__ = cause
                    self._record_error(address, error)
                    await asyncio.sleep(PROBE_INTERVAL_S)
                else:
                    await self._monitor_replica(address, Replica(address, connection, self._cards))
        finally:
            del self._monitors[address]
            self._error_messages.pop(address, None)

    async def _monitor_replica(self, address: str, replica: Replica) -> None:
        """Probes a replica until it has failed or left DNS, and has no outstanding requests."""
        self._replicas[address], is_usable = replica, True
        try:
            while is_usable or replica.load:
                try:
                    await replica.probe()
                except ModelError as error:
                    is_usable = False
                    self._record_error(address, error)
                else:
                    is_usable = address in self._dns_addresses
                    self._error_messages.pop(address, None)
                    self._first_probe_done.set()
                await asyncio.sleep(PROBE_INTERVAL_S)
        finally:
            del self._replicas[address]
            await replica.close()

    def _record_error(self, address: str, error: ModelError) -> None:
        """Logs why `address` is unavailable, once. Only the log gets the error's internal cause."""
        if self._error_messages.get(address) != str(error):
            details = f": {error.__cause__}" if error.__cause__ else ""
            logger.warning("model server %s is unavailable: %s%s", address, error, details)
        self._error_messages[address] = str(error)
        is_resolved = self._resolved_addresses.keys() == self._endpoints
        if is_resolved and self._dns_addresses <= self._error_messages.keys():
            self._first_probe_done.set()
