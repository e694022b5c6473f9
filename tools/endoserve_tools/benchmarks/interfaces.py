"""Benchmarks of each interface and format, on small and large frames, against the latency floor."""

import json
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from endoserve.arrays import Array
from endoserve.datasets.manifest import read_manifest
from endoserve.frames.media import open_recording
from endoserve.frames.messages import decode_frame
from endoserve.studies.drawing import encode_jpeg
from endoserve.studies.reading import read_still
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks import inputs
from endoserve_tools.benchmarks.floor import LatencyFloor
from endoserve_tools.benchmarks.serving import measure_load
from endoserve_tools.benchmarks.timing import measure_command_ms, measure_median_ms
from endoserve_tools.load.generator import Workload
from endoserve_tools.processes import ServerProcess, run_service

FRAME_COUNT = 90


def _format_line(name: str, latency_ms: float, floor_ms: float) -> str:
    ratio = latency_ms / floor_ms
    return f"{name}: {latency_ms:.1f} ms; floor {floor_ms:.1f} ms; {ratio:.2f} times"


def _upload_file(service: ServerProcess, content: bytes) -> list[bytes]:
    url = f"{service.http_url}/api/v1/examination"
    with urllib.request.urlopen(url, content) as response:
        events: list[bytes] = response.readlines()
    if json.loads(events[-1])["kind"] != "study":
        raise RuntimeError(f"expected the viewer's last event to be 'study'; got {events[-1]!r}")
    return events


def benchmark_calls(data_directory: Path) -> Iterator[str]:
    """Measures unary calls, streams and viewer uploads, one frame at a time."""
    floor, cases = LatencyFloor(), defaultdict[str, list[Frame]](list)
    for width, height in inputs.SIZES_WH:
        for rgb in inputs.load_resized_images(data_directory, (width, height)):
            for format_name, frame in inputs.build_frames_by_format(rgb).items():
                cases[f"{width}x{height} {format_name}"].append(frame)
    with run_service() as service:
        jpeg = encode_jpeg(inputs.render_many_polyps())
        polyp_count = len(json.loads(_upload_file(service, jpeg)[0])["findings"]["polyps"])
        cases[f"{polyp_count} polyps, 1920x1080 JPEG"] = [Frame(encoded=jpeg)]
        for name, frames in cases.items():
            floor_ms = floor.measure_ms([partial(decode_frame, frame) for frame in frames])
            unary = measure_load(service, frames, Workload(duration_s=1.5))
            yield _format_line(f"unary, {name}", unary.median_ms, floor_ms)
            if name.endswith("JPEG"):
                stream = measure_load(service, frames, Workload("stream", duration_s=2, rate=10))
                yield _format_line(f"stream, {name}", stream.median_ms, floor_ms)
                uploads = 3 * [frame.encoded for frame in frames]
                upload_ms = measure_median_ms(partial(_upload_file, service), uploads)
                yield _format_line(f"viewer, {name}", upload_ms, floor_ms)


def benchmark_files(data_directory: Path) -> Iterator[str]:
    """Measures the commands' time per frame, excluding start-up.

    The commands process frames concurrently and the floor doesn't, so a ratio can be under 1.
    """
    benchmark = _FileBenchmark(inputs.list_full_hd_paths(data_directory)[0])
    for width, height in inputs.SIZES_WH:
        size, images = (
            f"{width}x{height}",
            inputs.load_resized_images(data_directory, (width, height)),
        )
        with tempfile.TemporaryDirectory() as directory:
            yield from benchmark.measure_stills(size, images, Path(directory))
            yield from benchmark.measure_video(size, images, Path(directory))
    yield benchmark.measure_evaluation(data_directory / "manifest.csv")


class _FileBenchmark:
    def __init__(self, image_path: Path) -> None:
        self._floor, self._image_path = LatencyFloor(), image_path
        self._startup_ms = self._measure_startup_ms()

    def measure_stills(self, size: str, images: list[Array], directory: Path) -> Iterator[str]:
        for suffix, encode, frame_count, flags in (
            ("jpg", encode_jpeg, FRAME_COUNT, ("--report", "--overlay")),
            ("dcm", inputs.encode_dicom, FRAME_COUNT // 3, ("--dicom", "--fhir")),
        ):
            (input_directory := directory / suffix).mkdir()
            paths = [input_directory / f"{index}.{suffix}" for index in range(frame_count)]
            for path, rgb in zip(paths, cycle(images)):
                path.write_bytes(encode(rgb))
            floor_ms = self._floor.measure_ms(
                [partial(read_still, str(path)) for path in paths[: len(images)]]
            )
            for options in (["--json"], *([flag, str(directory / "out")] for flag in flags)):
                frame_ms = self._measure_frame_ms(frame_count, "analyze", input_directory, *options)
                yield _format_line(f"analyze {options[0]}, {size} .{suffix}", frame_ms, floor_ms)

    def measure_video(self, size: str, images: list[Array], directory: Path) -> Iterator[str]:
        video = inputs.write_video(directory / "clip.mp4", images, FRAME_COUNT)
        floor_ms, output = self._measure_video_floor_ms(video), str(directory / "out")
        for options in (["--json"], ["--report", output], ["--overlay", output]):
            frame_ms = self._measure_frame_ms(FRAME_COUNT, "analyze", video, *options)
            yield _format_line(f"analyze {options[0]}, {size} H.264", frame_ms, floor_ms)
        with run_service() as service:
            upload = partial(_upload_file, service)
            frame_ms = measure_median_ms(upload, [video.read_bytes()]) / FRAME_COUNT
            yield _format_line(f"viewer, {size} H.264", frame_ms, floor_ms)
            options = ["--server", service.grpc_address]
            total_ms = measure_command_ms("analyze", video, *options)
            frame_ms = (total_ms - self._measure_startup_ms(*options)) / FRAME_COUNT
            yield _format_line(f"analyze --server, {size} H.264", frame_ms, floor_ms)

    def measure_evaluation(self, manifest_path: Path) -> str:
        rows = [r for r in read_manifest(manifest_path) if (r.set, r.split) == ("polypgen", "val")]
        options = "--split=val", "--set=polypgen"
        frame_ms = self._measure_frame_ms(len(rows), "evaluate", manifest_path, *options)
        floor_ms = self._floor.measure_ms([row.read_frame for row in rows[::5]])
        return _format_line("evaluate", frame_ms, floor_ms)

    def _measure_startup_ms(self, *options: str) -> float:
        analyze_file = partial(measure_command_ms, "analyze", *options)
        return measure_median_ms(analyze_file, [self._image_path] * 3)

    def _measure_frame_ms(self, frame_count: int, *arguments: str | Path) -> float:
        return (measure_command_ms(*arguments) - self._startup_ms) / frame_count

    def _measure_video_floor_ms(self, video: Path) -> float:
        started_at = time.perf_counter()
        with video.open("rb") as file:
            sources = list(islice(open_recording(file).sources, 0, None, 15))
        codec_ms = 1000 * (time.perf_counter() - started_at) / FRAME_COUNT
        return codec_ms + self._floor.measure_ms([source.decoder for source in sources])
