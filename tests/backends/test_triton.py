"""Tests of the Triton backend against a real tritonserver."""

import asyncio
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from endoserve.backends.replica import MAX_OUTSTANDING_REQUESTS
from endoserve.models.store import SHIPPED_STORE, load_profile
from endoserve.models.triton_repository import write_repository
from endoserve.v1 import findings_pb2 as pb
from endoserve_tools.processes import find_free_port, run_service, run_triton, wait_until
from tests.support.agreement import assert_findings_agree
from tests.support.calls import analyze_frame, get_rpc_error, read_metric, send_http_request
from tests.support.samples import (
    assert_polyp_found,
    build_request,
    encode_image,
    render_clean_screen,
)
from tests.support.tiny_model import (
    assert_outputs_correct,
    open_backend,
    wait_until_async,
    write_tiny_model,
    write_tiny_torchscript,
)

LOCALIZER = load_profile("realtime")[0].card
SUCCESS_METRIC = "nv_inference_request_success_total"
# A Python-backend model that returns the invalid output named in a file.
FAULTY_MODEL_SOURCE = """
import numpy as np, pathlib, triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        fault = pathlib.Path({fault_path!r}).read_text()
        value = np.nan if fault == "nan" else 0
        tensors = [
            triton.Tensor(name, np.full((1, 9, 9) if fault == "shape" else shape, value, "float32"))
            for name, shape in {shapes}.items()
        ]
        return [triton.InferenceResponse(tensors) for _ in requests]
"""


def run_orchestrator(*triton_addresses, options=(), **keywords):
    return run_service(
        "--backend", "triton", "--backend-address", ",".join(triton_addresses), *options, **keywords
    )


def wait_for_readiness_status(server, expected_status):
    wait_until(lambda: send_http_request(server, "/readyz")[0] == expected_status)


@pytest.fixture(scope="module")
def triton(triton_repository):
    with run_triton("--model-repository", triton_repository) as server:
        yield server


@pytest.fixture(scope="module")
def orchestrator(triton):
    with run_orchestrator(triton.grpc_address) as server:
        yield server


@contextmanager
def generate_load(server):
    """Runs two clients until the block exits, asserting that every call finds the polyp."""
    stop_event, responses = threading.Event(), []

    def send_requests():
        while not stop_event.is_set():
            findings = analyze_frame(server, build_request())
            assert_polyp_found(findings)
            responses.append(findings)

    def wait_for_responses(count=10):
        target = len(responses) + count
        wait_until(lambda: len(responses) >= target or any(client.done() for client in clients))

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(send_requests) for _ in range(2)]
        try:
            wait_for_responses()
            yield wait_for_responses
            wait_for_responses()
        finally:
            stop_event.set()
        for client in clients:
            client.result()


def test_triton_matches_embedded_on_synthetic_frames(service, orchestrator):
    for request in (build_request(), build_request(encode_image(render_clean_screen()))):
        assert_findings_agree(analyze_frame(service, request), analyze_frame(orchestrator, request))


def test_triton_matches_embedded_on_real_frames(service, orchestrator, data_directory):
    for path in [
        *(data_directory / "full-hd").iterdir(),
        *sorted((data_directory / "wcebleedgen/images").iterdir())[::400],
    ]:
        request = build_request(path.read_bytes())
        assert_findings_agree(analyze_frame(service, request), analyze_frame(orchestrator, request))


async def test_every_output_is_returned_on_each_triton_backend(torch, triton_repository, tmp_path):
    models = []
    for precision in ("int8", "fp32", "torchscript"):
        models.append(model := write_tiny_model(tmp_path, f"tiny-{precision}"))
        write_tiny_torchscript(model)
        write_repository([model], tmp_path / "repository", precision)
    with run_triton("--model-repository", tmp_path / "repository") as server:
        for model in models:
            settings = {"backend": "triton", "backend_address": server.grpc_address}
            async with open_backend(model, **settings) as backend:
                await assert_outputs_correct(backend, model.card)
                await assert_outputs_correct(backend, model.card.select_roles(["scene"]))


async def test_abandoned_calls_neither_crash_triton_nor_grow_its_queue(triton):
    inputs = {LOCALIZER.input.name: np.zeros((1, *LOCALIZER.input.item_shape), np.uint8)}

    def read_localizer_metric(name):
        return read_metric(triton, name, model=LOCALIZER.served_name)

    async def call_with_timeout(timeout_s):
        async with asyncio.timeout(timeout_s) as timeout:
            await backend.infer(LOCALIZER, inputs, timeout.when())

    model = load_profile("realtime")[0]
    async with open_backend(
        model, backend="triton", backend_address=triton.grpc_address
    ) as backend:
        target_count = read_localizer_metric(SUCCESS_METRIC) + 40
        while read_localizer_metric(SUCCESS_METRIC) < target_count:
            calls = (call_with_timeout(0.005) for _ in range(32))
            await asyncio.gather(*calls, return_exceptions=True)
            queue_length = read_localizer_metric("nv_inference_pending_request_count")
            assert queue_length <= MAX_OUTSTANDING_REQUESTS
        await wait_until_async(backend.is_ready)
        await call_with_timeout(120)
    assert triton.process.poll() is None
    assert read_localizer_metric("nv_inference_request_failure_total") == 0


