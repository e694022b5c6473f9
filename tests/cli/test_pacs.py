import base64
import io
import json
import ssl
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pydicom
import pytest
import trustme
from pydicom import uid

from endoserve.network import plaintext
from endoserve_tools.processes import find_free_port, run_process
from tests.support.calls import send_http_request
from tests.support.samples import STUDY_UID, build_dicom, encode_dicom, render_clean_screen

PLUGIN_PATH = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
AUTH_HEADERS = {"Authorization": "Basic " + base64.b64encode(b"endoserve:pass word").decode()}


@dataclass
class Orthanc:
    call_rest_api: Callable
    url_option: str
    ca_option: str
    login_options: list

    @property
    def options(self):
        return [self.url_option, self.ca_option, *self.login_options]


@pytest.fixture(scope="module")
def orthanc(find_program, tmp_path_factory):
    executable, directory = find_program("Orthanc"), tmp_path_factory.mktemp("pacs")
    port, ca = find_free_port(), trustme.CA()
    certificate = ca.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    ca.cert_pem.write_to_path(directory / "ca.crt")
    (directory / "password").write_text("pass word\n")
    config = {
        "HttpPort": port,
        "DicomServerEnabled": False,
        "RemoteAccessAllowed": False,
        "StorageDirectory": str(directory),
        "Plugins": [str(PLUGIN_PATH)],
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"endoserve": "pass word"},
    }
    (directory / "orthanc.json").write_text(json.dumps(config))
    # Debian's Orthanc crashes with TLS enabled, so a proxy terminates TLS, as in most hospitals.
    tls_port = find_free_port()
    listener = f"OPENSSL-LISTEN:{tls_port},bind=127.0.0.1,cert={directory}/server.pem,verify=0,fork"
    proxy_command = [find_program("socat"), listener, f"TCP:127.0.0.1:{port}"]
    with (
        run_process(proxy_command),
        run_process([executable, directory / "orthanc.json"]) as server,
    ):
        server.wait_for_log("Orthanc has started")
        server.http_url = f"https://127.0.0.1:{tls_port}"
        context = ssl.create_default_context(cafile=directory / "ca.crt")

        def call_rest_api(path, body=None):
            return json.loads(send_http_request(server, path, body, AUTH_HEADERS, context)[1])

        yield Orthanc(
            call_rest_api,
            f"--pacs-url={server.http_url}/dicom-web",
            f"--pacs-ca={directory / 'ca.crt'}",
            ["--pacs-user", "endoserve", "--pacs-password-file", directory / "password"],
        )


def test_rerun_stores_no_duplicate(call_cli, orthanc):
    ct_image = build_dicom(sop_class=uid.CTImageStorage, Modality="CT", SeriesInstanceUID="2.25.9")
    for dataset in (build_dicom(), build_dicom(render_clean_screen()), ct_image):
        orthanc.call_rest_api("/instances", encode_dicom(dataset))
    command = "pacs", "analyze", STUDY_UID, *orthanc.options
    first_output = call_cli(*command)
    assert "1 polyp" in first_output.out and "stored 2 results" in first_output.err
    assert "stored 0 results; 2 were there" in call_cli(*command).err
    all_series = orthanc.call_rest_api("/series?expand")
    modalities = [series["MainDicomTags"]["Modality"] for series in all_series]
    assert sorted(modalities) == ["CT", "ES", "SEG", "SR"]
    counts = [len(orthanc.call_rest_api(path)) for path in ("/instances", "/studies", "/patients")]
    assert counts == [5, 1, 1]


def test_rejected_requests_and_missing_studies_are_errors(call_cli, orthanc):
    def get_error(*arguments):
        return call_cli("pacs", "analyze", *arguments, expected_status=1).err

    assert "401" in get_error(STUDY_UID, orthanc.url_option, orthanc.ca_option)
    assert "no such study" in get_error("2.25.404", *orthanc.options)
    assert "certificate" in get_error(STUDY_UID, orthanc.url_option, *orthanc.login_options)
    assert "is not a valid DICOM UID" in get_error("../x", *orthanc.options)


@pytest.mark.parametrize(
    ("study_uid", "sop_class", "modality", "expected_status", "completion"),
    [
        ("2.25.31", uid.VLPhotographicImageStorage, "ES", 0, "COMPLETE"),
        ("2.25.32", "1.2.3.4", "XC", 1, "PARTIAL"),
    ],
    ids=["photographic", "unknown class"],
)
def test_image_of_another_class_is_analyzed_or_makes_the_study_incomplete(
    call_cli, orthanc, study_uid, sop_class, modality, expected_status, completion, tmp_path
):
    uids = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": f"{study_uid}.1"}
    for dataset in (
        build_dicom(render_clean_screen(), **uids),
        build_dicom(sop_class=sop_class, Modality=modality, **uids),
    ):
        response = orthanc.call_rest_api("/instances", encode_dicom(dataset))
    options = "--only=polyps", f"--dicom={tmp_path}", *orthanc.options
    call_cli("pacs", "analyze", study_uid, *options, expected_status=expected_status)
    report = pydicom.dcmread(next(tmp_path.rglob("*.sr.dcm")))
    assert report.CompletionFlag == completion and "'Absent'" not in str(report)
    stored = orthanc.call_rest_api(f"/studies/{response['ParentStudy']}/instances")
    assert report.SOPInstanceUID in [item["MainDicomTags"]["SOPInstanceUID"] for item in stored]


