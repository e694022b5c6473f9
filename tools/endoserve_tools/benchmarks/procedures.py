"""Benchmarks of long streams and whole studies."""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle, groupby
from operator import attrgetter
from pathlib import Path

import psutil

from endoserve.analysis.options import AnalysisOptions, StreamOptions
from endoserve.datasets.manifest import ManifestRow, read_manifest
from endoserve.frames.source import FrameSource
from endoserve.settings import PipelineSettings
from endoserve.streams.analyzer import create_local_analyzer
from endoserve.streams.responses import generate_responses
from endoserve.studies.reading import read_still
from endoserve_tools.benchmarks.inputs import load_clip_frames, load_full_hd_frames
from endoserve_tools.benchmarks.serving import measure_load, read_resident_mb
from endoserve_tools.load.generator import Workload
from endoserve_tools.load.measurement import compute_percentile
from endoserve_tools.processes import run_service

STREAM_DURATION_S = 120
MEMORY_SAMPLE_INTERVAL_S = 0.25


def benchmark_stream(data_directory: Path) -> Iterator[str]:
    """Measures one live 1080p stream's latency and memory, and then two concurrent rooms."""
    frames, resident_mb = load_full_hd_frames(data_directory), []
    with run_service() as service:
        trial = measure_load(
            service,
            frames,
            Workload("stream", duration_s=STREAM_DURATION_S),
            lambda _: resident_mb.append(read_resident_mb(service)),
        )
        summary = f"{dict(trial.outcomes)}; {trial.format_latency()}"
        yield f"1080p at 30 frames/s for {STREAM_DURATION_S} s: {summary}"
        yield f"resident MB over that time: {resident_mb[2 :: len(resident_mb) // 6]}"
        yield f"p95 latency added to an alert: {compute_percentile(trial.latencies_ms, 95)} ms"
        # Unrelated stills are the worst case: a stream can reuse nothing between them.
        for name, content in (("stills", frames), ("clip", load_clip_frames(data_directory))):
            size_kb = sum(len(frame.encoded) for frame in content) / len(content) / 1000
            trial = measure_load(service, content, Workload("stream", room_count=2, duration_s=30))
            summary = f"{dict(trial.outcomes)}; {trial.format_latency()}"
            yield f"two rooms, {name}, {size_kb:.0f} kB a frame: {summary}"


def benchmark_false_alerts(data_directory: Path) -> Iterator[str]:
    """Counts flagged frames and alerts on polyp-free sequences.

    The sequences are subsampled and have no timestamps, so they are treated as 30 frames/s.
    """
    rows = read_manifest(data_directory / "manifest.csv")
    for split in ("val", "test"):
        negatives = [row for row in rows if (row.set, row.split) == ("polypgen-negatives", split)]
        yield f"polyp-free sequences, {split}: {dict(asyncio.run(_count_alerts(negatives)))}"


async def _count_alerts(rows: list[ManifestRow]) -> Counter[str]:
    async def generate_sources(sequence: list[ManifestRow]) -> AsyncIterator[FrameSource]:
        for row in sequence:
            yield FrameSource(partial(read_still, str(row.image)))

    analyzer, counts = create_local_analyzer(PipelineSettings.from_environment()), Counter[str]()
    for _, sequence in groupby(sorted(rows, key=attrgetter("group")), attrgetter("group")):
        sources = generate_sources(list(sequence))
        results = analyzer.analyze_stream(sources, AnalysisOptions(), StreamOptions())
        async for response in generate_responses(results, StreamOptions()):
            counts["frames"] += response.HasField("findings")
            counts["flagged"] += bool(response.findings.polyps)
            counts["alerts"] += sum(track.alerted for track in response.summary.polyps)
    return counts


def benchmark_capsule_study(data_directory: Path) -> Iterator[str]:
    """Measures the duration and peak memory of a study made of repeated public capsule frames."""
    images = sorted((data_directory / "wcebleedgen/images").resolve().iterdir())
    for frame_count, name, options in (
        (6000, "bleeding only", ["--only", "bleeding"]),
        (60_000, "bleeding only", ["--only", "bleeding"]),
        (6000, "all analyses", []),
    ):
        with tempfile.TemporaryDirectory() as study:
            for index, image in zip(range(frame_count), cycle(images)):
                Path(study, f"{index}{image.suffix}").symlink_to(image)
            duration_s, peak_mb = _profile_command(
                "analyze", study, "--modality", "capsule", "--report", f"{study}/report", *options
            )
        yield f"{frame_count} frames, {name}, with a report: {duration_s:.0f} s, {peak_mb:.0f} MB"


def _profile_command(*arguments: str) -> tuple[float, float]:
    """Returns an `endoserve` command's duration in seconds, and its peak resident MB."""
    command = [sys.executable, "-m", "endoserve", *arguments]
    started_at, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(MEMORY_SAMPLE_INTERVAL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started_at, peak_bytes / 1e6
