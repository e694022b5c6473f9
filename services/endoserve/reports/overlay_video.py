"""Writes a recording's overlays as an H.264 video with the original timestamps."""

from contextlib import AbstractContextManager, ExitStack
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.reports.overlay import draw_overlay
from endoserve.streams.result import FrameResult
from endoserve.studies.inputs import InputFrame

_TIME_BASE = Fraction(1, 1000)
_COLORSPACE_BT601 = 6  # in ITU-T H.273; the matrix that OpenCV converts with


class OverlayVideoWriter(ExitStack):
    """Encodes overlays one by one. The first frame enters `output_file`, which yields a path."""

    def __init__(
        self, output_file: AbstractContextManager[Path], comment: str, *, show_screen: bool
    ) -> None:
        super().__init__()
        self._output_file = output_file
        self._comment = comment
        self._show_screen = show_screen
        self._stream: av.VideoStream | None = None
        self._size_wh = 0, 0
        self._last_time_ms = -1

    def write_frame(self, result: FrameResult[InputFrame]) -> None:
        """Appends the overlay of `result`. A frame that cannot be decoded is black."""
        try:
            rgb = result.source.get_full_size_rgb()
        except BadInputError:
            if not self._stream:
                return
            rgb = np.zeros((*self._size_wh[::-1], 3), np.uint8)
        stream = self._stream or self._open_stream(rgb)
        rgb = draw_overlay(rgb, result.findings, show_screen=self._show_screen)
        if rgb.shape[1::-1] != self._size_wh:
            rgb = cv2.resize(rgb, self._size_wh)
        yuv: Array = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        video_frame = av.VideoFrame.from_numpy_buffer(yuv, "yuv420p")
        self._last_time_ms = max(self._last_time_ms + 1, round(result.findings.time_ms))
        video_frame.pts, video_frame.time_base = self._last_time_ms, _TIME_BASE
        self._container.mux(stream.encode(video_frame))

    def _open_stream(self, rgb: Array) -> av.VideoStream:
        temporary_path = self.enter_context(self._output_file)
        self._container = self.enter_context(av.open(f"file:{temporary_path}", "w"))
        self._container.metadata["comment"] = self._comment
        stream = self._container.add_stream("libx264", options={"preset": "ultrafast", "crf": "23"})
        assert isinstance(stream, av.VideoStream)
        height, width = (size + size % 2 for size in rgb.shape[:2])  # H.264 needs even dimensions
        self._size_wh = width, height
        stream.codec_context.width, stream.codec_context.height = self._size_wh
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        stream.codec_context.colorspace = _COLORSPACE_BT601
        self.callback(lambda: self._container.mux(stream.encode(None)))
        self._stream = stream
        return stream
