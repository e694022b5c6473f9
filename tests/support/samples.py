"""Builders of synthetic images, videos and DICOM files. None shows a real patient."""

import io
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, encaps, uid

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.frames.synthetic import POLYP_XY, render_synthetic_screen
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_pb2

SIZE_WH = 960, 540
STUDY_UID = "2.25.1001"


@cache
def render_screen(size_wh=SIZE_WH, polyp=True, blood=True):
    rgb = render_synthetic_screen(size_wh, polyp=polyp, blood=blood)
    rgb.flags.writeable = False
    return rgb


def render_clean_screen(size_wh=SIZE_WH):
    return render_screen(size_wh, polyp=False, blood=False)


def render_hospital_screen(image, background=0, inset=True, patient="SAMPLE PATIENT 01.02.1950"):
    """Renders a 1080p screen with a patient panel, a thumbnail and a scope-position display.

    Returns the screen, and the scale at which `image` is drawn at (620, 40). `background` is a
    color, or anything else that broadcasts to the screen's shape.
    """
    rgb = np.full((1080, 1920, 3), background, np.uint8)
    size_wh = image.shape[1] * 1000 // len(image), 1000
    rgb[40:1040, 620 : 620 + size_wh[0]] = cv2.resize(image, size_wh, interpolation=cv2.INTER_CUBIC)
    text_color = (20,) * 3 if rgb[500, 300].mean() > 150 else (235,) * 3
    for row in range(8):
        cv2.putText(rgb, patient, (20, 350 + 36 * row), 0, 1, text_color, 2)
    rgb[30:290, 200:520] = cv2.resize(image, (320, 260))
    if inset:
        rgb[700:, :560] = 40, 180, 140
        cv2.ellipse(rgb, (280, 900), (120, 90), 0, 0, 270, (90, 90, 90), 10)
    return rgb, 1000 / len(image)


def get_polyp_xy(size_wh=SIZE_WH):
    width, height = size_wh
    view_width = min(width, height * 5 // 4)
    return np.array([width - view_width * (1 - POLYP_XY[0]), height * POLYP_XY[1]])


def assert_polyp_found(findings, size_wh=SIZE_WH):
    assert (findings.width, findings.height) == size_wh
    (polyp,) = findings.polyps
    assert np.hypot(*(get_polyp_xy(size_wh) - (polyp.center.x, polyp.center.y))) < 0.04 * size_wh[1]


def compute_iou(first, second):
    a, b = (box if isinstance(box, np.ndarray) else box_to_xyxy(box) for box in (first, second))
    intersection = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return intersection / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - intersection)


def encode_image(image=None, format="JPEG", **options):
    image = render_screen() if image is None else image
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    file = io.BytesIO()
    image.save(file, format, **({"quality": 95} if format == "JPEG" else {}) | options)
    return file.getvalue()


def build_request(encoded=None, **fields):
    frame = frame_pb2.Frame(id="frame", encoded=encode_image() if encoded is None else encoded)
    return api.AnalyzeFrameRequest(frame=frame, **fields)


def pan_view(rgb, x, y):
    """Simulates camera motion: shifts the tissue by (x, y) and keeps the screen's mask fixed."""
    left = rgb.shape[1] - rgb.shape[0] * 5 // 4
    moved, view = rgb.copy(), rgb[:, left:]
    corners = view.max(axis=2) == 0
    filled = np.where(corners[..., None], np.uint8([190, 120, 96]), view)
    shift = np.float32([[1, 0, x], [0, 1, y]])
    shifted = cv2.warpAffine(filled, shift, view.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    moved[:, left:] = shifted * ~corners[..., None]
    return moved


def write_video(
    path, frames, codec="libx264", times_ms=None, configure_stream=None, **container_options
):
    with av.open(str(path), "w", options=container_options) as container:
        quality = {"crf": "16", "preset": "veryfast"} if codec == "libx264" else {"b": "8M"}
        stream = container.add_stream(codec, rate=25, options=quality)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(stream)
        for index, rgb in enumerate(frames):
            video_frame = av.VideoFrame.from_ndarray(np.array(rgb), "rgb24")
            if times_ms:
                video_frame.pts, video_frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(video_frame))
        container.mux(stream.encode(None))
    return path


def build_dicom(
    pixels=None, photometric="RGB", sop_class=uid.VLEndoscopicImageStorage, **attributes
):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": sop_class,
            "Modality": "ES",
            "PatientName": "Synthétique^Sample",
            "PatientID": "SAMPLE-7731",
            "StudyInstanceUID": STUDY_UID,
            "SeriesInstanceUID": "2.25.1002",
            "StudyDate": "20260102",
            "StudyTime": "101500",
            "StudyID": "1",
        }
    )
    dataset.set_pixel_data(np.array(render_screen() if pixels is None else pixels), photometric, 8)
    dataset.update(attributes)
    return dataset


def encapsulate_dicom(dataset, transfer_syntax, frames, photometric, **options):
    """Replaces a dataset's pixel data with already compressed `frames`."""
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.PhotometricInterpretation = photometric
    dataset.PixelData = encaps.encapsulate(frames, **options)
    dataset["PixelData"].VR = "OB"
    return dataset


def encode_dicom(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
