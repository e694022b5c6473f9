"""The command behind tools/loadgen.py."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import grpc
import typer
from typer import Option

from endoserve.analysis.options import MODALITY_TO_PROTO
from endoserve.cli.terminal import create_progress_bar
from endoserve.errors import ModelError
from endoserve.models.modality import Modality
from endoserve.serialization.files import write_file
from endoserve.settings import ClientSettings
from endoserve_tools.load.frames import load_frames
from endoserve_tools.load.generator import CAPACITY_CALLER_COUNT, LoadGenerator, Workload
from endoserve_tools.load.measurement import Measurement, compute_percentile
from endoserve_tools.load.results import BatchResult, TrialResult, plot_latencies
from endoserve_tools.load.search import search_room_count
from endoserve_tools.load.settings import TrialSettings

DEFAULT_SERVER = "127.0.0.1:50051"
EXIT_MET, EXIT_MISSED, EXIT_INCONCLUSIVE = 0, 1, 3
PROGRESS_WINDOW_FRAMES = 300


def run_load_test(
    settings: TrialSettings,
    client: ClientSettings,
    frames: Annotated[
        Path | None, Option(help="An image or a directory. Default: a synthetic 1080p frame.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Send raw I420, as a capture card does.")] = False,
    modality: Annotated[Modality, Option(help="The modality of the frames.")] = "colonoscopy",
    json_path: Annotated[
        Path | None, Option("--json-file", help="Write the results to this JSON file.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Plot the latencies to this PNG, SVG or PDF.")] = None,
) -> None:
    """Load-test endoserve. Exits 0 if the targets are met, 1 if they are missed or the service
    can't be called, and 3 if the generator itself couldn't keep up."""
    client = client.model_copy(update={"server": client.server or DEFAULT_SERVER})
    generator = LoadGenerator(client, load_frames(frames, raw=raw), MODALITY_TO_PROTO[modality])
    try:
        trials = asyncio.run(_run_trials(generator, settings))
    except grpc.aio.AioRpcError as error:
        raise ModelError(f"{client.server}: {error.code().name}: {error.details()}") from None

    results = [result for _, result in trials]
    max_room_count = max((result.rooms for result in results if result.met), default=0)
    misses = sorted((result for result in results if not result.met), key=lambda miss: miss.rooms)
    is_generator_limited = bool(misses) and misses[0].generator_limited
    if settings.search:
        qualifier = "at least " if is_generator_limited or not misses else ""
        print(f"most rooms that meet the target: {qualifier}{max_room_count}")
    if is_generator_limited:
        print("the generator couldn't keep its schedule, so the result is inconclusive")
    if json_path:
        report = {"most_rooms": max_room_count, "trials": [asdict(result) for result in results]}
        write_file(json_path, json.dumps(report, indent=2))
    if plot:
        plot_latencies([measurement for measurement, _ in trials], settings.p95_ms, plot)
    failure_status = EXIT_INCONCLUSIVE if is_generator_limited else EXIT_MISSED
    raise typer.Exit(EXIT_MET if max_room_count else failure_status)


async def _run_trials(
    generator: LoadGenerator, settings: TrialSettings
) -> list[tuple[Measurement, TrialResult]]:
    trials = []
    capacity = await _measure_capacity(generator, settings) if settings.mode == "mixed" else 0

    async def run_trial(room_count: int) -> bool:
        mode = "stream" if settings.mode == "mixed" else settings.mode
        rooms = Workload(mode, room_count, settings.seconds, settings.rate, settings.timeout_s)
        if settings.mode == "mixed":
            callers = Workload(
                "closed",
                settings.batch_callers,
                settings.seconds,
                timeout_s=settings.batch_timeout_s,
            )
            measurement, batch = await _run_with_progress(generator, [rooms, callers])
            batch_result = BatchResult.from_measurements(measurement, batch, capacity)
        else:
            (measurement,), batch_result = await _run_with_progress(generator, [rooms]), None
        result = TrialResult.from_measurement(measurement, settings, batch_result)
        trials.append((measurement, result))
        print(result.format_text(), flush=True)
        return result.met

    if settings.search:
        await search_room_count(run_trial, settings.rooms, settings.max_rooms)
    else:
        await run_trial(settings.rooms)
    return trials


async def _measure_capacity(generator: LoadGenerator, settings: TrialSettings) -> float:
    workload = Workload(
        "closed", CAPACITY_CALLER_COUNT, settings.seconds, timeout_s=settings.timeout_s
    )
    measurement = await generator.run_workload(workload)
    if not measurement.outcomes["OK"]:
        raise ModelError(f"can't measure capacity: no call succeeded: {dict(measurement.outcomes)}")
    return measurement.frames_per_second


async def _run_with_progress(
    generator: LoadGenerator, workloads: list[Workload]
) -> list[Measurement]:
    rooms = workloads[0]
    label = f"{rooms.room_count} rooms"
    total = None if rooms.mode == "closed" else rooms.room_count * rooms.frames_per_room
    with create_progress_bar() as progress:
        task = progress.add_task(label, total=total)

        def update_progress(measurement: Measurement) -> None:
            p95_ms = compute_percentile(measurement.latencies_ms[-PROGRESS_WINDOW_FRAMES:], 95)
            description = f"{label}, p95 {p95_ms} ms, {measurement.lost_fraction:.1%} lost"
            progress.update(task, completed=measurement.outcomes.total(), description=description)

        return await generator.run_concurrently(workloads, update_progress)
