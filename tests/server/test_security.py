"""TLS and authentication, on both ports of a running service."""

import queue
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import grpc
import pytest
import trustme
from cryptography import x509

from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve_tools.processes import run_service, wait_until
from tests.support.calls import (
    analyze_frame,
    get_rpc_error,
    open_channel,
    read_last_audit_line,
    read_metric,
    send_http_request,
)
from tests.support.samples import build_request, encode_image

TOKEN, OTHER_TOKEN = "room-token-0123456789", "old-token-0123456789"


def write_key_pair(certificate, directory, name):
    certificate.cert_chain_pems[0].write_to_path(directory / f"{name}.crt")
    certificate.private_key_pem.write_to_path(directory / f"{name}.key")


def create_credentials(ca, client=None):
    pair = (client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()) if client else ()
    return grpc.ssl_channel_credentials(ca.cert_pem.bytes(), *pair)


def create_ssl_context(ca, client=None):
    context = ssl.create_default_context()
    ca.configure_trust(context)
    if client:
        client.configure_cert(context)
    return context


def build_token_metadata(token):
    return [("authorization", f"Bearer {token}")]


@pytest.fixture(scope="module")
def secure_service(tmp_path_factory):
    directory, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    write_key_pair(ca.issue_cert("127.0.0.1"), directory, "tls")
    ca.cert_pem.write_to_path(directory / "ca.crt")
    (directory / "tokens").write_text(f"# rooms\nroom-1 {TOKEN}\nold {OTHER_TOKEN} 2020-01-01\n")
    files = {
        "tls-cert": "tls.crt",
        "tls-key": "tls.key",
        "tls-client-ca": "ca.crt",
        "tokens-file": "tokens",
    }
    with run_service(*(f"--{name}={directory / file}" for name, file in files.items())) as server:
        yield server, ca, ca.issue_cert("room-1.example"), directory


def test_authenticated_caller_is_served_and_audited(secure_service):
    server, ca, client, _ = secure_service
    assert analyze_frame(
        server,
        build_request(),
        create_credentials(ca, client),
        metadata=build_token_metadata(TOKEN),
    ).polyps
    line = read_last_audit_line(server)
    assert (line["who"], line["certificate"]) == ("room-1", "room-1.example")
    assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ([], "send"),
        (build_token_metadata("x" * 20), "unknown"),
        (build_token_metadata(OTHER_TOKEN), "expired"),
    ],
)
def test_invalid_token_is_rejected_and_audited(secure_service, metadata, cause):
    server, ca, client, _ = secure_service
    code, details = get_rpc_error(
        server, build_request(), credentials=create_credentials(ca, client), metadata=metadata
    )
    assert code == read_last_audit_line(server)["outcome"] == "UNAUTHENTICATED" and cause in details


@pytest.mark.parametrize("fault", ["plaintext", "none", "untrusted", "expired"])
def test_invalid_certificate_is_rejected_and_logged(secure_service, fault):
    server, ca, _, _ = secure_service
    past = {"not_after": datetime.now(UTC) - timedelta(days=1)}
    clients = {
        "untrusted": trustme.CA().issue_cert("x.example"),
        "expired": ca.issue_cert("x.example", **past),
    }
    credentials = None if fault == "plaintext" else create_credentials(ca, clients.get(fault))
    failure_count = server.log.count("andshake failed")
    assert (
        get_rpc_error(
            server, build_request(), credentials=credentials, metadata=build_token_metadata(TOKEN)
        )[0]
        == "UNAVAILABLE"
    )
    wait_until(lambda: server.log.count("andshake failed") > failure_count)


def test_viewer_requires_credentials_and_probes_do_not(secure_service):
    server, ca, client, _ = secure_service
    for path in ("/healthz", "/readyz", "/metrics"):
        assert send_http_request(server, path, context=create_ssl_context(ca))[0] == 200
    token = dict(build_token_metadata(TOKEN))
    assert (
        send_http_request(server, "/api/v1/frame", encode_image(), token, create_ssl_context(ca))[0]
        == 401
    )
    assert (
        send_http_request(
            server, "/api/v1/frame", encode_image(), {}, create_ssl_context(ca, client)
        )[0]
        == 401
    )
    assert (
        send_http_request(
            server, "/api/v1/frame", encode_image(), token, create_ssl_context(ca, client)
        )[0]
        == 200
    )


def test_cli_connects_with_mutual_tls_and_token(secure_service, run_cli, tmp_path):
    server, _, client, directory = secure_service
    write_key_pair(client, tmp_path, "client")
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    options = [
        "--server",
        server.grpc_address,
        "--server-ca",
        directory / "ca.crt",
        "--token-file",
        "token",
    ]
    options += ["--client-cert", "client.crt", "--client-key", "client.key"]
    assert "1 polyp" in run_cli("analyze", "frame.jpg", *options, cwd=tmp_path).stdout