def test_calls_fail_while_triton_is_suspended_and_then_recover(triton, orchestrator):
    triton.signal_process_group(signal.SIGSTOP)
    try:
        code, _ = get_rpc_error(orchestrator, build_request(), timeout=0.4)
        assert code in ("DEADLINE_EXCEEDED", "UNAVAILABLE")
        findings = analyze_frame(orchestrator, build_request(allow_partial=True))
        assert findings.polyp_status == findings.bleeding_status == pb.ANALYSIS_STATUS_FAILED
    finally:
        triton.signal_process_group(signal.SIGCONT)
    wait_for_readiness_status(orchestrator, 200)
    assert analyze_frame(orchestrator, build_request()).polyps


def test_readiness_follows_triton_restarts(triton_repository):
    port = find_free_port()
    with run_orchestrator(f"127.0.0.1:{port}", wait_for_ready=False) as server:
        for _ in range(2):
            wait_for_readiness_status(server, 503)
            assert get_rpc_error(server, build_request())[0] == "UNAVAILABLE"
            assert send_http_request(server, "/healthz")[0] == 200
            with run_triton("--model-repository", triton_repository, port=port):
                wait_for_readiness_status(server, 200)
                assert analyze_frame(server, build_request()).polyps


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_no_call_fails_when_one_of_two_replicas_stops(triton, triton_repository, signal_number):
    with (
        run_triton("--model-repository", triton_repository) as second_triton,
        run_orchestrator(triton.grpc_address, second_triton.grpc_address) as server,
    ):
        server.wait_for_log(f"{second_triton.grpc_address} has ready: .+,.+,")
        with generate_load(server) as wait_for_responses:
            wait_until(lambda: read_metric(second_triton, SUCCESS_METRIC) > 10)
            second_triton.process.send_signal(signal_number)
            wait_for_responses()


def test_each_orchestrator_uses_its_model_version_during_rollout(triton, tmp_path):
    store = shutil.copytree(SHIPPED_STORE, tmp_path / "store")
    new_card = LOCALIZER.model_copy(update={"version": LOCALIZER.version + 1})
    (store / LOCALIZER.name / "card.json").write_text(new_card.model_dump_json())
    new_repository, new_port = tmp_path / "repository", find_free_port()
    write_repository(load_profile("realtime", store), new_repository, "int8")
    addresses = triton.grpc_address, f"127.0.0.1:{new_port}"
    with ExitStack() as stack:
        old_server = stack.enter_context(run_orchestrator(*addresses))
        new_server = stack.enter_context(
            run_orchestrator(*addresses, options=["--model-store", store], wait_for_ready=False)
        )
        assert get_rpc_error(new_server, build_request())[0] == "UNAVAILABLE"
        with (
            generate_load(old_server),
            run_triton("--model-repository", new_repository, port=new_port) as new_triton,
        ):
            new_server.wait_until_ready()
            with generate_load(new_server):
                findings = analyze_frame(new_server, build_request())
                assert findings.models[0].version == str(new_card.version)
            assert read_metric(new_triton, SUCCESS_METRIC, model=LOCALIZER.served_name) > 10


def test_invalid_output_fails_call_and_readiness_until_model_recovers(triton_repository, tmp_path):
    repository = shutil.copytree(triton_repository, tmp_path / "models")
    model_directory, fault_path = repository / LOCALIZER.served_name, tmp_path / "fault"
    config_path = model_directory / "config.pbtxt"
    config_path.write_text(
        config_path.read_text().replace("openvino", "python").replace("model.onnx", "model.py")
    )
    shapes = {spec.name: (1, *spec.item_shape) for spec in LOCALIZER.outputs}
    source = FAULTY_MODEL_SOURCE.format(fault_path=str(fault_path), shapes=shapes)
    (model_directory / str(LOCALIZER.version) / "model.py").write_text(source)
    fault_path.write_text("")
    with (
        run_triton("--model-repository", repository) as faulty_triton,
        run_orchestrator(faulty_triton.grpc_address) as server,
    ):
        for fault in ("nan", "shape"):
            fault_path.write_text(fault)
            assert get_rpc_error(server, build_request())[0] == "UNAVAILABLE"
            wait_for_readiness_status(server, 503)
            fault_path.write_text("")
            wait_for_readiness_status(server, 200)
            findings = analyze_frame(server, build_request())
            assert findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED
        assert read_metric(server, "endoserve_model_failures_total", role="localizer") == 2
