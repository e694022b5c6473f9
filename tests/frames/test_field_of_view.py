import cv2
import numpy as np
import pytest

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.frames.decoders.image import decode_image
from endoserve.frames.field_of_view import FieldOfView
from endoserve.frames.frame import Frame
from endoserve.frames.source import FrameSource
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFile, InputFrame
from endoserve.studies.study import Study
from tests.support.samples import compute_iou, encode_image, render_hospital_screen, render_screen

VIEW_XYXY = np.array([285, 0, 960, 540])
HOSPITAL_VIEW_XYXY = np.array([620, 40, 1870, 1040])
BACKGROUNDS = {
    "black": 0,
    "video black": 16,
    "gray": 110,
    "white": 240,
    "blue": (20, 40, 130),
    "beige": (226, 215, 195),
    "vertical gradient": np.linspace((235, 215, 180), (0, 0, 0), 1080)[:, None],
    "horizontal gradient": np.linspace((30, 60, 150), (220, 150, 120), 1920),
}


class RecordingBackend:
    """Delegates to a real backend, and records each model's input."""

    def __init__(self, backend):
        self.backend, self.inputs = backend, {}

    async def infer(self, card, inputs, deadline):
        self.inputs[card.name] = b"".join(tensor.tobytes() for tensor in inputs.values())
        return await self.backend.infer(card, inputs, deadline)


async def collect_exposed_pixels(analyzer, rgb):
    """Returns the bytes that each model receives, and the report's thumbnail."""
    backend = RecordingBackend(analyzer.pipeline.backend)
    pipeline = Pipeline(list(analyzer.pipeline.cards.values()), backend, 120)
    frame = FrameSource.from_frame(Frame.from_rgb(rgb))
    source = InputFrame(frame.decoder, input_file=InputFile(0, "screen", "screen", "screen"))
    findings = await pipeline.analyze(source.get_frame, AnalysisOptions())
    study = Study("screen", AnalysisOptions(), include_thumbnails=True)
    study.add_result(FrameResult(source, findings))
    thumbnail = study.get_thumbnail("polyp", study.build_summary().polyps[0].id)
    assert thumbnail and len(backend.inputs) >= 2
    return backend.inputs | {"report": thumbnail}


async def find_panel_leaks(analyzer, first_rgb, second_rgb):
    """Returns the consumers whose pixels differ between two screens with different panels."""
    assert not np.array_equal(first_rgb, second_rgb)
    first = await collect_exposed_pixels(analyzer, first_rgb)
    second = await collect_exposed_pixels(analyzer, second_rgb)
    return {name for name in first if first[name] != second[name]}


def render_two_patients(background=0):
    return [
        render_hospital_screen(render_screen()[:, 285:], background, patient=patient)[0]
        for patient in ("SAMPLE PATIENT 01.02.1950", "other person 28.11.1987")
    ]


def render_two_corner_labels():
    """Returns two screens that differ only in a corner of the view's bounding box."""
    screens = [render_screen().copy(), render_screen().copy()]
    screens[0][8:24:4, 292:340] = screens[1][10:26:4, 292:340] = 235
    return screens


def test_black_frame_has_no_field_of_view():
    assert not Frame.from_rgb(np.zeros((90, 160, 3), np.uint8)).field_of_view.found


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_view_is_located_on_any_background(background):
    rgb, _ = render_hospital_screen(render_screen()[:, 285:], BACKGROUNDS[background])
    field_of_view = decode_image(encode_image(rgb)).field_of_view
    assert compute_iou(np.array(field_of_view.xyxy) * 2, HOSPITAL_VIEW_XYXY) > 0.96


@pytest.mark.parametrize("background", BACKGROUNDS)
async def test_patient_panel_reaches_no_model_or_report(analyzer, background):
    assert not await find_panel_leaks(analyzer, *render_two_patients(BACKGROUNDS[background]))


async def test_label_inside_bounding_box_reaches_no_model_or_report(analyzer):
    assert not await find_panel_leaks(analyzer, *render_two_corner_labels())


