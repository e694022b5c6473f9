import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from PIL import Image

from endoserve.cli import batch_runner
from endoserve.reports import html
from endoserve.reports.naming import REPORT_SUFFIX, StudyOutputs
from endoserve.reports.writer import ReportWriter
from endoserve.settings import OutputSettings
from tests.support.samples import encode_image, render_screen, write_video
from tests.support.studies import build_study

POLYP_RGB, CLEAN_RGB = (render_screen((480, 270), polyp, False) for polyp in (True, False))
ALL_OUTPUTS = "--report=out", "--fhir=out", "--overlay=out"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "AB":
        Path(name).mkdir()


@pytest.fixture
def run_analyze(call_cli, analyzer, monkeypatch):
    monkeypatch.setattr(batch_runner, "open_analyzer", lambda *settings: nullcontext(analyzer))
    return lambda *arguments, **options: call_cli("analyze", "--only=polyps", *arguments, **options)


def list_names(directory="out"):
    return sorted(path.name for path in Path(directory).iterdir())


def test_later_run_replaces_only_the_same_inputs_outputs(run_analyze):
    for name in "AB":
        write_video(Path(name, "video.mp4"), [CLEAN_RGB] * 2)
    run_analyze("A/video.mp4", "--report=out")
    for _ in range(2):
        run_analyze("B/video.mp4", *ALL_OUTPUTS)
        run_analyze("./A/video.mp4", "--report=out")
        assert list_names() == [
            "video-2.fhir.json",
            "video-2.overlay.mp4",
            "video-2.report.html",
            "video.report.html",
        ]
    assert "./A/video.mp4" in Path("out/video.report.html").read_text()
    assert "B/video.mp4" in Path("out/video-2.report.html").read_text()


def test_other_content_at_the_same_path_gets_its_own_report(run_analyze):
    for rgb in (POLYP_RGB, CLEAN_RGB):
        Path("frame.bmp").write_bytes(encode_image(rgb, "BMP"))
        run_analyze("frame.bmp", "--report=out")
    assert "1 polyp" in Path("out/frame.report.html").read_text()
    assert "none found" in Path("out/frame-2.report.html").read_text()


def test_all_outputs_of_a_directory_share_one_number(run_analyze):
    for name in ("A/1.png", "B/0.png", "B/1.png"):
        Path(name).write_bytes(encode_image(CLEAN_RGB, "PNG"))
    run_analyze("A", "B", "--report=reports", "--overlay=out")
    assert list_names("reports") == ["A.report.html", "B-2.report.html"]
    assert list_names() == ["0-2.overlay.jpg", "1-2.overlay.jpg", "1.overlay.jpg"]


def test_rerun_ignores_its_own_overlays(run_analyze):
    write_video(Path("A/video.mp4"), [CLEAN_RGB] * 2)
    pages = {"save_all": True, "append_images": [Image.fromarray(POLYP_RGB)]}
    Path("A/scan.tif").write_bytes(encode_image(CLEAN_RGB, "TIFF", **pages))
    outputs = [run_analyze("A", "--json", "--overlay=A").out for _ in range(2)]
    assert [len(output.splitlines()) for output in outputs] == [4, 4]
    overlay_names = [name for name in list_names("A") if ".overlay." in name]
    assert overlay_names == ["scan.overlay.jpg", "scan.page-2.overlay.jpg", "video.overlay.mp4"]


def test_overlapping_writes_keep_both_files_and_a_users_own():
    Path("A/x.report.html").write_text("the user's")
    first, second = (StudyOutputs(name, [], [Path("A")]) for name in ("first", "second"))
    with (
        first.write_file(Path("A"), "x", REPORT_SUFFIX) as first_path,
        second.write_file(Path("A"), "x", REPORT_SUFFIX) as second_path,
    ):
        first_path.write_text(first.input_id)
        second_path.write_text(second.input_id)
    contents = {path.read_text() for path in Path("A").iterdir()}
    assert contents == {"the user's", first.input_id, second.input_id}


def test_interrupted_write_keeps_the_previous_report(monkeypatch):
    def render_partial_report(*arguments):
        yield "partial"
        raise KeyboardInterrupt

    writer, study = ReportWriter(OutputSettings(report="out")), build_study([{}])
    writer.write_study(study)
    monkeypatch.setattr(html, "render_report", render_partial_report)
    with pytest.raises(KeyboardInterrupt):
        writer.write_study(study)
    assert list_names() == ["video.report.html"]
    assert "none found" in Path("out/video.report.html").read_text()


def test_review_option_reaches_the_terminal_and_every_report(run_analyze):
    Path("frame.png").write_bytes(encode_image(POLYP_RGB, "PNG"))
    Path("r.json").write_text(json.dumps({"polyps": [{"id": 1, "decision": "DECISION_REJECTED"}]}))
    output = run_analyze("frame.png", "--review=r.json", *ALL_OUTPUTS).out
    for text in (output, Path("out/frame.fhir.json").read_text()):
        assert "Polyps after review: none found. By the models: 1 polyp." in text
    assert "Rejected by the clinician (1)" in Path("out/frame.report.html").read_text()


@pytest.mark.parametrize(
    ("paths", "review", "message"),
    [
        (["A"], {"findings_id": "0123"}, "made for other findings"),
        (["A", "B"], {}, "--review applies to one study; the inputs have 2"),
    ],
)
def test_review_that_does_not_fit_writes_no_report(run_analyze, paths, review, message):
    for name in "AB":
        Path(name, "1.png").write_bytes(encode_image(CLEAN_RGB, "PNG"))
    Path("r.json").write_text(json.dumps(review))
    assert message in run_analyze(*paths, "--review=r.json", "--report=out", expected_status=1).err
    assert not list(Path().glob("out/*"))