class FakePacsHandler(BaseHTTPRequestHandler):
    """Gives responses that Orthanc cannot be made to give: short pages, overload and failures."""

    def log_message(self, *arguments): ...

    def reject_as_overload(self):
        """Rejects every other request with HTTP 429, or all of them."""
        self.server.request_count += 1
        is_intermittent = self.server.fault == "overload" and self.server.request_count % 2
        if is_rejected := is_intermittent or self.server.fault == "constant overload":
            self.send_response(429)
            self.send_header("Retry-After", "0")
            self.end_headers()
        return is_rejected

    def list_entries(self, path):
        """Lists series or a series' instances. Like some servers, it has no relational search."""
        datasets = self.server.datasets
        if path.endswith("/series"):
            counts = Counter(item.SeriesInstanceUID for item in datasets)
            extra_count = self.server.fault == "listing"
            return [
                {"0020000E": {"Value": [series_uid]}, "00201209": {"Value": [count + extra_count]}}
                for series_uid, count in counts.items()
            ]
        return [
            {
                "00080016": {"Value": [item.SOPClassUID]},
                "00080018": {"Value": [item.SOPInstanceUID]},
            }
            for item in datasets
            if path.endswith(f"/series/{item.SeriesInstanceUID}/instances")
        ]

    def send_body(self, status, body=b"", content_type="application/dicom+json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.reject_as_overload():
            return None
        datasets = self.server.datasets
        if "offset=" in self.path:
            offset = int(self.path.partition("offset=")[2].partition("&")[0])
            page = self.list_entries(self.path.partition("?")[0])[offset : offset + 1]
            return self.send_body(200, json.dumps(page).encode()) if page else self.send_body(204)
        (dataset,) = [item for item in datasets if self.path.endswith(item.SOPInstanceUID)]
        part_header = b"--b\r\nContent-Type: application/dicom\r\n\r\n"
        body = part_header + encode_dicom(dataset) + b"\r\n--b--\r\n"
        if self.server.fault == "download":
            body = body[:9000]
        return self.send_body(200, body, "multipart/related; boundary=b")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.reject_as_overload():
            return None
        part = body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
        dataset = pydicom.dcmread(io.BytesIO(part))
        if self.server.fault == "segmentation" and dataset.Modality == "SEG":
            return self.send_body(415)
        if self.server.fault == "store" and dataset.Modality == "SR":
            failure = {"00081198": {"Value": [{"00081197": {"Value": [0xA700]}}]}}
            return self.send_body(202, json.dumps(failure).encode())
        self.server.datasets.append(dataset)
        return self.send_body(200, b"{}")


@pytest.fixture
def fake_pacs():
    with ThreadingHTTPServer(("127.0.0.1", 0), FakePacsHandler) as pacs:
        threading.Thread(target=pacs.serve_forever, daemon=True).start()
        pacs.datasets = [build_dicom(render_clean_screen()), build_dicom()]
        pacs.request_count = 0
        url = f"http://127.0.0.1:{pacs.server_port}"
        pacs.command = "pacs", "analyze", STUDY_UID, "--pacs-url", url
        yield pacs
        pacs.shutdown()


def list_stored_modalities(pacs):
    return [dataset.Modality for dataset in pacs.datasets[2:]]


def test_rerun_completes_an_interrupted_run_with_short_pages(call_cli, fake_pacs):
    fake_pacs.fault = "download"
    call_cli(*fake_pacs.command, expected_status=1)
    assert not list_stored_modalities(fake_pacs)
    fake_pacs.fault = "store"
    assert "0xA700" in call_cli(*fake_pacs.command, expected_status=1).err
    fake_pacs.fault = None
    assert "stored 1 results; 1 were there" in call_cli(*fake_pacs.command).err
    assert list_stored_modalities(fake_pacs) == ["SEG", "SR"]


def test_report_is_stored_although_the_segmentation_is_refused(call_cli, fake_pacs):
    fake_pacs.fault = "segmentation"
    stderr = call_cli(*fake_pacs.command, expected_status=1).err
    assert "1 not stored: Segmentation Storage" in stderr and "415" in stderr
    assert list_stored_modalities(fake_pacs) == ["SR"]


def test_each_kind_of_request_is_retried_after_http_429(call_cli, fake_pacs):
    fake_pacs.fault = "overload"
    assert "1 polyp" in call_cli(*fake_pacs.command).out
    assert list_stored_modalities(fake_pacs) == ["SEG", "SR"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("constant overload", "HTTP 429"), ("listing", "has 3 instances, but the PACS listed 2")],
)
def test_failed_or_short_listing_stores_nothing(call_cli, fake_pacs, fault, message):
    fake_pacs.fault = fault
    assert message in call_cli(*fake_pacs.command, expected_status=1).err
    assert not list_stored_modalities(fake_pacs)


def test_review_is_stored_as_a_new_report(call_cli, fake_pacs, tmp_path):
    fake_pacs.fault = None
    (tmp_path / "review.json").write_text(
        '{"polyps": [{"id": 1, "decision": "DECISION_REJECTED"}]}'
    )
    call_cli(*fake_pacs.command, "--only=polyps")
    call_cli(*fake_pacs.command, "--only=polyps", "--review", tmp_path / "review.json")
    assert list_stored_modalities(fake_pacs) == ["SEG", "SR", "SR"]
    assert "Rejected by the clinician" in str(fake_pacs.datasets[-1])


def test_plaintext_requires_loopback_or_allow_insecure(call_cli, fake_pacs, monkeypatch):
    monkeypatch.setattr(plaintext, "is_loopback", lambda host: False)
    fake_pacs.fault = None
    assert "--allow-insecure" in call_cli(*fake_pacs.command, expected_status=1).err
    assert fake_pacs.request_count == 0
    assert "stored 2 results" in call_cli(*fake_pacs.command, "--allow-insecure").err
