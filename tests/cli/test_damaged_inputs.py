"""A study with a polyp is never cleared, however its file is damaged or mislabeled."""

import io
import random
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid

from endoserve.cli import batch_runner
from endoserve.cli.main import main
from tests.support.samples import (
    build_dicom,
    encapsulate_dicom,
    encode_dicom,
    encode_image,
    pan_view,
    render_clean_screen,
    render_screen,
    write_video,
)

SEEDS = range(2)
SIZE_WH = 480, 270
ABSENT_CODE, PRESENT_CODE = "272519000", "52101004"
VIDEO_CODECS = {"mp4": "libx264", "mkv": "libx264", "ts": "libx264", "avi": "mjpeg"}
IMAGE_FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}
CONTAINERS = [*VIDEO_CODECS, *IMAGE_FORMATS, "pages.tif", "raw.dcm", "jpeg.dcm", "h264.dcm"]
WRONG_ATTRIBUTES = [
    ("NumberOfFrames", None),
    ("NumberOfFrames", 1),
    ("NumberOfFrames", 3),
    ("NumberOfFrames", 30),
    ("Rows", 135),
    ("Columns", 960),
    ("SOPClassUID", uid.VideoPhotographicImageStorage),
    ("SOPClassUID", "1.2.3.4"),
    ("PhotometricInterpretation", "YBR_FULL_422"),
]


@cache
def render_frames():
    """Returns twelve frames. Only the second half shows the polyp, so damage can remove it."""
    return [
        pan_view(render_screen(SIZE_WH, polyp=index >= 6, blood=False), -2 * index, 0)
        for index in range(12)
    ]


@cache
def encode_study(container):
    frames = render_frames()
    if container in IMAGE_FORMATS:
        return encode_image(frames[-1], IMAGE_FORMATS[container])
    if container == "pages.tif":
        pages = [Image.fromarray(frames[-1])]
        return encode_image(
            frames[0], "TIFF", save_all=True, append_images=pages, compression="tiff_adobe_deflate"
        )
    if container in VIDEO_CODECS:
        options = {"movflags": "faststart"} if container == "mp4" else {}
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"video.{container}")
            return write_video(path, frames, VIDEO_CODECS[container], **options).read_bytes()
    dataset = build_dicom(np.stack(frames), sop_class=uid.VideoEndoscopicImageStorage, FrameTime=40)
    if container == "jpeg.dcm":
        encapsulate_dicom(
            dataset, uid.JPEGBaseline8Bit, list(map(encode_image, frames)), "YBR_FULL_422"
        )
    elif container == "h264.dcm":
        encapsulate_dicom(dataset, uid.MPEG4HP41, [encode_study("mp4")], "YBR_PARTIAL_420")
    return encode_dicom(dataset)


def choose_span(content, rng):
    start = rng.randrange(len(content))
    return start, min(len(content), start + rng.randint(len(content) // 20, len(content) // 2))


def truncate_file(content, rng):
    return content[: rng.randrange(len(content))]


def remove_span(content, rng):
    start, end = choose_span(content, rng)
    return content[:start] + content[end:]


def zero_span(content, rng):
    start, end = choose_span(content, rng)
    return content[:start] + bytes(end - start) + content[end:]


def scramble_span(content, rng):
    start, end = choose_span(content, rng)
    return content[:start] + rng.randbytes(end - start) + content[end:]


def mislabel_header(content, rng):
    dataset = dcmread(io.BytesIO(content))
    keyword, value = rng.choice(WRONG_ATTRIBUTES)
    if value is None:
        delattr(dataset, keyword)
    else:
        setattr(dataset, keyword, value)
    return encode_dicom(dataset)


def list_damage_functions(container):
    functions = [truncate_file, remove_span]
    if container != "raw.dcm":  # overwritten raw pixels are a valid image: nothing checksums them
        functions += [zero_span, scramble_span]
    return [*functions, mislabel_header] if container.endswith(".dcm") else functions


@pytest.fixture
def export_study(analyzer, monkeypatch, capsys, tmp_path):
    """Returns a function that runs `analyze` on a file, and gives its exit status and outputs."""
    monkeypatch.setattr(batch_runner, "open_analyzer", lambda *settings: nullcontext(analyzer))
    monkeypatch.chdir(tmp_path)

    def run_analyze(container, name, content):
        Path("study").mkdir()
        Path("study", name).write_bytes(content)
        # A clean image in the same study would be cleared if the damaged file were skipped.
        clean_rgb = render_clean_screen(SIZE_WH)
        options = ["--only=polyps", "--report=out", "--fhir=out"]
        if container.endswith(".dcm"):
            Path("study/clean").write_bytes(encode_dicom(build_dicom(clean_rgb)))
            options.append("--dicom=out")
        elif container not in VIDEO_CODECS:
            Path("study/clean").write_bytes(encode_image(clean_rgb))
        with pytest.raises(SystemExit) as exit_info:
            main(["analyze", "study", *options])
        outputs = {
            path.name: path.read_text(encoding="latin-1") for path in Path("out").rglob("*.*")
        }
        rows = capsys.readouterr().out.splitlines()
        # The rows of other stills, and of the TIFF's clean page, are about those images alone.
        outputs["table"] = "\n".join(
            row for row in rows if "study/clean" not in row and "#0" not in row
        )
        return exit_info.value.code, outputs

    return run_analyze


def find_clearing_outputs(outputs):
    return [name for name, text in outputs.items() if "none found" in text or ABSENT_CODE in text]


@pytest.mark.parametrize("container", CONTAINERS)
def test_intact_study_reports_the_polyp_under_any_name(export_study, container):
    status, outputs = export_study(container, "input.txt", encode_study(container))
    assert status == 0 and "1 polyp" in outputs["table"]
    coded = [text for name, text in outputs.items() if name.endswith((".fhir.json", ".sr.dcm"))]
    assert coded and all(PRESENT_CODE in text for text in coded)
    assert not find_clearing_outputs(outputs)


def test_check_detects_a_cleared_study_in_every_output(export_study):
    frames = np.stack(render_frames()[:6])
    dataset = build_dicom(frames, sop_class=uid.VideoEndoscopicImageStorage, FrameTime=40)
    status, outputs = export_study("raw.dcm", "input.dcm", encode_dicom(dataset))
    suffixes = {name.rpartition(".")[2] for name in find_clearing_outputs(outputs)}
    assert status == 0 and suffixes == {"table", "html", "json", "dcm"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("container", "damage_file"),
    [
        (container, function)
        for container in CONTAINERS
        for function in list_damage_functions(container)
    ],
)
def test_damaged_study_is_never_cleared(export_study, container, damage_file, seed):
    rng = random.Random(f"{container} {damage_file.__name__} {seed}")
    content = damage_file(encode_study(container), rng)
    name = rng.choice([f"input.{container}", "input.mp4", "input.jpg", "IM0001"])
    status, outputs = export_study(container, name, content)
    assert not find_clearing_outputs(outputs)
    assert status == 1 or any(word in outputs["table"] for word in ("polyp 1", "1 polyp"))
