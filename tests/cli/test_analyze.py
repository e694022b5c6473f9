import json
import os
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
from google.protobuf import json_format
from PIL import Image
from pydicom.fileset import FileSet

from endoserve.frames.media import open_recording
from endoserve.v1 import findings_pb2 as pb
from endoserve_tools.processes import find_free_port, wait_until
from tests.support.agreement import assert_findings_agree
from tests.support.calls import parse_printed_findings
from tests.support.samples import (
    build_dicom,
    encode_dicom,
    encode_image,
    get_polyp_xy,
    pan_view,
    render_clean_screen,
    render_screen,
    write_video,
)


def parse_findings(output):
    return [json_format.Parse(line, pb.Findings()) for line in output.out.splitlines()]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    frames = [
        pan_view(render_screen() if 3 <= index < 12 else render_clean_screen(), -5 * index, 0)
        for index in range(15)
    ]
    return write_video(
        tmp_path_factory.mktemp("clip") / "clip.MKV", frames, times_ms=range(0, 750, 50)
    )


def test_directory_is_read_in_natural_order_with_unusual_names(run_cli, tmp_path):
    names = ["[red]é 名 2.JPG", "[red]é 名 10.jpeg", os.fsdecode(b"latin\xe9\x1b.jpg"), "sub/x.Png"]
    (tmp_path / "sub").mkdir()
    for name in names:
        (tmp_path / name).write_bytes(encode_image())
    for name in ("notes.txt", "Thumbs.db", "._x.jpg"):
        (tmp_path / name).write_text("unrelated")
    completed = run_cli("analyze", "--json", "./")
    ids = [findings.frame_id for findings in parse_printed_findings(completed)]
    assert ids == [f"./{names[0]}", f"./{names[1]}", "./latin\\udce9\x1b.jpg", "./sub/x.Png"]
    assert "2 files of other kinds" in completed.stderr
    table = run_cli("analyze", ".", "--overlay", "out", "--report", "out").stdout
    assert "[red]é 名 2.JPG" in table and "\x1b" not in table


def test_json_has_proto_field_names_and_default_values(call_cli, tmp_path):
    (tmp_path / "clean.png").write_bytes(encode_image(render_clean_screen(), "PNG"))
    line = json.loads(call_cli("analyze", "--json", tmp_path).out)
    assert line["polyps"] == [] and line["bleeding"]["detected"] is False
    assert line["polyp_status"] == "ANALYSIS_STATUS_ANALYSED"


def test_bad_files_are_reported_and_the_others_analyzed(call_cli, tmp_path):
    contents = {
        "empty.jpg": b"",
        "good.jpg": encode_image(),
        "partial.jpg": encode_image()[:5000],
        "text.mp4": b"words",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "nothing").mkdir()
    output = call_cli("analyze", "--json", *contents, "missing.png", "nothing", expected_status=1)
    assert [findings.frame_id for findings in parse_findings(output)] == ["good.jpg"]
    for message in (
        "empty.jpg: the file is empty",
        "partial.jpg: the JPEG is truncated",
        "text.mp4: not a JPEG",
        "missing.png: No such file",
        "nothing: the directory contains no",
    ):
        assert message in output.err


def test_table_says_none_found_only_for_analyzed_frames(call_cli, tmp_path):
    (tmp_path / "black.png").write_bytes(encode_image(0 * render_screen(), "PNG"))
    (tmp_path / "clean.png").write_bytes(encode_image(render_clean_screen(), "PNG"))
    _, black_row, clean_row, footer = call_cli("analyze", tmp_path).out.splitlines()
    assert "dark" in black_row and "none found" not in black_row
    assert clean_row.count("none found") == 2
    assert "colonoscopy" in footer and "Research" in footer


