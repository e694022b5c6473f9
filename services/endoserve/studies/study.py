"""Accumulates what the reports need to know about one examination."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from endoserve.analysis.options import MODALITY_TO_PROTO, AnalysisOptions
from endoserve.streams.presence import FindingKind
from endoserve.streams.result import FrameResult
from endoserve.streams.summary import SightingKey, Summarizer
from endoserve.studies.content_digest import compute_file_digest
from endoserve.studies.inputs import InputFailure, InputFile, InputFrame
from endoserve.studies.thumbnails import ThumbnailStore
from endoserve.studies.timeline import Timeline
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.summary_pb2 import Summary

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True)
class BestFrame:
    """The frame that shows a sighting best."""

    input_file: InputFile
    frame_index: int | None
    has_timestamp: bool
    # Serialized, since a parsed submessage would keep its whole frame's findings in memory.
    serialized_detection: bytes

    def parse_polyp(self) -> pb.Polyp:
        """Returns the detection of a polyp sighting."""
        return pb.Polyp.FromString(self.serialized_detection)

    def parse_bleeding(self) -> pb.Bleeding:
        """Returns the detection of a bleeding episode."""
        return pb.Bleeding.FromString(self.serialized_detection)


class Study:
    """One examination: its summary, timeline, and best frames."""

    def __init__(self, name: str, options: AnalysisOptions, include_thumbnails: bool) -> None:
        self.name = name
        self.input_files: list[InputFile] = []
        self.separate_inputs: list[str] = []  # files in its directory that are other studies
        self.dicom_datasets: dict[InputFile, Dataset] = {}  # shared headers: copy before changing
        self.best_frames: dict[SightingKey, BestFrame] = {}
        self.timeline = Timeline()
        self.has_timestamps = False
        self.has_assumed_timestamps = False
        self._file_digests: dict[InputFile, bytes] = {}
        self._modality = options.modality
        self._thumbnails = ThumbnailStore() if include_thumbnails else None
        self._summarizer = Summarizer()

    def add_failure(self, failure: InputFailure) -> None:
        """Records an input that was not analyzed, which makes the study incomplete."""
        self._summarizer.account.add_omission(
            failure.name, failure.cause, failure.duration_ms, is_gap=failure.is_gap
        )
        if failure.input_file and failure.input_file.study_name == self.name:
            self._record_dicom_header(failure.input_file)

    def add_result(self, result: FrameResult[InputFrame]) -> None:
        """Adds the next frame. One that failed makes the study incomplete."""
        findings, source = result.findings, result.source
        self._record_dicom_header(source.input_file)
        has_timestamp = findings.HasField("time_ms")
        self.has_timestamps |= has_timestamp
        self.has_assumed_timestamps |= has_timestamp and None in (source.index, source.time_ms)
        starts_recording = has_timestamp and result.sequence == 0
        if starts_recording:
            self._summarizer.start_recording()
        self.timeline.add_findings(findings, starts_recording=starts_recording)
        for best in self._summarizer.add_result(result, source.input_file.name):
            self.best_frames[best.key] = BestFrame(
                source.input_file, source.index, has_timestamp, best.detection.SerializeToString()
            )
            if self._thumbnails:
                self._thumbnails.set_detection(best.key, source.get_frame(), best.detection)

    def build_summary(self) -> Summary:
        """Returns the summary of the frames added so far."""
        summary = self._summarizer.build_summary()
        summary.modality = MODALITY_TO_PROTO[self._modality]
        return summary

    def compute_content_digest(self) -> str:
        """Returns a digest of the readable files' content, and of which file shows each sighting.

        The first call reads the files.
        """
        readable_files = [item for item in self.input_files if not item.unreadable_cause]
        digest = hashlib.sha256(b"".join(sorted(map(self._get_file_digest, readable_files))))
        for key in sorted(self.best_frames):
            digest.update(self._get_file_digest(self.best_frames[key].input_file))
        return digest.hexdigest()

    def get_thumbnail(self, kind: FindingKind, sighting_id: int) -> bytes:
        """Returns a JPEG of a sighting's best frame, or b"" if there is none."""
        return self._thumbnails.get_jpeg((kind, sighting_id)) if self._thumbnails else b""

    def _get_file_digest(self, input_file: InputFile) -> bytes:
        if input_file not in self._file_digests:
            self._file_digests[input_file] = compute_file_digest(input_file)
        return self._file_digests[input_file]

    def _record_dicom_header(self, input_file: InputFile) -> None:
        if input_file.dicom_header:
            self.dicom_datasets[input_file] = input_file.dicom_header.dataset
