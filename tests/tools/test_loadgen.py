"""Every target is trivial or impossible, so that no result depends on the speed of the machine."""

import json
import subprocess
import sys
import time

import pytest

from endoserve.settings import ClientSettings
from endoserve_tools.load.frames import load_frames
from endoserve_tools.load.generator import LoadGenerator, Workload
from endoserve_tools.load.measurement import Measurement
from endoserve_tools.load.search import search_room_count
from endoserve_tools.processes import find_free_port, run_service
from tests.support.calls import read_metric
from tests.support.paths import REPOSITORY_ROOT
from tests.support.samples import encode_image

LENIENT_OPTIONS = "--rate", 4, "--seconds", 1, "--timeout-s", 120, "--p95-ms", 120_000


def run_loadgen(address, *options):
    command = [sys.executable, REPOSITORY_ROOT / "tools/loadgen.py", "--server", address]
    completed = subprocess.run([*command, *map(str, options)], capture_output=True, text=True)
    assert "Traceback" not in completed.stderr
    return completed


def run_lenient_loadgen(server, output_directory, *options):
    path = output_directory / "results.json"
    completed = run_loadgen(server.grpc_address, *LENIENT_OPTIONS, "--json-file", path, *options)
    assert path.exists(), completed.stderr
    return completed, json.loads(path.read_text())


def create_generator(server):
    return LoadGenerator(ClientSettings(server=server.grpc_address), load_frames())


@pytest.mark.parametrize("mode", ["open", "stream", "closed"])
async def test_synthetic_frame_runs_every_model(service, mode):
    def count_pathology_runs():
        return read_metric(service, "endoserve_model_seconds_count", role="pathology")

    initial_count = count_pathology_runs()
    workload = Workload(mode, room_count=2, duration_s=1, rate=4, timeout_s=120)
    outcomes = (await create_generator(service).run_workload(workload)).outcomes
    assert outcomes["OK"] >= 2 and set(outcomes) <= {"OK", "DROPPED"}
    assert mode == "closed" or outcomes.total() == 8
    # Each room also makes one warm-up call.
    assert count_pathology_runs() == initial_count + outcomes["OK"] + 2


def test_missed_target_fails_and_raw_frames_are_plotted(service, tmp_path):
    (tmp_path / "own.jpg").write_bytes(encode_image())
    options = "--frames", tmp_path, "--raw", "--p95-ms", 0.01, "--plot", tmp_path / "plot.png"
    completed, results = run_lenient_loadgen(service, tmp_path, *options)
    assert completed.returncode in (1, 3) and results["trials"][0]["outcomes"] == {"OK": 4}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("capacity", "expected_trials"),
    [(0, [1]), (3, [1, 2, 4, 3]), (5, [1, 2, 4, 8, 6, 5]), (99, [1, 2, 4, 8, 10])],
)
async def test_search_doubles_then_bisects(capacity, expected_trials):
    trials = []

    async def run_trial(room_count):
        trials.append(room_count)
        return room_count <= capacity

    assert await search_room_count(run_trial, 1, 10) == min(capacity, 10)
    assert trials == expected_trials


def test_search_finds_stream_limit(tmp_path):
    # Each room sends one frame, which no newer frame can displace however slow the service is.
    options = "--search", "--mode", "stream", "--seconds", 0.1
    with run_service("--max-streams", 3, "--model-timeout-s", 120) as server:
        completed, results = run_lenient_loadgen(server, tmp_path, *options)
    assert [trial["rooms"] for trial in results["trials"]] == [1, 2, 4, 3]
    assert results["trials"][2]["outcomes"] == {"OK": 3, "RESOURCE_EXHAUSTED": 1}
    assert completed.returncode == 0 and results["most_rooms"] == 3
    assert "most rooms that meet the target" in completed.stdout


def test_generator_bottleneck_is_reported(service, tmp_path):
    options = "--rate", 20_000, "--seconds", 0.1, "--p95-ms", 33
    completed, _ = run_lenient_loadgen(service, tmp_path, *options)
    assert completed.returncode == 3 and "generator couldn't keep" in completed.stdout


async def test_latency_is_measured_from_scheduled_time(service):
    stalls_s = [1.0]

    def stall_sender_once(_):
        if stalls_s:
            time.sleep(stalls_s.pop())

    workload = Workload("open", duration_s=0.1, rate=10, timeout_s=120)
    measurement = await create_generator(service).run_workload(workload, stall_sender_once)
    (latency_ms,) = measurement.latencies_ms
    assert latency_ms > 1000


async def test_stream_that_expires_during_write_is_not_reported_as_internal_error(service):
    generator = LoadGenerator(ClientSettings(server=service.grpc_address), load_frames(raw=True))
    workload = Workload("stream", duration_s=0.1, rate=100_000, timeout_s=0.1)
    outcomes = (await generator.run_workload(workload)).outcomes
    assert outcomes["DEADLINE_EXCEEDED"] and set(outcomes) <= {"OK", "DROPPED", "DEADLINE_EXCEEDED"}


def test_unreachable_service_is_an_error():
    completed = run_loadgen(f"127.0.0.1:{find_free_port()}")
    assert completed.returncode == 1 and "UNAVAILABLE" in completed.stderr


def test_mixed_mode_reports_rooms_and_batch_client_separately(service, tmp_path):
    options = "--mode", "mixed", "--seconds", 0.1, "--batch-callers", 3, "--batch-timeout-s", 120
    completed, results = run_lenient_loadgen(service, tmp_path, *options)
    (trial,) = results["trials"]
    assert completed.returncode == 0 and trial["outcomes"] == {"OK": 1}
    assert trial["batch"]["outcomes"]["OK"] >= 3 and "batch client: " in completed.stdout
    assert trial["batch"]["capacity_frames_per_second"] > 0


def test_rejection_is_measured_from_send_time():
    measurement, now = Measurement(1), time.perf_counter()
    measurement.record_outcome("RESOURCE_EXHAUSTED", scheduled_at=now - 2000, sent_at=now - 1000)
    assert 1_000_000 <= measurement.rejection_latencies_ms[0] < 2_000_000
