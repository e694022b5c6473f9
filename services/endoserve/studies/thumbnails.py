"""Thumbnails of sightings: the field of view alone, without the screen's patient panel."""

import copy
import os
import tempfile
import weakref
from typing import Any, Self

import numpy as np

from endoserve.analysis.geometry import box_to_xyxy, get_view_xyxy
from endoserve.frames.frame import Frame
from endoserve.streams.summary import Detection, SightingKey
from endoserve.studies.drawing import (
    BLEEDING_RGB,
    POLYP_RGB,
    draw_outlines,
    encode_jpeg,
    get_outline_xy,
)
from endoserve.v1 import findings_pb2 as pb

MAX_SIZE_WH = 480, 360
JPEG_QUALITY = 82
MAX_PENDING_THUMBNAILS = 6  # an ongoing sighting's best frame changes often, so rendering is lazy


class ThumbnailStore:
    """Keeps rendered thumbnails in an unnamed temporary file, so memory use stays constant."""

    def __init__(self) -> None:
        self._pending: dict[SightingKey, tuple[Frame, Detection]] = {}
        self._byte_ranges: dict[SightingKey, tuple[int, int]] = {}  # offset and length
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file_owner: ThumbnailStore | None = None  # keeps a snapshot's file open

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Returns a read-only snapshot for another thread. It shares the append-only file."""
        for key in list(self._pending):
            self._flush_thumbnail(key)
        snapshot = copy.copy(self)
        snapshot._pending, snapshot._byte_ranges = {}, self._byte_ranges.copy()
        snapshot._file_owner = self
        return snapshot

    def set_detection(self, key: SightingKey, frame: Frame, detection: Detection) -> None:
        """Makes `detection` in `frame` the thumbnail of the sighting `key`."""
        self._pending.pop(key, None)  # moves it to the end of the insertion order
        self._pending[key] = frame, detection
        if len(self._pending) > MAX_PENDING_THUMBNAILS:
            self._flush_thumbnail(next(iter(self._pending)))

    def get_jpeg(self, key: SightingKey) -> bytes:
        """Returns a sighting's thumbnail, or b"" if its frame has no detectable field of view."""
        if key in self._pending:
            self._flush_thumbnail(key)
        offset, length = self._byte_ranges[key]
        return os.pread(self._file.fileno(), length, offset)

    def _flush_thumbnail(self, key: SightingKey) -> None:
        jpeg = _render_thumbnail(*self._pending.pop(key))
        self._byte_ranges[key] = self._file.seek(0, os.SEEK_END), self._file.write(jpeg)
        self._file.flush()


def _render_thumbnail(frame: Frame, detection: Detection) -> bytes:
    regions = [detection] if isinstance(detection, pb.Polyp) else detection.regions
    if regions:
        frame = frame.select_view(box_to_xyxy(regions[0].box))
    if not frame.field_of_view.found:
        return b""
    start_xy, end_xy = get_view_xyxy(frame).reshape(2, 2)
    scale = min(MAX_SIZE_WH / (end_xy - start_xy))
    width, height = np.maximum(np.rint((end_xy - start_xy) * scale), 1).astype(int).tolist()
    rgb = frame.crop_region(frame.field_of_view.xyxy, (width, height))
    outlines_xy = [(get_outline_xy(region.outline) - start_xy) * scale for region in regions]
    draw_outlines(rgb, outlines_xy, POLYP_RGB if isinstance(detection, pb.Polyp) else BLEEDING_RGB)
    return encode_jpeg(rgb, JPEG_QUALITY)