def test_table_shows_that_a_directory_of_stills_is_incomplete(call_cli, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/1.png").write_bytes(encode_image(render_clean_screen(), "PNG"))
    (tmp_path / "study/2.png").write_bytes(b"")
    output = call_cli("analyze", "study", "--report", ".", expected_status=1)
    study_row = output.out.splitlines()[2]
    assert "study (1 frame)" in study_row and "incomplete" in study_row
    assert "study/2.png" in (tmp_path / "study.report.html").read_text()


def test_overlays_replace_neither_an_input_nor_each_other(call_cli, tmp_path):
    originals = {name: encode_image() for name in ("a.jpg", "a.jpeg", "a.overlay.jpg")}
    for name, content in originals.items():
        (tmp_path / name).write_bytes(content)
    call_cli("analyze", tmp_path, "--overlay", tmp_path)
    assert all((tmp_path / name).read_bytes() == content for name, content in originals.items())
    overlay_paths = [path for path in tmp_path.iterdir() if path.name not in originals]
    assert len(overlay_paths) == 3
    for path in overlay_paths:
        rgb = np.asarray(Image.open(path))
        assert rgb.shape == render_screen().shape
        assert np.sum(rgb[..., 1] > rgb[..., 0] + 60.0) > 200


def test_local_and_remote_video_findings_agree(call_cli, run_cli, service, clip_path):
    local = parse_findings(call_cli("analyze", "--json", clip_path))
    assert [(findings.frame_id, findings.time_ms) for findings in local] == [
        (f"{clip_path}#{index}", 50 * index) for index in range(15)
    ]
    assert [polyp.track_id for findings in local for polyp in findings.polyps] == [1] * 9
    completed = run_cli("analyze", "--json", clip_path, "--server", service.grpc_address)
    for expected, actual in zip(local, parse_printed_findings(completed), strict=True):
        assert expected.frame_id == actual.frame_id
        assert_findings_agree(expected, actual)


def test_video_produces_a_table_an_overlay_video_and_a_report(call_cli, clip_path, tmp_path):
    table = call_cli("analyze", clip_path, "--overlay", tmp_path, "--report", tmp_path).out
    assert "(15 frames)" in table and "1 polyp" in table and "9 frames" in table
    with (tmp_path / "clip.overlay.mp4").open("rb") as file:
        times_ms = [source.time_ms for source in open_recording(file).sources]
    assert times_ms == pytest.approx(range(0, 750, 50))
    assert (tmp_path / "clip.report.html").read_text().count("<strong>Polyp ") == 1


@pytest.mark.parametrize("is_remote", [False, True])
def test_truncated_video_yields_its_frames_and_fails(run_cli, service, tmp_path, is_remote):
    path = write_video(tmp_path / "half.avi", [render_clean_screen()] * 10, "mjpeg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    options = ["--server", service.grpc_address] if is_remote else []
    completed = run_cli(
        "analyze", "--json", "half.avi", "--report", ".", *options, expected_status=1
    )
    assert 3 <= len(parse_printed_findings(completed)) <= 6 and "truncated" in completed.stderr
    report = (tmp_path / "half.report.html").read_text()
    assert "truncated" in report and "none found" not in report


def test_capsule_directory_is_one_study(call_cli, tmp_path):
    (tmp_path / "study").mkdir()
    for number in range(1, 13):
        rgb = cv2.resize(render_screen(polyp=False, blood=number == 10)[:, 285:], (320, 320))
        content = b"damaged" if number == 5 else encode_image(rgb, "PNG")
        (tmp_path / f"study/{number}.png").write_bytes(content)
    options = "--modality", "capsule", "--only", "bleeding", "--json", "--report", "."
    output = call_cli("analyze", "study", *options, expected_status=1)
    frames = parse_findings(output)
    assert [frame.frame_id for frame in frames if frame.bleeding.detected] == ["study/10.png"]
    assert frames[4].bleeding_status == pb.ANALYSIS_STATUS_FAILED and "study/5.png" in output.err
    assert "0:04.5 to 0:04.5, 1 frame;" in (tmp_path / "study.report.html").read_text()


def test_file_missing_from_a_dicomdir_is_reported(call_cli, tmp_path):
    file_set = FileSet()
    for number in (1, 2):
        file_set.add(build_dicom(SeriesNumber=1, InstanceNumber=number))
    file_set.write(tmp_path)
    for path in (tmp_path, tmp_path / "DICOMDIR"):
        assert len(parse_findings(call_cli("analyze", "--json", path))) == 2
    next(tmp_path.rglob("IM*1")).unlink()
    assert "No such file" in call_cli("analyze", tmp_path, expected_status=1).err


def test_unavailable_service_is_an_error(run_cli, tmp_path):
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    address = f"127.0.0.1:{find_free_port()}"
    completed = run_cli("analyze", tmp_path, "--server", address, expected_status=1)
    assert "UNAVAILABLE" in completed.stderr and not completed.stdout


def test_settings_are_read_from_environment_variables(call_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ENDOSERVE_PROFILE", "absent")
    monkeypatch.setenv("ENDOSERVE_PROFIL", "x")
    stderr = call_cli("analyze", tmp_path, expected_status=1).err
    assert "profile 'absent'" in stderr and "ENDOSERVE_PROFIL is not a setting" in stderr


def test_entry_point_imports_no_heavy_library():
    script = "import sys, endoserve.cli.main; "
    script += "print({'numpy', 'grpc', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("is_remote", [False, True])
def test_heat_map_shades_the_polyp(run_cli, service, clip_path, tmp_path, is_remote):
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    options = ["--server", service.grpc_address] if is_remote else []
    run_cli("analyze", "frame.jpg", clip_path, "--overlay", "out", "--heat-map", *options)
    overlay = np.asarray(Image.open(tmp_path / "out/frame.overlay.jpg")).astype(int)
    x, y = get_polyp_xy().astype(int) + 20
    assert overlay[y, x, 1] > render_screen()[y, x, 1] + 30
    assert (tmp_path / "out/clip.overlay.mp4").exists()


@pytest.mark.parametrize("is_remote", [False, True])
def test_gastroscopy_header_is_not_validated(run_cli, service, tmp_path, is_remote):
    dataset = build_dicom(render_clean_screen(), StudyDescription="Gastroscopy")
    (tmp_path / "a.dcm").write_bytes(encode_dicom(dataset))
    options = ["--server", service.grpc_address] if is_remote else []
    (findings,) = parse_printed_findings(run_cli("analyze", "--json", "a.dcm", *options))
    assert findings.polyp_status == pb.ANALYSIS_STATUS_NOT_VALIDATED


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_no_partial_file_and_no_traceback(tmp_path, signal_number):
    write_video(tmp_path / "long.mp4", [render_screen((480, 270))] * 300)
    # Nothing reads stdout yet, so the run cannot finish before the signal arrives.
    command = [sys.executable, "-m", "endoserve", "analyze", "long.mp4", "--json", "--overlay=out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until(lambda: list(tmp_path.glob("out/**/.partial-*")))
        process.send_signal(signal_number)
        _, stderr = process.communicate()
    assert process.returncode == 128 + signal_number
    assert (
        stderr.decode()
        == f"endoserve: interrupted by {signal_number.name}; the analysis is incomplete\n"
    )
    assert not [path for path in tmp_path.glob("out/**/*") if path.is_file()]
