import base64
import io
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from endoserve.frames.frame import Frame
from endoserve.reports.html import render_report
from endoserve.studies import thumbnails
from tests.support.samples import encode_image, render_clean_screen, render_screen, write_video

MAGENTA_RGB = 255, 0, 255  # occurs neither in tissue nor in an outline


def render_screen_with_patient_text():
    """Returns a screen with magenta text in its side panel and in a masked corner of the view."""
    rgb = render_screen().copy()
    for origin_xy in ((20, 200), (20, 400), (290, 22)):
        cv2.putText(rgb, "DOE", origin_xy, cv2.FONT_HERSHEY_SIMPLEX, 0.7, MAGENTA_RGB, 2)
    return rgb


def extract_images(page):
    urls = re.findall(r'(?:src|href)="([^"]*)"', page)
    encoded = [base64.b64decode(url.removeprefix("data:image/jpeg;base64,")) for url in urls]
    return [np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in encoded]


def count_magenta_pixels(rgb):
    red, green, blue = np.moveaxis(rgb.astype(int), 2, 0)
    return np.count_nonzero(np.minimum(red, blue) - green > 60)


@pytest.fixture
def render_thumbnails(call_cli, tmp_path):
    def analyze_screen():
        (tmp_path / "frame.png").write_bytes(encode_image(render_screen_with_patient_text(), "PNG"))
        call_cli("analyze", tmp_path / "frame.png", "--report", tmp_path)
        images = extract_images((tmp_path / "frame.report.html").read_text())
        assert len(images) == 2
        return images

    return analyze_screen


def test_thumbnails_hold_no_pixel_from_outside_the_field_of_view(render_thumbnails):
    for rgb in render_thumbnails():
        assert count_magenta_pixels(rgb) == 0
        assert rgb.shape[1] / rgb.shape[0] == pytest.approx(1.25, abs=0.03)


@pytest.mark.parametrize("left", [0, 285], ids=["whole screen", "unmasked corners"])
def test_pixel_check_detects_a_leak_with_the_expected_aspect_ratio(
    render_thumbnails, monkeypatch, left
):
    class LeakingFrame(Frame):
        def crop_region(self, region_xyxy, size_wh):
            return cv2.resize(self.rgb[:, left:], size_wh)

    render = thumbnails._render_thumbnail
    monkeypatch.setattr(
        thumbnails,
        "_render_thumbnail",
        lambda frame, detection: render(
            LeakingFrame(frame.rgb, frame.width, frame.height), detection
        ),
    )
    for rgb in render_thumbnails():
        assert count_magenta_pixels(rgb) > 20
        assert rgb.shape[1] / rgb.shape[0] == pytest.approx(1.25, abs=0.03)


def test_report_escapes_file_names_and_references_no_other_file(call_cli, tmp_path):
    path = tmp_path / "<img src=x onerror=alert(1)>.jpg"
    path.write_bytes(encode_image())
    call_cli("analyze", path, "--report", tmp_path)
    page = next(tmp_path.glob("*.html")).read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert len(extract_images(page)) == 2


def test_timeline_shows_a_gap_in_a_recording(call_cli, tmp_path):
    path = write_video(tmp_path / "gap.mkv", [render_clean_screen()] * 3, times_ms=[0, 40, 20_000])
    call_cli("analyze", path, "--report", tmp_path)
    page = (tmp_path / "gap.report.html").read_text()
    assert re.search(r'width="\d{3}" height="1" class="missing"', page)
    assert "none found" not in page


def test_brief_and_rejected_detections_are_folded_away(reviewed_example):
    page = "".join(render_report(*reviewed_example))
    brief_section, rejected_section = re.findall("<details>.*?</details>", page, re.DOTALL)
    assert "Polyp 4" in brief_section and "Polyp 3" in rejected_section
    visible = page.replace(brief_section, "").replace(rejected_section, "")
    assert re.findall(r"<strong>(Polyp \d)", visible) == ["Polyp 1", "Polyp 5"]
    for text in ("ACC-42", "2026-03-04", "3 years", "Withdrawal time</dt><dd>0:03.0"):
        assert text in visible
    assert "&lt;b&gt;Müller" in visible and "Note: &lt;i&gt;" in visible
