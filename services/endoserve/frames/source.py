"""Lazily decoded frames, and sequences of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.frame import Frame

MAX_FRAME_COUNT = 1_000_000  # over four hours at 60 frames per second


class FrameDecoder(Protocol):
    """Decodes one frame, at the working size unless `full_size` is set."""

    def __call__(self, full_size: bool = False) -> Frame: ...


@dataclass
class FrameSource:
    """A frame that is decoded on first use, so that a dropped frame costs nothing."""

    decoder: FrameDecoder
    time_ms: float | None = None
    id: str = ""
    _frame: Frame | None = field(default=None, init=False, repr=False)

    @staticmethod
    def from_frame(frame: Frame, time_ms: float | None = None, id: str = "") -> FrameSource:
        """Creates a source for a frame that is already decoded."""
        return FrameSource(lambda full_size=False: frame, time_ms, id)

    @staticmethod
    def from_error(message: str, time_ms: float | None = None, id: str = "") -> FrameSource:
        """Creates a source for an undecodable frame, which raises `BadInputError(message)`."""

        def raise_error(full_size: bool = False) -> Frame:
            raise BadInputError(message)

        return FrameSource(raise_error, time_ms, id)

    def get_frame(self) -> Frame:
        """Returns the frame at the working size, decoding it on the first call only."""
        if self._frame is None:
            self._frame = self.decoder()
        return self._frame

    def get_full_size_rgb(self) -> Array:
        """Returns the pixels at the source's size, for overlays. Callers must not modify them.

        The cached frame is reused unless it was reduced. Deriving the working image from this
        one instead would change its rounding, and findings would depend on the overlay option.
        """
        frame = self.get_frame()
        if frame.rgb.shape[:2] == (frame.height, frame.width):
            return frame.rgb
        return self.decoder(full_size=True).rgb


@dataclass(frozen=True)
class Recording:
    """The frames of a video, a DICOM file, or an image file with several images.

    If any content is omitted, `sources` raises IncompleteRecordingError after the last readable
    frame. `frame_count` is None if the file does not declare it. `is_continuous` is False if the
    frames are independent stills, such as the pages of a TIFF file.
    """

    sources: Iterator[FrameSource]
    frame_count: int | None
    is_continuous: bool = True


def validate_frame_count(frame_count: int) -> None:
    """Raises BadInputError if `frame_count` exceeds `MAX_FRAME_COUNT`."""
    if frame_count > MAX_FRAME_COUNT:
        raise BadInputError(
            f"a file may hold at most {MAX_FRAME_COUNT:,} frames; got {frame_count:,}"
        )
