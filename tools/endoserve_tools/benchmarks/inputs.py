"""Benchmark inputs: the public frames at other sizes, in every format that the service accepts."""

import io
from pathlib import Path

import av
import cv2
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from endoserve.arrays import Array
from endoserve.frames.decoders.image import decode_image
from endoserve.frames.media import open_recording
from endoserve.frames.synthetic import POLYP_XY, render_synthetic_view
from endoserve.models.store import Model, load_profile
from endoserve.settings import PipelineSettings
from endoserve.studies.drawing import encode_jpeg
from endoserve.v1 import frame_pb2 as pb
from endoserve_tools.load.frames import build_raw_frame, load_frames

SIZES_WH = (640, 480), (3840, 2160)
IMAGE_COUNT = 6


def load_benchmark_models() -> list[Model]:
    """Loads the profile that the benchmarks' servers run: ENDOSERVE_PROFILE, or the default."""
    return load_profile(PipelineSettings.from_environment().profile)


def list_full_hd_paths(data_directory: Path) -> list[Path]:
    """Returns the paths of the public 1080p JPEGs."""
    return sorted((data_directory / "full-hd").iterdir())


def load_full_hd_frames(data_directory: Path, *, raw: bool = False) -> list[pb.Frame]:
    """Returns the public 1080p frames as JPEG messages, or with `raw` as I420."""
    return load_frames(data_directory / "full-hd", raw=raw)


def load_clip_frames(data_directory: Path) -> list[pb.Frame]:
    """Returns the public clip's consecutive frames, enlarged to 1080p screens, as JPEGs."""
    with (data_directory / "video/polyp-clip.mp4").open("rb") as file:
        views = (source.get_frame().rgb for source in open_recording(file).sources)
        return [pb.Frame(encoded=encode_jpeg(_render_full_hd_screen(view))) for view in views]


def _render_full_hd_screen(view: Array) -> Array:
    return np.pad(cv2.resize(view, (1350, 1080)), ((0, 0), (570, 0), (0, 0)))


def load_resized_images(data_directory: Path, size_wh: tuple[int, int]) -> list[Array]:
    """Returns IMAGE_COUNT of the public frames as RGB arrays of `size_wh`."""
    return [
        cv2.resize(decode_image(path.read_bytes(), full_size=True).rgb, size_wh)
        for path in list_full_hd_paths(data_directory)[:IMAGE_COUNT]
    ]


def render_many_polyps() -> Array:
    """Returns a 1080p frame of 20 tiled polyps. The tile seams add a few false positives."""
    view = render_synthetic_view(blood=False)
    tile = cv2.getRectSubPix(view, (240, 240), np.multiply(POLYP_XY, len(view)).tolist())
    tiled = np.pad(tile, ((0, 3 * 240), (0, 4 * 240), (0, 0)), "symmetric")
    return _render_full_hd_screen(tiled)


def encode_dicom(rgb: Array) -> bytes:
    """Returns `rgb` as an uncompressed DICOM file."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = uid.VLEndoscopicImageStorage, "ES"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "2.25.1", "2.25.2"
    dataset.set_pixel_data(rgb, "RGB", 8)
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def build_frames_by_format(rgb: Array) -> dict[str, pb.Frame]:
    """Returns `rgb` as a frame message in each benchmarked format."""
    return {
        "JPEG": pb.Frame(encoded=encode_jpeg(rgb)),
        "PNG": pb.Frame(encoded=cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()),
        "DICOM": pb.Frame(encoded=encode_dicom(rgb)),
        "raw I420": build_raw_frame(rgb, pb.PIXEL_FORMAT_I420),
        "raw YUY2": build_raw_frame(rgb, pb.PIXEL_FORMAT_YUY2),
        "raw BGRA": build_raw_frame(rgb, pb.PIXEL_FORMAT_BGRA),
    }


def write_video(path: Path, images: list[Array], frame_count: int) -> Path:
    """Writes an H.264 video that pans over each of `images` in turn."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "superfast"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for index in range(frame_count):
            rgb = np.roll(images[index * len(images) // frame_count], index, axis=0)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path
