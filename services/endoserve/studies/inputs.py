"""The files and frames of a batch, and the inputs that could not be analyzed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from endoserve.frames.source import FrameSource

if TYPE_CHECKING:
    from endoserve.frames.decoders.dicom_header import DicomHeader


@dataclass(frozen=True)
class InputFile:
    """A file to analyze."""

    index: int  # in `InputSet.files`
    name: str  # for display: the path as the user gave it
    path: str
    study_name: str  # a directory, a file, or a DICOM Study Instance UID
    is_recording: bool = False  # it has several frames, or an unknown number
    dicom_header: DicomHeader | None = None
    unreadable_cause: str = ""  # set if discovery found that it cannot be read


@dataclass(kw_only=True)
class InputFrame(FrameSource):
    """A frame of an input file."""

    input_file: InputFile
    index: int | None = None  # within a file of several frames
    frame_count: int | None = None  # of the recording, if its header gives one
    is_still: bool = False  # an image of its own, not a frame of a video


@dataclass(frozen=True)
class InputFailure:
    """A file, track, time span, frame or directory that was not analyzed, and the cause."""

    name: str
    cause: str
    input_file: InputFile | None = None
    duration_ms: float | None = None  # of the omitted content, if it is known
    is_gap: bool = False  # the content lies between frames that were analyzed


def format_cause(error: Exception) -> str:
    """Returns the error's message, without the errno and path that an OSError adds."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
