"""What the pipeline may reuse between the frames of one stream."""

from collections.abc import Callable
from dataclasses import dataclass, field

from endoserve.analysis.layout_cache import LayoutCache
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb

type PolypPredicate = Callable[[pb.Polyp, Frame], bool]


@dataclass(frozen=True)
class StreamState:
    """Lets the pipeline skip work that a stream's earlier frames have done.

    Attributes:
        needs_pathology: Called on the event loop with each polyp and the view that holds it. A
            polyp for which it returns False is not classified, and has no `pathology`.
        layout_cache: The fields of view of a recent frame.
    """

    needs_pathology: PolypPredicate | None = None
    layout_cache: LayoutCache = field(default_factory=LayoutCache)
