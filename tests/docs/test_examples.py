import json
import subprocess
import sys

import pytest
import trustme

from endoserve_tools.processes import run_service
from tests.support.calls import parse_printed_findings
from tests.support.paths import REPOSITORY_ROOT
from tests.support.samples import encode_image

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "docs/examples"
PROTOS_DIRECTORY = REPOSITORY_ROOT / "protos"


@pytest.fixture
def frame_path(tmp_path):
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    return tmp_path / "frame.jpg"


def run_example(interpreter, name, *arguments):
    return subprocess.check_output([interpreter, EXAMPLES_DIRECTORY / name, *arguments], text=True)


def test_python_client_prints_polyp(service, frame_path):
    output = run_example(sys.executable, "client.py", frame_path, service.grpc_address)
    assert output.startswith("polyp at (7")


def test_tls_client_sends_token_and_certificate(frame_path, tmp_path):
    ca, token = trustme.CA(), "0123456789abcdef"
    ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    for name in ("server", "client"):
        certificate = ca.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        certificate.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    (tmp_path / "token").write_text(f"{token}\n")
    (tmp_path / "tokens").write_text(f"room-1 {token}\n")
    filenames_by_flag = {
        "--tls-cert": "server.crt",
        "--tls-key": "server.key",
        "--tls-client-ca": "ca.crt",
        "--tokens-file": "tokens",
    }
    options = (f"{flag}={tmp_path / name}" for flag, name in filenames_by_flag.items())
    paths = (tmp_path / name for name in ("ca.crt", "token", "client.crt", "client.key"))
    with run_service(*options) as server:
        arguments = frame_path, server.grpc_address, *paths
        output = run_example(sys.executable, "tls_client.py", *arguments)
    assert output == "ANALYSIS_STATUS_ANALYSED polyps: 1\n"


def test_python_stream_prints_alert_and_summary(service, frame_path):
    output = run_example(sys.executable, "stream.py", service.grpc_address, *[frame_path] * 6)
    assert output.startswith("133 ms: alert for polyp 1") and "complete: true" in output


def test_grpcurl_works_through_reflection(find_program, service, frame_path):
    find_program("grpcurl")
    response = json.loads(run_example("sh", "grpcurl.sh", frame_path, service.grpc_address))
    assert len(response["findings"]["polyps"]) == 1


def test_node_client_needs_only_protos(find_program, service, frame_path):
    if not (EXAMPLES_DIRECTORY / "node/node_modules").exists():
        pytest.skip("run npm install in docs/examples/node")
    arguments = PROTOS_DIRECTORY, frame_path, service.grpc_address
    result = json.loads(run_example(find_program("node"), "node/client.mjs", *arguments))
    assert result["polyp_status"] == "ANALYSIS_STATUS_ANALYSED" and len(result["centers"]) == 1


def test_custom_onnx_model_is_served(torch, run_cli, frame_path, tmp_path):
    store_options = "--model-store", tmp_path / "store"
    run_example(sys.executable, "own_model.py", tmp_path / "store")
    assert "red-spots" in run_cli("models", *store_options).stdout
    completed = run_cli("analyze", frame_path, "--json", *store_options, "--profile", "own")
    (findings,) = parse_printed_findings(completed)
    assert findings.bleeding.detected and findings.polyps
    assert {run.role: run.name for run in findings.models}["bleeding"] == "red-spots"


def test_committed_stubs_match_protos(tmp_path):
    options = f"-I{PROTOS_DIRECTORY}", f"--python_out={tmp_path}"
    protos = sorted(PROTOS_DIRECTORY.rglob("*.proto"))
    subprocess.check_call([sys.executable, "-m", "grpc_tools.protoc", *options, *protos])
    stubs = list(tmp_path.rglob("*.py"))
    assert len(stubs) == len(protos)
    for stub in stubs:
        committed = REPOSITORY_ROOT / "services" / stub.relative_to(tmp_path)
        assert stub.read_text() == committed.read_text()
