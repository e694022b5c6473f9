import cv2
import numpy as np
import pytest

from endoserve.reports.overlay import draw_overlay
from endoserve.reports.redaction import redact_screen
from endoserve.v1 import findings_pb2 as pb
from tests.reports.test_html import count_magenta_pixels, render_screen_with_patient_text
from tests.support.samples import render_screen
from tests.support.studies import OUTSIDE_BODY, build_frame_findings


@pytest.mark.parametrize("scale", [1, 2])
def test_panel_and_masked_corners_are_black_and_the_view_is_unchanged(scale):
    rgb = cv2.resize(render_screen_with_patient_text(), None, fx=scale, fy=scale)
    redacted = redact_screen(rgb, build_frame_findings())
    assert count_magenta_pixels(redacted) == 0
    center = np.s_[100 * scale : 440 * scale, 350 * scale : 900 * scale]
    assert (redacted[center] == rgb[center]).all()


def test_overlay_shows_the_panel_only_on_request():
    rgb, findings = render_screen_with_patient_text(), build_frame_findings()
    assert count_magenta_pixels(draw_overlay(rgb, findings)) == 0
    shown = draw_overlay(rgb, findings, show_screen=True)
    assert count_magenta_pixels(shown) == count_magenta_pixels(rgb) > 0


@pytest.mark.parametrize("show_screen", [False, True])
@pytest.mark.parametrize(
    "findings", [build_frame_findings(**OUTSIDE_BODY), pb.Findings()], ids=["outside", "dropped"]
)
def test_frame_that_may_be_outside_the_body_is_black(findings, show_screen):
    assert not redact_screen(render_screen(), findings, show_screen=show_screen).any()


@pytest.mark.parametrize("show_screen", [False, True])
def test_second_image_is_shown_only_if_the_findings_list_it(show_screen):
    rgb = np.zeros((540, 960, 3), np.uint8)
    rgb[100:420, 20:420] = rgb[100:420, 540:940] = render_screen()[100:420, 400:800]
    findings = build_frame_findings(field_of_view=pb.Box(x_min=20, y_min=100, x_max=420, y_max=420))
    redacted = redact_screen(rgb, findings, show_screen=show_screen)
    assert redacted[:, :480].any() and not redacted[:, 480:].any()
    findings.additional_fields_of_view.add(x_min=540, y_min=100, x_max=940, y_max=420)
    assert redact_screen(rgb, findings, show_screen=show_screen)[:, 480:].any()
