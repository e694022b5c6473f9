"""Runs the models in this process, on OpenVINO."""

import asyncio
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import openvino

from endoserve.arrays import Array, Tensors
from endoserve.backends.backend import concatenate_tensors
from endoserve.errors import ConfigurationError, ModelError
from endoserve.models.card import POLYP_ROLES, ModelCard
from endoserve.models.store import Model
from endoserve.runtime.threads import count_usable_cores, create_worker_pool

MAX_THREADS_PER_INFERENCE = 4  # these networks are too small to gain from more
MAX_COMPACT_GRAPH_BYTES = 10 << 20
CONTENTION_WINDOW_S = 0.1
# Using all cores minimizes one frame's latency. A compact network cannot saturate them, so two
# frames on half of the cores each give a higher throughput.
CoreAllocation = Literal["all", "half"]

# OpenVINO can deadlock if two threads make the process's first `to_dtype()` call concurrently, as
# compile threads would, and as inference threads would inside `InferRequest.infer`. The import lock
# guarantees that this call completes first.
openvino.Type.u8.to_dtype()


class EmbeddedBackend:
    """Compiles each model at construction, and runs inference on worker threads.

    `low_latency` also compiles compact polyp models for all cores. That lengthens start-up, and
    lowers the latency of a frame that has no concurrent frames.
    """

    def __init__(self, models: list[Model], low_latency: bool = False) -> None:
        self._allocations: dict[str, list[CoreAllocation]] = {}
        compilations = {}
        # OpenVINO's threads inherit their priority from the thread that compiles.
        with create_worker_pool(count_usable_cores(), "compile") as compile_pool:
            for model in models:
                name, graph_path = model.card.name, model.get_graph_path()
                self._allocations[name] = _select_allocations(model, graph_path, low_latency)
                for allocation in self._allocations[name]:
                    compilations[name, allocation] = compile_pool.submit(
                        _compile_graph, model, graph_path, allocation
                    )
        self._compiled_models = {key: future.result() for key, future in compilations.items()}
        self._stream_counts = {
            allocation: _count_streams(allocation) for allocation in get_args(CoreAllocation)
        }
        self._worker_pools = {
            allocation: create_worker_pool(stream_count, "infer")
            for allocation, stream_count in self._stream_counts.items()
        }
        self._thread_requests = threading.local()
        self._active_call_counts: Counter[str] = Counter()
        self._contended_until = 0.0
        self._all_cores_inference: asyncio.Future[Tensors] | None = None

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Runs one model, splitting the batch across the worker threads."""
        if self._active_call_counts[card.name]:
            self._contended_until = time.monotonic() + CONTENTION_WINDOW_S
        batch, allocations = inputs[card.input.name], self._allocations[card.name]
        is_uncontended = len(batch) == 1 and time.monotonic() > self._contended_until
        allocation = allocations[0 if is_uncontended else -1]
        exclusive = self._all_cores_inference
        if allocation == "half" and exclusive and not exclusive.done():
            await asyncio.wait([exclusive])  # running now would stall that inference's threads
        loop, worker_pool = asyncio.get_running_loop(), self._worker_pools[allocation]
        futures = [
            loop.run_in_executor(worker_pool, self.infer_outputs_sync, card, chunk, allocation)
            for chunk in np.array_split(batch, min(len(batch), self._stream_counts[allocation]))
        ]
        if allocation == "all" and "half" in allocations:
            self._all_cores_inference = futures[0]
        self._active_call_counts[card.name] += 1
        try:
            results = [await future for future in futures]
        finally:
            self._active_call_counts[card.name] -= 1
            for future in futures:  # dequeues the chunks that have not started
                future.cancel()
        return concatenate_tensors(results)

    def infer_sync(self, card: ModelCard, batch: Array) -> Array:
        """Runs one model on the calling thread, and returns the tensor of `card.output`."""
        return self.infer_outputs_sync(card, batch)[card.output.name]

    def infer_outputs_sync(
        self, card: ModelCard, batch: Array, allocation: CoreAllocation | None = None
    ) -> Tensors:
        """Runs one model on the calling thread, and returns each of `card.outputs` by name."""
        allocation = allocation or self._allocations[card.name][0]
        requests, key = vars(self._thread_requests), f"{card.name}/{allocation}"
        if key not in requests:
            requests[key] = self._compiled_models[card.name, allocation].create_infer_request()
        try:
            results = [requests[key].infer(item[None]) for item in batch]
        except RuntimeError as error:
            raise ModelError(f"model {card.name} failed in OpenVINO") from error
        return concatenate_tensors(
            [{spec.name: result[spec.name] for spec in card.outputs} for result in results]
        )

    def is_ready(self) -> bool:
        """Returns True: every model was compiled at construction."""
        return True

    async def close(self) -> None:
        """Cancels queued inferences, and waits for running ones."""
        for worker_pool in self._worker_pools.values():
            worker_pool.shutdown(cancel_futures=True)


def validate_graph(model: Model) -> None:
    """Compiles the model's graph. Raises ConfigurationError if it does not match the card."""
    _compile_graph(model, model.get_graph_path(), "all")


def _count_threads(allocation: CoreAllocation) -> int:
    """Returns the number of threads that one inference uses."""
    core_count = count_usable_cores() // (2 if allocation == "half" else 1)
    return min(max(1, core_count), MAX_THREADS_PER_INFERENCE)


def _count_streams(allocation: CoreAllocation) -> int:
    """Returns the number of inferences that run concurrently."""
    return count_usable_cores() // _count_threads(allocation)


def _select_allocations(model: Model, graph_path: Path, low_latency: bool) -> list[CoreAllocation]:
    """Returns the allocations to compile: the first is used without contention, the last with."""
    is_compact = graph_path.stat().st_size <= MAX_COMPACT_GRAPH_BYTES
    if not is_compact or _count_threads("half") == _count_threads("all"):
        return ["all"]
    finds_polyps = any(role in POLYP_ROLES for role in model.roles)
    return ["all", "half"] if low_latency and finds_polyps else ["half"]


def _compile_graph(
    model: Model, graph_path: Path, allocation: CoreAllocation
) -> openvino.CompiledModel:
    """Compiles for a batch size of 1: a static shape is faster than small dynamic batches."""
    card, core = model.active_card, openvino.Core()
    mismatch = f"model {model.directory.name}: the card does not match the graph"
    try:
        graph = core.read_model(graph_path)
        graph.reshape({card.input.name: [1, *card.input.item_shape]})
        outputs = [graph.output(spec.name) for spec in card.outputs]
        actual = (
            len(graph.inputs),
            graph.input(card.input.name).element_type.to_dtype().name,
            [tuple(output.shape)[1:] for output in outputs],
        )
    except RuntimeError as error:
        raise ConfigurationError(f"{mismatch}: {str(error).strip().splitlines()[-1]}") from None
    expected = (1, card.input.dtype, [spec.item_shape for spec in card.outputs])
    if actual != expected:
        raise ConfigurationError(
            f"{mismatch}: input count, input dtype and output shapes must be {expected}; "
            f"got {actual}"
        )
    # Removes the layers that only compute outputs of roles for which the profile has another model.
    graph = openvino.Model([output.get_node() for output in outputs], graph.get_parameters())
    config = {
        "INFERENCE_PRECISION_HINT": "f32",  # AMX CPUs default to bf16, which changes the results
        "INFERENCE_NUM_THREADS": _count_threads(allocation) * _count_streams(allocation),
        "NUM_STREAMS": _count_streams(allocation),
        "ENABLE_CPU_PINNING": False,  # the cores are shared with decoding
    }
    return core.compile_model(graph, "CPU", config)
