"""Decodes the API's `Frame` message."""

from endoserve.errors import BadInputError
from endoserve.frames.decoders.raw import decode_raw
from endoserve.frames.frame import Frame
from endoserve.frames.media import decode_still
from endoserve.v1 import frame_pb2
from endoserve.v1.findings_pb2 import Findings


def decode_frame(message: frame_pb2.Frame, full_size: bool = False) -> Frame:
    """Decodes the message's `encoded` or `raw` field, whichever is set."""
    match message.WhichOneof("picture"):
        case "raw":
            return decode_raw(message.raw)
        case "encoded":
            return decode_still(message.encoded, full_size)
    raise BadInputError("the frame is empty: either `encoded` or `raw` must be set")


def copy_frame_metadata(findings: Findings, message: frame_pb2.Frame) -> Findings:
    """Copies the message's `id` and `time_ms` into `findings`, and returns `findings`."""
    findings.frame_id = message.id
    if message.HasField("time_ms"):
        findings.time_ms = message.time_ms
    return findings
