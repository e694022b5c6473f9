import gzip
import io
import wave
import zipfile

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from endoserve.frames.decoders.dicom_header import might_hold_endoscopy
from endoserve.frames.probe import FileKind, probe_file
from tests.support.samples import (
    STUDY_UID,
    build_dicom,
    encode_dicom,
    encode_image,
    render_screen,
    write_video,
)

RGB = render_screen((192, 108))
RANDOM_BYTES = np.random.default_rng(0).bytes(20_000)


def probe_bytes(directory, content, name="file"):
    (directory / name).write_bytes(content)
    return probe_file(directory / name)


def encode_zip(member_name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member_name, RANDOM_BYTES)
    return file.getvalue()


def encode_wave():
    file = io.BytesIO()
    with wave.open(file, "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(RANDOM_BYTES)
    return file.getvalue()


@pytest.mark.parametrize("name", ["file", "file.txt", "file.mp4"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_image_is_recognized_under_any_name(tmp_path, format, name):
    assert probe_bytes(tmp_path, encode_image(RGB, format), name).kind == FileKind.STILL


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mp4", "libx264"),
        ("m2ts", "libx264"),
        ("wmv", "wmv2"),
        ("flv", "flv"),
        ("vob", "mpeg2video"),
    ],
)
def test_video_is_recognized_under_any_name(tmp_path, suffix, codec):
    content = write_video(tmp_path / f"clip.{suffix}", [RGB] * 12, codec).read_bytes()
    for name in ("file", "file.jpg"):
        assert probe_bytes(tmp_path, content, name).kind == FileKind.RECORDING


def test_file_with_several_images_is_recording(tmp_path):
    content = encode_image(RGB, "TIFF", save_all=True, append_images=[Image.fromarray(RGB)])
    assert probe_bytes(tmp_path, content).kind == FileKind.RECORDING


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", "Polyp bei 20 cm, Größe 5 mm\r\n".encode("cp1252") * 500),
        ("notes", "notes\n".encode("utf-16") * 900),
        ("empty", b""),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0" + RANDOM_BYTES),
        ("letter.pdf", b"%PDF-1.7\n" + RANDOM_BYTES),
        ("letter.docx", encode_zip("[Content_Types].xml")),
        ("viewer.exe", b"MZ" + RANDOM_BYTES),
        ("dictation", encode_wave()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_notes_and_caches_are_not_media(tmp_path, name, content):
    probe = probe_bytes(tmp_path, content, name)
    assert (probe.kind, probe.might_hold_endoscopy) == (FileKind.NOT_MEDIA, False)


@pytest.mark.parametrize(
    ("name", "content", "expected_cause"),
    [
        ("empty.mp4", b"", "empty"),
        ("error-page.jpg", b"<html>404</html>", "not a JPEG"),
        ("list.mp4", b"ffconcat version 1.0\nfile other.mp4\n", "not a JPEG"),
        ("animation", encode_image(RGB, "GIF"), "GIF is not supported"),
        ("frames.zip", encode_zip("1.jpg"), "not a video"),
        ("frames.gz", gzip.compress(RANDOM_BYTES), "not a video"),
        ("capsule.gvi", b"\0" + RANDOM_BYTES, "not a video"),
        ("no-preamble", encode_dicom(build_dicom(RGB))[132:], "not a video"),
        ("cut-header", encode_dicom(build_dicom(RGB))[:400], "DICOM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_possible_media_is_unreadable_with_cause(tmp_path, name, content, expected_cause):
    probe = probe_bytes(tmp_path, content, name)
    assert (probe.kind, probe.might_hold_endoscopy) == (FileKind.UNREADABLE, True)
    assert expected_cause in probe.cause


def test_missing_file_is_unreadable(tmp_path):
    assert probe_file(tmp_path / "missing").kind == FileKind.UNREADABLE


@pytest.mark.parametrize(
    ("sop_class", "modality", "expected_kind"),
    [
        (uid.VLEndoscopicImageStorage, "ES", FileKind.STILL),
        (uid.VLPhotographicImageStorage, "ES", FileKind.STILL),
        (uid.SecondaryCaptureImageStorage, "OT", FileKind.STILL),
        ("2.25.77", "ES", FileKind.STILL),
        (uid.VLPhotographicImageStorage, "XC", FileKind.UNREADABLE),
        (uid.SecondaryCaptureImageStorage, "ENDO", FileKind.UNREADABLE),
        (uid.VLEndoscopicImageStorage, "US", FileKind.UNREADABLE),
        ("2.25.77", "OT", FileKind.UNREADABLE),
        (uid.UltrasoundImageStorage, "US", FileKind.OTHER_MODALITY),
        (uid.CTImageStorage, "CT", FileKind.OTHER_MODALITY),
        (uid.SegmentationStorage, "SEG", FileKind.OTHER_MODALITY),
        (uid.EncapsulatedPDFStorage, "ES", FileKind.OTHER_MODALITY),
    ],
)
def test_dicom_kind_follows_class_and_modality(tmp_path, sop_class, modality, expected_kind):
    dataset = build_dicom(RGB, sop_class=sop_class, Modality=modality)
    probe = probe_bytes(tmp_path, encode_dicom(dataset))
    assert (probe.kind, probe.study_uid) == (expected_kind, STUDY_UID)
    assert might_hold_endoscopy(sop_class) or not probe.might_hold_endoscopy
