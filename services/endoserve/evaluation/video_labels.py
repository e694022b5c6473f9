"""Reads a video's ground truth: a CSV file beside it, with a row for each box."""

from collections import defaultdict
from pathlib import Path
from typing import Self

from pydantic import BaseModel, NonNegativeInt, model_validator

from endoserve.datasets.columns import Coordinate
from endoserve.errors import BadInputError
from endoserve.serialization.tables import read_table
from endoserve.v1.findings_pb2 import Point


class LabeledBox(BaseModel):
    """One lesion's box in one frame, in pixels. The field names are CSV columns."""

    frame: NonNegativeInt  # the first frame is 0
    x_min: Coordinate
    y_min: Coordinate
    x_max: Coordinate
    y_max: Coordinate
    lesion: str = ""  # any name; required only if the video has several lesions

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.x_max <= self.x_min or self.y_max <= self.y_min:
            raise ValueError("x_max and y_max must be greater than x_min and y_min")
        return self

    def contains_point(self, point: Point) -> bool:
        """Returns whether `point` lies in the box."""
        return self.x_min <= point.x <= self.x_max and self.y_min <= point.y <= self.y_max


type VideoLabels = dict[int, list[LabeledBox]]  # by frame index


def find_label_file(video_path: Path) -> Path | None:
    """Returns the CSV file that has the video's name, or None if there is none."""
    paths = (video_path.with_suffix(suffix) for suffix in (".csv", ".CSV"))
    return next((path for path in paths if path.exists()), None)


def read_video_labels(path: Path) -> VideoLabels:
    """Reads a label file. Raises BadInputError, with the line, if a row is invalid."""
    required_columns = [name for name in LabeledBox.model_fields if name != "lesion"]
    rows = read_table(path, required_columns).parse_rows(LabeledBox)
    has_names = any(box.lesion for _, box in rows)
    labels: VideoLabels = defaultdict(list)
    for source, box in rows:
        if has_names and not box.lesion:
            raise BadInputError(f"{source}: lesion is empty, but other rows name theirs")
        if any(other.lesion == box.lesion for other in labels[box.frame]):
            raise BadInputError(
                f"{source}: frame {box.frame} has two boxes for one lesion; give each lesion its "
                "own name in the column lesion"
            )
        labels[box.frame].append(box)
    return dict(labels)
