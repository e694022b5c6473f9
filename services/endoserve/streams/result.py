"""The result of analyzing one frame, together with its input."""

from dataclasses import dataclass

from endoserve.frames.source import FrameSource
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.findings_pb2 import Findings


@dataclass(frozen=True)
class FrameResult[SourceT: FrameSource]:
    """A frame's findings and the source that they came from."""

    source: SourceT
    findings: Findings
    sequence: int = 0  # the frame's index in its stream
    outcome: api.FrameOutcome.ValueType = api.FRAME_OUTCOME_PROCESSED
    detail: str = ""  # the cause of FRAME_OUTCOME_BAD_FRAME
    latency_s: float = 0.0  # from the frame's arrival to this result
    follows_false_gap: bool = False  # the previous frame's jump in time was a wrong timestamp
