"""Benchmark of the `cluster` profile's FP16 exports on ONNX Runtime's CUDA provider.

Timings include the copies to and from the GPU, and exclude decoding, postprocessing and Triton.
"""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, cycle, product
from operator import attrgetter
from pathlib import Path

from endoserve.errors import ModelError
from endoserve.frames.messages import decode_frame
from endoserve.models.store import Model, load_profile
from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks.inputs import load_full_hd_frames
from endoserve_tools.benchmarks.onnx_backend import CPU_PROVIDER, CUDA_PROVIDER, OnnxRuntimeBackend
from endoserve_tools.benchmarks.recording import ModelCall, record_calls
from endoserve_tools.load.frames import load_frames
from endoserve_tools.load.measurement import Measurement

ROOM_COUNT, ROOM_FRAMES_PER_SECOND = 16, 30
MAX_PROBABILITY_DIFFERENCE = 0.01
MAX_BOX_SHIFT_FRACTION = 0.01  # of the frame's width
INSTANCE_COUNT = 2  # of each model, as in the generated Triton configuration


def benchmark_gpu(data_directory: Path) -> Iterator[str]:
    """Runs `benchmark_exports` on the CUDA provider, with the public and the synthetic frames."""
    frames = load_frames() + load_full_hd_frames(data_directory)
    return benchmark_exports(load_profile("cluster"), frames, CUDA_PROVIDER, duration_s=4)


def benchmark_exports(
    models: list[Model], frames: list[Frame], provider: str, duration_s: float
) -> Iterator[str]:
    """Times the FP16 exports on `provider`, and compares their findings with fp32 on the CPU.

    Raises ModelError, after the last line, if any frame's findings differ.
    """
    instances = [OnnxRuntimeBackend(models, "fp16.onnx", provider) for _ in range(INSTANCE_COUNT)]
    reference = OnnxRuntimeBackend(models, "fp32.onnx", CPU_PROVIDER)
    calls_by_frame, differences = [], []
    for index, frame in enumerate(frames):
        decode = partial(decode_frame, frame)
        expected, _ = record_calls(models, reference, decode)
        # Running the frame on every instance also warms each one up.
        actual, calls = [record_calls(models, instance, decode) for instance in instances][-1]
        calls_by_frame.append(calls)
        if difference := describe_difference(expected, actual):
            differences.append(f"frame {index}: {difference}")
    agreement_count = len(frames) - len(differences)
    yield f"FP16 on {provider} agrees with fp32 on {agreement_count} of {len(frames)} frames"
    yield from differences

    def measure_replay(frame_calls: list[list[ModelCall]], room_count: int = 1) -> Measurement:
        return asyncio.run(_replay_calls(instances, frame_calls, room_count, duration_s))

    # One item per call, so that the pathology model's time is for one polyp.
    item_calls = [ModelCall(card, batch[:1]) for card, batch in chain(*calls_by_frame)]
    for name in (model.card.name for model in models):
        if model_calls := [[call] for call in item_calls if call.card.name == name]:
            trial = measure_replay(model_calls)
            yield f"{name}: {trial.format_latency()}; {trial.frames_per_second:.0f} frames/s"
    yield f"fan-out, one frame at a time: {measure_replay(calls_by_frame).format_latency()}"
    trial = measure_replay(calls_by_frame, ROOM_COUNT)
    yield (
        f"fan-out, {ROOM_COUNT} frames at a time: {trial.format_latency()}; "
        f"{trial.frames_per_second:.0f} frames/s, or "
        f"{trial.frames_per_second / ROOM_FRAMES_PER_SECOND:.1f} rooms"
    )
    if differences:
        raise ModelError(f"FP16 findings differ from fp32 on {len(differences)} frames")


def describe_difference(expected: Findings, actual: Findings) -> str | None:
    """Returns the first difference beyond the tolerances, or None if the findings agree."""
    # A name, the expected and actual values, and the tolerance.
    comparisons: list[tuple[str, float, float, float]] = [
        ("polyp_status", expected.polyp_status, actual.polyp_status, 0),
        ("bleeding_status", expected.bleeding_status, actual.bleeding_status, 0),
        ("polyp count", len(expected.polyps), len(actual.polyps), 0),
        ("bleeding.detected", expected.bleeding.detected, actual.bleeding.detected, 0),
        (
            "bleeding.score",
            expected.bleeding.score,
            actual.bleeding.score,
            MAX_PROBABILITY_DIFFERENCE,
        ),
    ]
    max_shift_px = MAX_BOX_SHIFT_FRACTION * expected.width
    for polyp in expected.polyps if actual.polyps else ():
        match = min(
            actual.polyps,
            key=lambda p: abs(p.box.x_min - polyp.box.x_min) + abs(p.box.y_min - polyp.box.y_min),
        )
        for field, tolerance in (
            ("score", MAX_PROBABILITY_DIFFERENCE),
            ("pathology.label", 0),
            ("pathology.adenoma_probability", MAX_PROBABILITY_DIFFERENCE),
            *((f"box.{edge}", max_shift_px) for edge in ("x_min", "y_min", "x_max", "y_max")),
        ):
            get_field = attrgetter(field)
            comparisons.append((field, get_field(polyp), get_field(match), tolerance))
    for name, expected_value, actual_value, tolerance in comparisons:
        if not abs(expected_value - actual_value) <= tolerance:
            return f"{name} is {actual_value:g}; expected {expected_value:g}"
    return None


async def _replay_calls(
    instances: list[OnnxRuntimeBackend],
    calls_by_frame: list[list[ModelCall]],
    room_count: int,
    duration_s: float,
) -> Measurement:
    """Replays frames in `room_count` closed loops. As in the pipeline, pathology runs last."""
    idle_instances: dict[str, asyncio.Queue[OnnxRuntimeBackend]] = {
        call.card.name: asyncio.Queue() for call in chain(*calls_by_frame)
    }
    for queue, instance in product(idle_instances.values(), instances):
        queue.put_nowait(instance)
    thread_count = len(idle_instances) * len(instances)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(thread_count))
    frames, measurement = cycle(calls_by_frame), Measurement(room_count)

    async def run_call(call: ModelCall) -> None:
        instance = await idle_instances[call.card.name].get()
        await asyncio.to_thread(instance.infer_sync, *call)
        idle_instances[call.card.name].put_nowait(instance)

    async def run_room() -> None:
        for calls in frames:
            started_at = time.perf_counter()
            await asyncio.gather(*(run_call(c) for c in calls if c.card.role != "pathology"))
            await asyncio.gather(*(run_call(c) for c in calls if c.card.role == "pathology"))
            measurement.record_outcome("OK", started_at, started_at)
            if time.perf_counter() - measurement.started_at >= duration_s:
                return

    await asyncio.gather(*(run_room() for _ in range(room_count)))
    measurement.duration_s = time.perf_counter() - measurement.started_at
    return measurement
