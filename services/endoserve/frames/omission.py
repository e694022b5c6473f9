"""Content of a recording that its decoder could not deliver."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from endoserve.errors import BadInputError


class OmissionKind(Enum):
    """Why content is missing from a recording's frames."""

    EXTRA_TRACK = auto()  # another video track in the same file
    GAP = auto()  # a hole in the timeline or in the data
    EARLY_END = auto()  # truncation, or video that ends before its container


@dataclass(frozen=True)
class Omission:
    """Content that was not delivered. Times are on the recording's clock, and None if unknown."""

    kind: OmissionKind
    message: str
    start_ms: float | None = None
    duration_ms: float | None = None


class IncompleteRecordingError(BadInputError):
    """Raised after a recording's last readable frame if any of its content was omitted."""

    def __init__(self, omissions: Iterable[Omission]) -> None:
        self.omissions = tuple(omissions)
        super().__init__("; ".join(omission.message for omission in self.omissions))
