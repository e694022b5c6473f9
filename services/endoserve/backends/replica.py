"""The requests to one model server replica, and the health of each of its models."""

import asyncio
import logging
import statistics
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from endoserve.arrays import Tensors
from endoserve.errors import ModelError
from endoserve.models.card import ModelCard
from endoserve.models.outputs import validate_outputs

logger = logging.getLogger(__name__)

# For each model: one request that runs and one that is queued, on each of two GPU instances.
MAX_OUTSTANDING_REQUESTS = 4
PROBE_TIMEOUT_S = 1.0
CLOSE_TIMEOUT_S = 3.0
SERVICE_TIME_SAMPLE_COUNT = 5
LATENCY_MARGIN = 1.25
# Both are measured from a request's deadline.
STALL_TIMEOUT_S = 10.0
ABANDONED_REQUEST_TIMEOUT_S = 60.0


class Connection(Protocol):
    """Calls one replica. A failed call raises ModelError, or TimeoutError."""

    async def infer(self, card: ModelCard, inputs: Tensors, timeout_s: float) -> Tensors:
        """Runs one model on the replica, with a batch size of 1."""

    async def has_model(self, card: ModelCard) -> bool:
        """Returns whether the replica has the card's served name and version loaded."""

    async def close(self) -> None:
        """Closes the connection."""


@dataclass
class _ModelState:
    card: ModelCard
    semaphore: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_OUTSTANDING_REQUESTS)
    )
    request_deadlines: dict[asyncio.Task[Tensors], float] = field(default_factory=dict)
    # Each is a request's latency, divided by its position in the queue when it was sent.
    service_times_s: deque[float] = field(
        default_factory=lambda: deque([0.0], SERVICE_TIME_SAMPLE_COUNT)
    )
    last_response_at: float = 0.0
    last_request_failed: bool = False
    health_check: asyncio.Task[None] | None = None
    is_loaded: bool = False
    is_stalled: bool = False
    is_failing: bool = False  # only a health check sets this, so one bad input cannot

    def should_send(self, remaining_s: float) -> bool:
        """Returns whether the model is idle, or likely to respond within `remaining_s`.

        Under overload, the oldest waiting call has the least time left. Sending it regardless would
        fill the server with requests whose responses all arrive too late.
        """
        queue_length = len(self.request_deadlines)
        latency_s = (queue_length + 1) * statistics.median_low(self.service_times_s)
        return not queue_length or latency_s * LATENCY_MARGIN <= remaining_s


