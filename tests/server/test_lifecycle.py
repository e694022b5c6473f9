import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve_tools.processes import find_free_port, run_process, run_service, wait_until
from tests.support.calls import analyze_frame, open_channel, read_metric, send_http_request
from tests.support.samples import build_request, encode_image, render_screen


def test_health_service_and_probes_report_ready(service):
    with open_channel(service) as channel:
        for name in ("", "endoserve.v1.FrameAnalysis"):
            response = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=name)
            )
            assert response.status == response.SERVING
    assert (
        send_http_request(service, "/healthz")[0] == send_http_request(service, "/readyz")[0] == 200
    )


def test_workers_have_lower_priority_than_event_loop(service):
    analyze_frame(service, build_request())
    process = psutil.Process(service.process.pid)
    max_niceness = max(os.getpriority(os.PRIO_PROCESS, thread.id) for thread in process.threads())
    assert max_niceness > process.nice() == psutil.Process().nice()


def test_blocked_stdout_does_not_block_calls_or_exit():
    port = find_free_port()
    command = [sys.executable, "-m", "endoserve", "serve", f"--port={port}", "--http-port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                call = FrameAnalysisStub(channel).AnalyzeFrame
                for _ in range(600):  # more audit lines than a pipe holds
                    assert (
                        call.future(build_request(b""), 60, wait_for_ready=True).code().name
                        == "INVALID_ARGUMENT"
                    )
        finally:
            process.terminate()
        assert process.wait(120) == 0


def test_sigterm_finishes_accepted_calls_and_ends_streams_with_summary():
    release = threading.Event()

    def send_one_frame_then_block():
        yield api.AnalyzeStreamRequest(frame=build_request().frame)
        release.wait()

    large_request = build_request(
        encode_image(render_screen((3840, 2160)), "PNG", compress_level=1)
    )
    with (
        run_service("--drain-s", 120, "--model-timeout-s", 120) as server,
        open_channel(server) as channel,
        ThreadPoolExecutor(8) as pool,
    ):
        stream = FrameAnalysisStub(channel).AnalyzeStream(send_one_frame_then_block())
        assert next(stream).findings.polyps
        calls = [pool.submit(analyze_frame, server, large_request) for _ in range(8)]
        wait_until(  # finished calls are counted first, so that none is counted twice
            lambda: (
                sum(call.done() for call in calls) + read_metric(server, "endoserve_queue_frames")
                >= 8
            )
        )
        server.process.send_signal(signal.SIGTERM)
        assert all(call.result().polyps for call in calls)
        summary = next(stream).summary
        assert len(summary.polyps) == 1 and not summary.complete
        assert stream.code() == grpc.StatusCode.UNAVAILABLE
        release.set()
        assert server.process.wait(120) == 0


def test_port_in_use_is_reported(run_cli, service):
    port = service.grpc_address.rpartition(":")[2]
    assert (
        "can't listen"
        in run_cli("serve", "--port", port, "--http-port", 0, expected_status=1).stderr
    )


def test_runtime_telemetry_is_disabled_by_default():
    env_command = ["env", "-u", "ORT_DISABLE_TELEMETRY", "-u", "OPENVINO_TELEMETRY_OPTOUT"]
    script = "import endoserve, os; "
    script += f"print(os.environ[{env_command[2]!r}], os.environ[{env_command[4]!r}])"
    assert (
        subprocess.check_output([*env_command, sys.executable, "-c", script], text=True) == "1 1\n"
    )


def test_sigterm_during_start_up_exits_at_once(tmp_path):
    os.mkfifo(tokens_path := tmp_path / "tokens")  # start-up blocks while it reads this
    command = [sys.executable, "-m", "endoserve", "serve", "--port=0", "--http-port=0"]
    with run_process([*command, "--tokens-file", tokens_path]) as server, tokens_path.open("w"):
        server.process.terminate()
        assert server.process.wait(120) == 0
