"""The HTTP API, as a program calls it."""

import asyncio
import json
import subprocess
import tempfile

import pytest
from google.protobuf import json_format

from endoserve.client.remote_analyzer import RemoteAnalyzer
from endoserve.errors import ModelError
from endoserve.reports.html import render_report
from endoserve.serialization.protobuf import format_json
from endoserve.settings import AnalysisSettings, ClientSettings
from endoserve.streams.analyzer import LocalAnalyzer
from endoserve.studies.batch import analyze_inputs
from endoserve.studies.discovery import InputSet
from endoserve.studies.review import apply_review, compute_findings_id
from endoserve.v1.findings_pb2 import Findings
from endoserve.viewer.snapshot import build_snapshot
from tests.support import studies
from tests.support.calls import analyze_frame, send_http_request
from tests.support.in_process import serve_in_process
from tests.support.samples import (
    build_dicom,
    build_request,
    encode_dicom,
    encode_image,
    render_screen,
)

JPEG = encode_image()


def post_request(server, path, body, form_end=b"--boundary--\r\n"):
    """Post bytes, or a list of (name, bytes) pairs as a form."""
    headers = {"Authorization": f"Bearer {server.token}"}
    if isinstance(body, list):
        part = b'--boundary\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
        body = b"".join(part % (name.encode(), content) for name, content in body) + form_end
        headers["Content-Type"] = "multipart/form-data; boundary=boundary"
    return send_http_request(server, f"/api/v1/{path}", body, headers)


def analyze_files(server, *contents):
    status, text = post_request(server, "examination", [("file", item) for item in contents])
    assert status == 200, text
    return [json.loads(line) for line in text.splitlines()]


def get_polyp_state(study_event):
    return study_event["result"]["conclusions"]["polyp"]["state"]


def test_curl_returns_same_findings_as_grpc(server, find_program, tmp_path):
    (tmp_path / "frame.jpg").write_bytes(JPEG)
    query = "id=frame&modality=capsule&analyses=polyps,bleeding&include_masks=true"
    command = [find_program("curl"), "--silent", "--fail", "--noproxy", "*"]
    command += ["--oauth2-bearer", server.token, "--data-binary", "@frame.jpg"]
    output = subprocess.check_output(
        [*command, f"{server.http_url}/api/v1/frame?{query}"], cwd=tmp_path
    )
    request = build_request(
        modality="MODALITY_CAPSULE",
        analyses=["ANALYSIS_POLYPS", "ANALYSIS_BLEEDING"],
        include_masks=True,
    )
    server.grpc_address = server.address
    expected = analyze_frame(
        server, request, metadata=[("authorization", f"Bearer {server.token}")]
    )
    actual = json_format.Parse(output, Findings())
    for run in (*actual.models, *expected.models):
        run.ClearField("latency_ms")
    assert actual == expected and actual.polyps[1].mask.png


@pytest.mark.parametrize("path", ["frame", "examination", "review", "report", "interval"])
def test_route_requires_token_and_same_origin(server, path):
    assert send_http_request(server, f"/api/v1/{path}", b"x")[0] == 401
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "a.example"}):
        assert send_http_request(server, f"/api/v1/{path}", b"x", headers)[0] == 403


def test_frame_is_rejected_when_queue_is_full(server, monkeypatch):
    monkeypatch.setattr(server.admission, "frame_count", 10_000)
    status, text = post_request(server, "frame", b"x")
    assert status == 429 and "queue is full" in text


def test_bad_request_names_its_cause(server):
    dicom_files = [
        ("file", encode_dicom(build_dicom(render_screen((160, 90)), StudyInstanceUID=study_uid)))
        for study_uid in ("2.25.1", "2.25.2")
    ]
    for path, body, cause in (
        ("frame", b"corrupt", "not a JPEG"),
        ("frame", JPEG.ljust(2**21 + 1), "limit of 2 MB"),
        ("frame", [("file", JPEG)], "not a form"),
        ("frame?modality=ct", b"x", "`modality` must be one of"),
        ("frame?modalty=capsule", b"x", "unknown parameter 'modalty'"),
        ("frame?include_masks=maybe", b"x", "`include_masks` must be one of"),
        ("examination", b"", "empty"),
        ("examination", JPEG[:5000], "JPEG"),
        ("examination", JPEG.ljust(3 * 2**20), "limit of 2 MB"),
        ("examination", JPEG.ljust(5 * 2**20 + 1), "limit of 5 MB"),
        ("examination", dicom_files, "2 different examinations"),
        ("review", b"{}", "multipart form"),
        ("report", [("snapshot", b"{}"), ("review", b"{}")], "unchanged snapshot"),
        ("interval", b"\xff", "RecommendIntervalRequest"),
    ):
        status, text = post_request(server, path, body)
        assert status == 400 and cause in json.loads(text)["text"], (path, text)