class Replica:
    """Sends requests to one replica, and never cancels one that its caller has abandoned.

    Triton before 2.57 can crash when a request is cancelled or exceeds its gRPC deadline, and
    TorchServe runs a cancelled request anyway. An abandoned request therefore counts toward
    MAX_OUTSTANDING_REQUESTS until it completes, which bounds the server's queue. Further calls wait
    in this process, where cancelling them has no cost.
    """

    def __init__(self, address: str, connection: Connection, cards: list[ModelCard]) -> None:
        self._address, self._connection = address, connection
        self._models = {card.name: _ModelState(card) for card in cards}
        self._call_timeouts: set[asyncio.Timeout] = set()
        self._loop = asyncio.get_running_loop()
        self.load = 0  # the number of waiting calls and outstanding requests

    def has_model(self, card: ModelCard) -> bool:
        """Returns whether the last probe found the model loaded."""
        return self._models[card.name].is_loaded

    def is_healthy(self, card: ModelCard) -> bool:
        """Returns whether the model is loaded, and neither stalled nor failing health checks."""
        model = self._models[card.name]
        return model.is_loaded and not model.is_stalled and not model.is_failing

    def has_recent_failure(self, card: ModelCard) -> bool:
        """Returns whether the model's last completed request failed."""
        return self._models[card.name].last_request_failed

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Runs one model with a batch size of 1, or raises ModelError."""
        try:
            async with asyncio.timeout(None) as timeout:  # `probe` expires it
                self._call_timeouts.add(timeout)
                try:
                    request = await self._start_request(card, inputs, deadline)
                    await asyncio.wait([request])  # unlike `await request`, does not cancel it
                finally:
                    self._call_timeouts.remove(timeout)
        except TimeoutError:
            raise ModelError(f"model {card.name}: the model server stopped responding") from None
        return request.result()

    async def probe(self) -> None:
        """Updates each model's health. Raises ModelError if the replica is unavailable."""
        models = list(self._models.values())
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S):
                loaded = await asyncio.gather(*(self._connection.has_model(m.card) for m in models))
        except (ModelError, TimeoutError) as error:
            for model in models:
                model.is_loaded = False
            if isinstance(error, ModelError):
                raise  # a server that is shutting down rejects probes, but completes its requests
            for timeout in self._call_timeouts:
                if not timeout.expired():
                    timeout.reschedule(0)
            raise ModelError(f"no response to a probe within {PROBE_TIMEOUT_S} s") from None
        if loaded != [model.is_loaded for model in models]:
            names = [m.card.name for m, is_loaded in zip(models, loaded, strict=True) if is_loaded]
            logger.info("model server %s has ready: %s", self._address, sorted(names))
        for model, is_loaded in zip(models, loaded, strict=True):
            model.is_loaded = is_loaded
            self._detect_stall(model)
            if is_loaded and model.last_request_failed and not model.health_check:
                model.health_check = asyncio.create_task(self._check_health(model))

    async def close(self) -> None:
        """Waits up to CLOSE_TIMEOUT_S for outstanding requests, then closes the connection."""
        requests: list[asyncio.Task[Tensors]] = []
        for model in self._models.values():
            requests += model.request_deadlines
            if model.health_check:
                model.health_check.cancel()
        try:
            if requests:
                await asyncio.wait(requests, timeout=CLOSE_TIMEOUT_S)
        finally:
            for request in requests:
                request.cancel()
            await self._connection.close()

    async def _start_request(
        self, card: ModelCard, inputs: Tensors, deadline: float
    ) -> asyncio.Task[Tensors]:
        model = self._models[card.name]
        self.load += 1
        try:
            await model.semaphore.acquire()
            while not model.should_send(deadline - self._loop.time()):
                model.semaphore.release()
                await asyncio.wait(model.request_deadlines, return_when=asyncio.FIRST_COMPLETED)
                await model.semaphore.acquire()
        except asyncio.CancelledError:
            self.load -= 1
            raise
        request = asyncio.create_task(self._send_request(card, inputs, deadline))
        model.request_deadlines[request] = deadline
        position, sent_at = len(model.request_deadlines), self._loop.time()
        request.add_done_callback(partial(self._finish_request, model, position, sent_at))
        return request

    async def _send_request(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        timeout_s = max(deadline - self._loop.time(), 0) + ABANDONED_REQUEST_TIMEOUT_S
        try:
            tensors = await self._connection.infer(card, inputs, timeout_s)
        except TimeoutError:
            raise ModelError(f"model {card.name}: no response within {timeout_s:.0f} s") from None
        # Validated here too, so that a faulty replica's call is retried on another.
        return validate_outputs(card, tensors, batch_size=1)

    def _finish_request(
        self, model: _ModelState, position: int, sent_at: float, request: asyncio.Task[Tensors]
    ) -> None:
        self.load -= 1
        model.semaphore.release()
        del model.request_deadlines[request]
        model.last_response_at = self._loop.time()
        model.service_times_s.append((model.last_response_at - sent_at) / position)
        model.last_request_failed = request.cancelled() or request.exception() is not None
        if model.is_failing and not model.last_request_failed:
            model.is_failing = False
            logger.info("model server %s runs model %s again", self._address, model.card.name)

    def _detect_stall(self, model: _ModelState) -> None:
        now = self._loop.time()
        earliest_deadline = min(model.request_deadlines.values(), default=now)
        is_stalled = now > max(earliest_deadline, model.last_response_at) + STALL_TIMEOUT_S
        if is_stalled and not model.is_stalled:
            self._log_removal(f"model {model.card.name}: no response for {STALL_TIMEOUT_S} s")
        model.is_stalled = is_stalled

    async def _check_health(self, model: _ModelState) -> None:
        """Runs the model on a black image, to distinguish a faulty replica from a bad input."""
        spec = model.card.input
        inputs = {spec.name: np.zeros((1, *spec.item_shape), spec.dtype)}
        try:
            await self.infer(model.card, inputs, self._loop.time() + STALL_TIMEOUT_S)
        except ModelError as error:
            if not model.is_failing:
                self._log_removal(str(error))
            model.is_failing = model.last_request_failed = True
        finally:
            model.health_check = None

    def _log_removal(self, cause: str) -> None:
        logger.warning("model server %s is out of rotation: %s", self._address, cause)
