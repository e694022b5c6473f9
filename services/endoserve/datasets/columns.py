"""The columns of the two kinds of CSV manifest. The field names are the column names."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, model_validator

from endoserve.models.modality import Modality
from endoserve.serialization.cells import normalize_keyword, normalize_millimeters

Split = Literal["train", "val", "test"]
Label = Literal["none", "polyp", "neoplastic", "non_neoplastic", "both", "bleeding"]
Presence = Literal["none", "present", "unknown"]

SPLITS: tuple[Split, ...] = get_args(Split)
BOX_COLUMNS = "x_min", "y_min", "x_max", "y_max"
COLUMN_ALIASES = {
    **{f"{name}_{suffix}": name for name in ("image", "mask") for suffix in ("path", "file")},
    **{name.replace("_", ""): name for name in BOX_COLUMNS},
}
_SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_PRESENCE_SYNONYMS = {
    **dict.fromkeys(["0", "no", "false", "absent"], "none"),
    **dict.fromkeys(["1", "yes", "true"], "present"),
}


def normalize_split(text: str) -> str:
    """Convert a split's name to its standard form: 'Validation' becomes 'val'."""
    keyword = normalize_keyword(text)
    return _SPLIT_SYNONYMS.get(keyword, keyword)


def _normalize_presence(text: str) -> str:
    keyword = text.lower()  # normalize_keyword would convert -1 to 1
    return _PRESENCE_SYNONYMS.get(keyword, keyword)


_Keyword = BeforeValidator(normalize_keyword)
_SizeMm = Annotated[
    FiniteFloat, BeforeValidator(lambda size: normalize_millimeters(str(size))), Field(ge=0)
]
Coordinate = Annotated[FiniteFloat, BeforeValidator(lambda text: text.replace(",", "."))]
PortablePath = Annotated[Path, BeforeValidator(lambda path: str(path).replace("\\", "/"))]


class CommonColumns(BaseModel):
    """The columns that every manifest has."""

    set: str = "all"
    image: PortablePath
    modality: Annotated[Modality, _Keyword] = "colonoscopy"
    group: str = ""
    split: Annotated[Split, BeforeValidator(normalize_split)]
    light_source: Annotated[str, _Keyword] = ""
    size_mm: _SizeMm | None = None


class FindingColumns(CommonColumns):
    """A row with a `label`, and with a mask, a box in pixels, or neither."""

    label: Annotated[Label, _Keyword]
    mask: PortablePath | None = None
    x_min: Coordinate | None = None
    y_min: Coordinate | None = None
    x_max: Coordinate | None = None
    y_max: Coordinate | None = None

    @property
    def box_xyxy(self) -> tuple[float, ...]:
        """The box, or an empty tuple."""
        return tuple(value for name in BOX_COLUMNS if (value := getattr(self, name)) is not None)

    @model_validator(mode="after")
    def _validate_box(self) -> Self:
        if len(self.box_xyxy) not in (0, len(BOX_COLUMNS)):
            raise ValueError(f"a box needs all of {', '.join(BOX_COLUMNS)}")
        if self.box_xyxy and not self.mask and self.label in ("none", "both"):
            raise ValueError(f"a box's label must name one finding; got {self.label!r}")
        return self


class WholeFrameColumns(CommonColumns):
    """A row that says what a frame shows, but not where. An empty cell means unknown."""

    polyp: Annotated[Presence, BeforeValidator(_normalize_presence)] = "unknown"
    blood: Annotated[Presence, BeforeValidator(_normalize_presence)] = "unknown"
    outside_body: bool | None = None
    upper_gi: bool | None = None
    obscured: bool | None = None
    cecum: bool | None = None
    instrument: bool | None = None
