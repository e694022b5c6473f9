"""A compact record of what each frame of a study showed."""

from array import array
from collections import defaultdict

from endoserve.streams.account import STILL_DURATION_MS, is_outside_body
from endoserve.streams.presence import FindingKind
from endoserve.v1 import findings_pb2 as pb


class Timeline:
    """Stores a few bytes a frame. Recordings are concatenated, and stills are evenly spaced."""

    def __init__(self) -> None:
        self.times_ms = array("f")
        self.statuses: dict[FindingKind, bytearray] = defaultdict(bytearray)
        self.detections: dict[FindingKind, bytearray] = defaultdict(bytearray)  # 1 or 0
        self.is_outside_body = bytearray()  # 1 or 0
        self.is_cecum = bytearray()  # 1 or 0
        self._offset_ms = 0.0

    def add_findings(self, findings: pb.Findings, *, starts_recording: bool) -> None:
        """Appends one frame."""
        last_time_ms = self.times_ms[-1] if self.times_ms else 0
        if starts_recording:
            self._offset_ms = last_time_ms - findings.time_ms
        if findings.HasField("time_ms"):
            self.times_ms.append(self._offset_ms + findings.time_ms)
        else:
            self.times_ms.append(last_time_ms + STILL_DURATION_MS)
        self.is_outside_body.append(is_outside_body(findings))
        self.is_cecum.append(findings.scene.cecum.detected)
        self.statuses["polyp"].append(findings.polyp_status)
        self.detections["polyp"].append(bool(findings.polyps))
        self.statuses["bleeding"].append(findings.bleeding_status)
        self.detections["bleeding"].append(findings.bleeding.detected)