def test_truncated_form_is_rejected(server):
    status, text = post_request(server, "examination", [("file", JPEG)] * 2, form_end=b"")
    assert status == 400 and "malformed" in text


def test_unreadable_file_makes_examination_indeterminate(server):
    server.backend.outputs = {}
    assert get_polyp_state(analyze_files(server, JPEG, JPEG)[-1]) == "absent"
    study = analyze_files(server, JPEG, b"", JPEG)[-1]
    assert get_polyp_state(study) == "indeterminate"
    assert study["result"]["omissions"] == ["file 2: the file is empty"]


def test_frame_outside_body_has_no_image_and_is_not_absent(server):
    server.backend.outputs["scene"] = {"outside_body": 1.0}
    frame, study = analyze_files(server, JPEG)
    assert not frame["image"] and not study["snapshot"]["best_frames"]
    assert get_polyp_state(study) == "indeterminate"


def test_frame_labels_match_lesion_numbers_across_files(server, clip):
    *frames, study = analyze_files(server, JPEG, clip.read_bytes(), JPEG)
    numbers = {frame["file_index"]: sorted(frame["polyp_numbers"]) for frame in frames}
    assert numbers == {0: [1, 2], 1: [3, 4], 2: [5, 6]}
    assert [sighting["id"] for sighting in study["sightings"]] == [1, 2, 3, 4, 5, 6]
    numbers_by_time = {(frame["time_ms"], n) for frame in frames for n in frame["polyp_numbers"]}
    assert {(item["time_ms"], item["id"]) for item in study["sightings"]} <= numbers_by_time


def test_model_failure_gives_incomplete_study_and_upload_has_no_name(
    server, clip, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    listings = []

    def fail_after_ten_frames():
        listings.append(list(tmp_path.iterdir()))
        if len(listings) > 10:
            raise ModelError("the model is down")
        return 0.0

    server.backend.outputs = {"localizer": fail_after_ten_frames}
    *_, study, error = analyze_files(server, clip.read_bytes())
    assert get_polyp_state(study) == "indeterminate" and "down" in error["text"]
    assert not any(listings)  # so a killed server leaves nothing


def test_snapshot_gives_same_report_as_study(server):
    frames = [studies.OUTSIDE_BODY, *[studies.CECUM] * 8, *[studies.build_polyp_fields(1)] * 3]
    study = studies.build_study(frames)
    review = studies.build_review(
        findings_id=compute_findings_id(study),
        polyps=[{"id": 1, "decision": "DECISION_CONFIRMED", "details": studies.LARGE_ADENOMA}],
    )
    snapshot = json.dumps(build_snapshot(apply_review(study)))
    assert "SAMPLE" not in snapshot
    form = [("snapshot", snapshot.encode()), ("review", format_json(review).encode())]
    assert post_request(server, "report", form) == (200, "".join(render_report(study, review)))


def test_findings_id_identifies_the_content_as_the_command_line_does(server, tmp_path):
    server.backend.outputs = {"localizer": 0.0}
    first, second, third = (encode_image(render_screen((width, 270))) for width in (480, 484, 488))
    *_, event = analyze_files(server, first, second)
    assert not event["sightings"]
    assert analyze_files(server, second, first)[-1]["findings_id"] == event["findings_id"]

    review = ("review", json.dumps({"findings_id": event["findings_id"]}).encode())
    other_event = analyze_files(server, first, third)[-1]
    for study_event, expected_status in (event, 200), (other_event, 400):
        snapshot = ("snapshot", json.dumps(study_event["snapshot"]).encode())
        assert post_request(server, "review", [snapshot, review])[0] == expected_status

    (tmp_path / "a.jpg").write_bytes(second)
    (tmp_path / "b.jpg").write_bytes(first)
    input_set = InputSet()
    input_set.add_path(str(tmp_path))

    async def compute_batch_findings_id(is_remote):
        async with serve_in_process({"localizer": 0.0}) as service:
            remote = RemoteAnalyzer(ClientSettings(server=service.address))
            analyzer = remote if is_remote else LocalAnalyzer(service.service.pipeline)
            events = [_ async for _ in analyze_inputs(analyzer, input_set, AnalysisSettings())]
            await remote.close()
        return compute_findings_id(events[-1])

    for is_remote in False, True:
        assert asyncio.run(compute_batch_findings_id(is_remote)) == event["findings_id"]
