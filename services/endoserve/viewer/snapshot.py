"""A finished study as JSON. The client holds it and sends it back with each review.

The server therefore stores nothing, and any replica can apply a review or render its report.
"""

import base64
from array import array
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

from google.protobuf.message import DecodeError
from pydantic import Base64Bytes, BaseModel, Field, ValidationError, model_validator

from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import BadInputError
from endoserve.reports.study_header import find_procedure_date
from endoserve.streams.presence import FindingKind, get_sightings
from endoserve.studies.inputs import InputFile
from endoserve.studies.review import FINDING_KINDS, ReviewedStudy
from endoserve.studies.study import BestFrame, Study
from endoserve.v1.summary_pb2 import Summary

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_TIME_MS = 1e15


class _BestFrameSnapshot(BaseModel):
    kind: FindingKind
    id: int
    file_name: str
    frame_index: int | None
    has_timestamp: bool
    image: Base64Bytes = b""  # only a report needs it


class _StudySnapshot(BaseModel):
    name: str
    file_names: list[str]
    content_digest: str
    dicom_headers: list[dict[str, str | None]]
    summary: Base64Bytes
    has_timestamps: bool
    has_assumed_timestamps: bool
    best_frames: list[_BestFrameSnapshot]
    times_ms: list[Annotated[float, Field(ge=0, le=MAX_TIME_MS)]]
    statuses: dict[FindingKind, Base64Bytes]
    detections: dict[FindingKind, Base64Bytes]
    is_outside_body: Base64Bytes
    is_cecum: Base64Bytes

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        columns = [self.is_outside_body, self.is_cecum]
        for kind in FINDING_KINDS:
            columns += self.statuses.get(kind, b""), self.detections.get(kind, b"")
        if any(len(column) != len(self.times_ms) for column in columns):
            raise ValueError("the timeline's columns differ in length")
        if self.has_timestamps and not self.times_ms:
            raise ValueError("the recording has no frames")
        summary = Summary.FromString(self.summary)
        keys = {(kind, item.id) for kind in FINDING_KINDS for item in get_sightings(summary, kind)}
        if keys - {(best.kind, best.id) for best in self.best_frames}:
            raise ValueError("a sighting has no best frame")
        return self


class _RestoredStudy(Study):
    """A study with what a review and the HTML report read. It accepts no further frames."""

    def __init__(self, snapshot: _StudySnapshot) -> None:
        super().__init__(snapshot.name, AnalysisOptions(), include_thumbnails=False)
        self._serialized_summary = snapshot.summary
        self._content_digest = snapshot.content_digest
        self._images = {(best.kind, best.id): best.image for best in snapshot.best_frames}
        self.has_timestamps = snapshot.has_timestamps
        self.has_assumed_timestamps = snapshot.has_assumed_timestamps
        self.input_files = [InputFile(0, name, "", self.name) for name in snapshot.file_names]
        for index, header in enumerate(snapshot.dicom_headers):
            # Its readers call only `get`.
            self.dicom_datasets[InputFile(index, "", "", self.name)] = cast("Dataset", header)
        for best in snapshot.best_frames:
            input_file = InputFile(0, best.file_name, "", self.name)
            self.best_frames[best.kind, best.id] = BestFrame(
                input_file, best.frame_index, best.has_timestamp, b""
            )
        self.timeline.times_ms = array("f", snapshot.times_ms)
        self.timeline.is_outside_body += snapshot.is_outside_body
        self.timeline.is_cecum += snapshot.is_cecum
        for kind in FINDING_KINDS:
            self.timeline.statuses[kind] += snapshot.statuses.get(kind, b"")
            self.timeline.detections[kind] += snapshot.detections.get(kind, b"")

    def build_summary(self) -> Summary:
        return Summary.FromString(self._serialized_summary)

    def compute_content_digest(self) -> str:
        return self._content_digest

    def get_thumbnail(self, kind: FindingKind, sighting_id: int) -> bytes:
        return self._images[kind, sighting_id]


def build_snapshot(reviewed: ReviewedStudy) -> dict[str, Any]:
    """Return the study as JSON values. Of its DICOM headers, only the UID and date are kept."""
    study, timeline = reviewed.study, reviewed.study.timeline
    date = find_procedure_date(reviewed)
    study_uids = {dataset.get("StudyInstanceUID") for dataset in study.dicom_datasets.values()}
    return {
        "name": study.name,
        "file_names": [input_file.name for input_file in study.input_files],
        "content_digest": study.compute_content_digest(),
        "dicom_headers": [
            {"StudyInstanceUID": study_uid, "StudyDate": date and date.isoformat()}
            for study_uid in study_uids
        ],
        "summary": encode_base64(reviewed.summary.SerializeToString()),
        "has_timestamps": study.has_timestamps,
        "has_assumed_timestamps": study.has_assumed_timestamps,
        "best_frames": [
            {
                "kind": kind,
                "id": sighting_id,
                "file_name": best.input_file.name,
                "frame_index": best.frame_index,
                "has_timestamp": best.has_timestamp,
                "image": encode_base64(study.get_thumbnail(kind, sighting_id)),
            }
            for (kind, sighting_id), best in study.best_frames.items()
        ],
        "times_ms": timeline.times_ms.tolist(),
        "statuses": {kind: encode_base64(timeline.statuses[kind]) for kind in FINDING_KINDS},
        "detections": {kind: encode_base64(timeline.detections[kind]) for kind in FINDING_KINDS},
        "is_outside_body": encode_base64(timeline.is_outside_body),
        "is_cecum": encode_base64(timeline.is_cecum),
    }


def restore_study(content: bytes) -> Study:
    """Parse the JSON of a `build_snapshot` result. Raises BadInputError for any other content."""
    try:
        return _RestoredStudy(_StudySnapshot.model_validate_json(content))
    except ValidationError, DecodeError:
        raise BadInputError("`snapshot` must be the unchanged snapshot of a study event") from None


def encode_base64(content: bytes | bytearray) -> str:
    """Return `content` in standard base64."""
    return base64.b64encode(content).decode()