def test_certificates_and_tokens_rotate_without_restart(tmp_path):
    old_ca, new_ca = trustme.CA(), trustme.CA()
    write_key_pair(old_ca.issue_cert("127.0.0.1"), tmp_path, "tls")
    (tmp_path / "tokens").write_text(f"room {TOKEN}\n")
    files = ["--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key"]
    with run_service(*files, "--tokens-file", tmp_path / "tokens") as server:
        renewed = new_ca.issue_cert("127.0.0.1")
        renewed.cert_chain_pems[0].write_to_path(
            tmp_path / "tls.crt"
        )  # the key is still the old one
        assert analyze_frame(
            server,
            build_request(),
            create_credentials(old_ca),
            metadata=build_token_metadata(TOKEN),
        ).polyps

        write_key_pair(renewed, tmp_path, "tls")
        (tmp_path / "tokens").write_text(f"room {OTHER_TOKEN}\n")
        server.wait_for_log("1 tokens loaded")
        assert analyze_frame(
            server,
            build_request(),
            create_credentials(new_ca),
            metadata=build_token_metadata(OTHER_TOKEN),
        ).polyps
        assert (
            get_rpc_error(
                server,
                build_request(),
                credentials=create_credentials(new_ca),
                metadata=build_token_metadata(TOKEN),
            )[0]
            == "UNAUTHENTICATED"
        )
        assert send_http_request(server, "/readyz", context=create_ssl_context(new_ca))[0] == 200


def test_non_loopback_host_requires_tls_or_allow_insecure(run_cli):
    assert "--allow-insecure" in run_cli("serve", "--host", "0.0.0.0", expected_status=1).stderr


def test_short_token_is_rejected_without_being_printed(run_cli, tmp_path):
    (tmp_path / "tokens").write_text("room hunter2\n")
    stderr = run_cli("serve", "--tokens-file", tmp_path / "tokens", expected_status=1).stderr
    assert "line 1" in stderr and "hunter2" not in stderr


def test_expiry_of_each_credential_is_exported(secure_service):
    server, ca, _, directory = secure_service
    name, context = "endoserve_credential_expiry_timestamp_seconds", create_ssl_context(ca)
    for kind, file_name in (("tls_cert", "tls.crt"), ("tls_client_ca", "ca.crt")):
        certificate = x509.load_pem_x509_certificate((directory / file_name).read_bytes())
        expected = certificate.not_valid_after_utc.timestamp()
        assert read_metric(server, name, context, kind=kind) == pytest.approx(expected, abs=1)
    text = send_http_request(server, "/metrics", context=context)[1]
    assert f'{name}{{kind="token",name="old"}} 1.5778368e+09' in text and "room-1" not in text


def test_removed_client_ca_is_locked_out_of_open_connections(tmp_path):
    server_ca, old_ca, new_ca = trustme.CA(), trustme.CA(), trustme.CA()
    old_client = old_ca.issue_cert("old.example")
    new_client = new_ca.create_child_ca().issue_cert("new.example")
    write_key_pair(server_ca.issue_cert("127.0.0.1"), tmp_path, "tls")
    (tmp_path / "ca.crt").write_bytes(old_ca.cert_pem.bytes() + new_ca.cert_pem.bytes())
    files = {"tls-cert": "tls.crt", "tls-key": "tls.key", "tls-client-ca": "ca.crt"}

    def connect(client):
        """Open a channel, a stream and an HTTPS connection, and return a function to use each."""
        chain = b"".join(pem.bytes() for pem in client.cert_chain_pems)
        credentials = grpc.ssl_channel_credentials(
            server_ca.cert_pem.bytes(), client.private_key_pem.bytes(), chain
        )
        stub = FrameAnalysisStub(stack.enter_context(open_channel(server, credentials)))
        requests = queue.Queue()
        stack.callback(requests.put, None)
        stream = stub.AnalyzeStream(iter(requests.get, None))
        context = create_ssl_context(server_ca, client)
        https = HTTPSConnection(server.http_url.removeprefix("https://"), context=context)
        stack.callback(https.close)

        def call_each_way():
            requests.put(api.AnalyzeStreamRequest(frame={"encoded": b""}))
            try:
                stream_code = next(stream) and "OK"
            except grpc.RpcError as error:
                stream_code = error.code().name
            https.request("POST", "/api/v1/interval", "{")
            response = https.getresponse()
            response.read()
            return (
                stub.AnalyzeFrame.future(build_request()).code().name,
                stream_code,
                response.status,
            )

        return stub, call_each_way, https

    with ExitStack() as stack:
        options = [f"--{name}={tmp_path / file}" for name, file in files.items()]
        server = stack.enter_context(run_service(*options))
        old_stub, call_as_old_client, old_https = connect(old_client)
        _, call_as_new_client, _ = connect(new_client)
        assert call_as_old_client() == call_as_new_client() == ("OK", "OK", 400)
        assert not old_https.sock.session.has_ticket

        new_ca.cert_pem.write_to_path(tmp_path / "ca.crt")
        wait_until(lambda: old_stub.AnalyzeFrame.future(build_request()).exception())
        assert call_as_old_client() == ("UNAUTHENTICATED", "UNAUTHENTICATED", 401)
        assert call_as_new_client() == ("OK", "OK", 400)