async def test_leak_check_fails_when_view_includes_panel(analyzer, monkeypatch):
    outline_xy = np.array([(220, 20), (935, 20), (935, 520), (220, 520)], float)
    too_wide = FieldOfView((220, 20, 935, 520), outline_xy)
    monkeypatch.setattr("endoserve.frames.frame.find_fields_of_view", lambda rgb: [too_wide])
    first, second = (np.roll(rgb, 90, axis=1) for rgb in render_two_patients())
    leaks = await find_panel_leaks(analyzer, first, second)
    assert leaks >= {"report", analyzer.pipeline.cards["localizer"].name}


async def test_leak_check_fails_when_mask_is_not_applied(analyzer, monkeypatch):
    def draw_full_mask(self, region_xyxy, size_wh):
        return np.full(size_wh[::-1], 255, np.uint8)

    monkeypatch.setattr(FieldOfView, "draw_mask", draw_full_mask)
    leaks = await find_panel_leaks(analyzer, *render_two_corner_labels())
    assert leaks >= {"report", analyzer.pipeline.cards["localizer"].name}


def test_inset_over_view_is_masked():
    rgb = render_screen().copy()
    rgb[340:, :380] = 40, 180, 140
    frame = Frame(rgb, 960, 540)
    view = frame.get_view((288, 288)).astype(int)
    assert compute_iou(np.array(frame.field_of_view.xyxy), VIEW_XYXY) > 0.97
    assert not np.any(view[..., 1] > view[..., 0] + 30)


@pytest.mark.parametrize("dark_region", [np.s_[:, 480:560], np.s_[:, 740:800], np.s_[330:400]])
def test_view_split_by_dark_region_keeps_every_fragment(dark_region):
    rgb = render_screen().copy()
    rgb[dark_region] = 0
    assert compute_iou(np.array(Frame.from_rgb(rgb).field_of_view.xyxy), VIEW_XYXY) > 0.97


async def test_polyp_on_full_screen_matches_cropped_image(analyzer, data_directory):
    ious = []
    for path in sorted((data_directory / "kvasir-seg/images").iterdir())[-12:]:
        frame = decode_image(path.read_bytes())
        rgb, scale = render_hospital_screen(frame.rgb)
        cropped, full_screen = [
            await analyzer.analyze_frame(lambda frame=frame: frame, AnalysisOptions())
            for frame in (frame, decode_image(encode_image(rgb)))
        ]
        expected_xyxy = box_to_xyxy(cropped.polyps[0].box) * scale + [620, 40, 620, 40]
        ious.append(max(compute_iou(expected_xyxy, polyp.box) for polyp in full_screen.polyps))
    assert np.median(ious) > 0.92
    assert min(ious) > 0.6


def test_uniform_view_is_not_mistaken_for_background():
    rgb = np.zeros((540, 960, 3), np.uint8)
    rgb[:, 285:] = 150, 20, 20
    assert compute_iou(np.array(Frame.from_rgb(rgb).field_of_view.xyxy), VIEW_XYXY) > 0.97


@pytest.mark.parametrize(
    "boxes_xyxy",
    [
        [(410, 20, 950, 520), (10, 100, 390, 410)],
        [(480, 70, 950, 470), (10, 80, 460, 460)],
        [(400, 0, 960, 480), (10, 0, 330, 260), (10, 290, 300, 530)],
    ],
)
def test_every_image_on_screen_is_candidate(boxes_xyxy):
    rgb = np.zeros((540, 960, 3), np.uint8)
    for x_min, y_min, x_max, y_max in boxes_xyxy:
        size_wh = x_max - x_min, y_max - y_min
        rgb[y_min:y_max, x_min:x_max] = cv2.resize(render_screen()[:, 285:], size_wh)
    frame = Frame(rgb, 1920, 1080)
    for view, box_xyxy in zip(frame.split_views(), np.array(boxes_xyxy), strict=True):
        assert compute_iou(np.array(view.field_of_view.xyxy), box_xyxy) > 0.93
        assert frame.select_view(2 * box_xyxy) is view


def test_thumbnail_of_earlier_capture_is_not_candidate():
    rgb, _ = render_hospital_screen(render_screen()[:, 285:])
    assert len(Frame.from_rgb(rgb).split_views()) == 1
