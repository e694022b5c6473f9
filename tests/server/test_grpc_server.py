import grpc
import numpy as np
import pytest

from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_pb2, surveillance_pb2
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from tests.support.calls import (
    analyze_frame,
    get_rpc_error,
    open_channel,
    read_last_audit_line,
    read_metric,
    send_http_request,
)
from tests.support.samples import (
    assert_polyp_found,
    build_dicom,
    build_request,
    encode_dicom,
    encode_image,
    render_screen,
)


def build_raw_request(size_wh):
    rgba = np.dstack([render_screen(size_wh), np.full(size_wh[::-1], 255, np.uint8)])
    raw = {"width": size_wh[0], "height": size_wh[1], "format": "PIXEL_FORMAT_RGBA"}
    return api.AnalyzeFrameRequest(frame={"raw": raw | {"pixels": rgba.tobytes()}})


def test_response_holds_findings_of_every_role(service):
    findings = analyze_frame(service, build_request(include_masks=True))
    assert_polyp_found(findings)
    (polyp,) = findings.polyps
    assert findings.frame_id == "frame"
    assert findings.modality == frame_pb2.MODALITY_COLONOSCOPY
    assert len(polyp.outline) > 5 and polyp.mask.png and polyp.pathology.label
    assert polyp.found_by == [findings.models[0].name]
    assert findings.bleeding.regions[0].mask.png
    assert [run.role for run in findings.models] == ["localizer", "scene", "pathology", "bleeding"]


def test_real_frame_has_polyp_with_pathology(service, data_directory):
    findings = analyze_frame(
        service, build_request((data_directory / "kvasir-seg/images/0900.jpg").read_bytes())
    )
    assert findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED
    assert findings.polyps[0].pathology.label


def test_raw_4k_rgba_frame_is_analyzed(service):
    assert_polyp_found(analyze_frame(service, build_raw_request((3840, 2160))), (3840, 2160))


def test_dicom_frame_is_analyzed(service):
    assert_polyp_found(analyze_frame(service, build_request(encode_dicom(build_dicom()))))


@pytest.mark.parametrize(
    ("invalid_request", "cause"),
    [
        (api.AnalyzeFrameRequest(), "empty"),
        (api.AnalyzeFrameRequest(frame={"id": "x"}), "empty"),
        (build_request(b""), "empty"),
        (build_request(b"not an image"), "not a JPEG"),
        (build_request(encode_image()[:9000]), "truncated"),
        (build_request(encode_dicom(build_dicom())[:2000]), "truncated"),
        (build_request(modality=9), "modality"),
        (build_request(analyses=[0]), "analysis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_rejected_and_next_call_succeeds(service, invalid_request, cause):
    code, details = get_rpc_error(service, invalid_request)
    assert code == "INVALID_ARGUMENT" and cause in details
    assert analyze_frame(service, build_request()).polyps


def test_oversized_message_is_rejected(service):
    code, details = get_rpc_error(service, build_request(bytes(41 << 20)))
    assert code == "RESOURCE_EXHAUSTED" and "larger than max" in details


def test_call_is_counted_and_audited_without_patient_data(service):
    initial_count = read_metric(service, "endoserve_frames_total")
    request = build_request(encode_dicom(build_dicom()))
    request.frame.id = "/patients/SAMPLE-7731.dcm"
    analyze_frame(service, request)
    assert read_metric(service, "endoserve_frames_total") == initial_count + 1
    assert read_metric(service, "endoserve_model_seconds_count", role="pathology") >= 1
    line = read_last_audit_line(service)
    assert (line["method"], line["outcome"], len(line["models"])) == ("AnalyzeFrame", "OK", 3)
    assert "SAMPLE" not in service.log + send_http_request(service, "/metrics")[1]


def test_recommend_interval_requires_patient_history(service):
    with open_channel(service) as channel, pytest.raises(grpc.RpcError, match="need an answer"):
        FrameAnalysisStub(channel).RecommendInterval(
            surveillance_pb2.RecommendIntervalRequest(guideline=1)
        )


def test_stream_sends_response_per_frame_then_summary(service):
    frames = [encode_image(), b"corrupt", encode_image()]
    requests = [api.AnalyzeStreamRequest(source_id="room", procedure_id="p")]
    for index, encoded in enumerate(frames):
        capture_time = {"seconds": 1_800_000_000, "nanos": index * 200_000_000}
        requests.append(
            api.AnalyzeStreamRequest(frame={"encoded": encoded, "capture_time": capture_time})
        )
    with open_channel(service) as channel:
        *responses, last = FrameAnalysisStub(channel).AnalyzeStream(iter(requests))
    assert [response.findings.time_ms for response in responses] == [0, 200, 400]
    assert [[polyp.track_id for polyp in response.findings.polyps] for response in responses] == [
        [1],
        [],
        [1],
    ]
    assert responses[1].outcome == api.FRAME_OUTCOME_BAD_FRAME
    assert (last.summary.source_id, last.summary.procedure_id, len(last.summary.polyps)) == (
        "room",
        "p",
        1,
    )
