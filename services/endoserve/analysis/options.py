"""Per-request options, and their conversion from and to the request messages."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Protocol, Self

from endoserve.errors import BadInputError
from endoserve.models.card import POLYP_ROLES, Role
from endoserve.models.modality import Modality
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_pb2

MODALITY_TO_PROTO: dict[Modality, frame_pb2.Modality.ValueType] = {
    "colonoscopy": frame_pb2.MODALITY_COLONOSCOPY,
    "capsule": frame_pb2.MODALITY_CAPSULE,
}
PROTO_TO_MODALITY = {value: modality for modality, value in MODALITY_TO_PROTO.items()}
_ROLES_BY_ANALYSIS: dict[api.Analysis.ValueType, set[Role]] = {
    api.ANALYSIS_POLYPS: {*POLYP_ROLES},
    api.ANALYSIS_PATHOLOGY: {*POLYP_ROLES, "pathology"},
    api.ANALYSIS_BLEEDING: {"bleeding"},
}


class OptionsMessage(Protocol):
    """Declares the fields that unary and streaming requests share."""

    modality: frame_pb2.Modality.ValueType
    include_masks: bool
    allow_partial: bool
    include_heat_maps: bool

    @property
    def analyses(self) -> Iterable[api.Analysis.ValueType]: ...


@dataclass(frozen=True)
class AnalysisOptions:
    """Selects the analyses to run on a frame. An empty `analyses` selects all of them."""

    modality: Modality = "colonoscopy"
    analyses: tuple[api.Analysis.ValueType, ...] = ()
    include_masks: bool = False
    allow_partial: bool = False
    include_heat_maps: bool = False

    @classmethod
    def from_message(cls, message: OptionsMessage) -> Self:
        """Reads the options of a request. Raises BadInputError for an unknown enum value."""
        modality = PROTO_TO_MODALITY.get(message.modality or frame_pb2.MODALITY_COLONOSCOPY)
        if modality is None:
            raise BadInputError(
                f"unknown modality {message.modality}; expected one of "
                + ", ".join(frame_pb2.Modality.keys())
            )
        if unknown := set(message.analyses) - set(_ROLES_BY_ANALYSIS):
            raise BadInputError(
                f"unspecified or unknown analysis {min(unknown)}; expected one of "
                + ", ".join(map(api.Analysis.Name, _ROLES_BY_ANALYSIS))
            )
        return cls(
            modality=modality,
            analyses=tuple(message.analyses),
            include_masks=message.include_masks,
            allow_partial=message.allow_partial,
            include_heat_maps=message.include_heat_maps,
        )

    @property
    def roles(self) -> set[Role]:
        """The roles that the selected analyses require. Every analysis requires the scene."""
        analyses = self.analyses or _ROLES_BY_ANALYSIS
        return {"scene", *(role for analysis in analyses for role in _ROLES_BY_ANALYSIS[analysis])}

    def to_request_fields(self) -> dict[str, Any]:
        """Returns the options as keyword arguments for a unary or streaming request message."""
        return asdict(self) | {"modality": MODALITY_TO_PROTO[self.modality]}


@dataclass(frozen=True)
class StreamOptions:
    """Configures a stream. A `live` stream drops frames instead of queueing them."""

    live: bool = False
    first_track_id: int = 1
    source_id: str = ""
    procedure_id: str = ""

    @classmethod
    def from_message(cls, message: api.AnalyzeStreamRequest) -> Self:
        """Reads the options of a stream's first request. Raises BadInputError if one is invalid."""
        if message.mode not in api.StreamMode.values():
            raise BadInputError(
                f"unknown stream mode {message.mode}; expected one of "
                + ", ".join(api.StreamMode.keys())
            )
        if message.first_track_id >= 2**31:
            raise BadInputError(
                f"first_track_id must be less than 2^31; got {message.first_track_id}"
            )
        return cls(
            live=message.mode == api.STREAM_MODE_LIVE,
            first_track_id=message.first_track_id or 1,
            source_id=message.source_id,
            procedure_id=message.procedure_id,
        )
