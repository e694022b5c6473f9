"""Groups a study's sightings into lesions, by a clinician's decisions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from endoserve.errors import BadInputError
from endoserve.streams.presence import FindingKind
from endoserve.v1 import review_pb2, summary_pb2, surveillance_pb2
from endoserve.v1.review_pb2 import LesionReview, MissedPolyp
from endoserve.v1.summary_pb2 import Sighting
from endoserve.v1.surveillance_pb2 import RemovedPolyp

_NOUNS: dict[FindingKind, str] = {"polyp": "polyp", "bleeding": "bleeding episode"}


@dataclass(frozen=True)
class Lesion:
    """A polyp or a bleeding episode: what the models saw of it, and what the clinician decided."""

    kind: FindingKind
    number: int
    sightings: tuple[Sighting, ...]  # its own, then those merged into it; none if it was missed
    decision: review_pb2.Decision.ValueType
    details: RemovedPolyp = field(default_factory=RemovedPolyp)
    note: str = ""
    time_ms: float | None = None  # of a missed polyp

    @property
    def label(self) -> str:
        """The lesion's name in a report, such as "Polyp 3"."""
        return f"{_NOUNS[self.kind].capitalize()} {self.number}"

    @property
    def is_missed(self) -> bool:
        """Whether the clinician added the lesion."""
        return not self.sightings

    @property
    def is_rejected(self) -> bool:
        """Whether the clinician decided that this is no lesion."""
        return self.decision == review_pb2.DECISION_REJECTED

    @property
    def presence(self) -> summary_pb2.Presence.ValueType:
        """Present, possible, or absent if it was rejected."""
        if self.is_rejected:
            return summary_pb2.PRESENCE_ABSENT
        if self.decision == review_pb2.DECISION_CONFIRMED or any(
            sighting.presence == summary_pb2.PRESENCE_PRESENT for sighting in self.sightings
        ):
            return summary_pb2.PRESENCE_PRESENT
        return summary_pb2.PRESENCE_POSSIBLE

    @property
    def needs_decision(self) -> bool:
        """Whether the lesion is undecided, although it is present or the clinician described it."""
        is_present = self.presence == summary_pb2.PRESENCE_PRESENT
        return not self.decision and (is_present or self.details != RemovedPolyp())


def build_lesions(
    kind: FindingKind, sightings: Sequence[Sighting], entries: Sequence[LesionReview]
) -> list[Lesion]:
    """Returns a lesion for each sighting that is not merged into another.

    Raises BadInputError if `entries` contradict `sightings` or each other.
    """
    entries_by_id = {sighting.id: LesionReview(id=sighting.id) for sighting in sightings}
    reviewed_ids = set()
    for entry in entries:
        _validate_entry(_NOUNS[kind], entry, entries_by_id)
        if entry.id in reviewed_ids:
            raise BadInputError(f"{_NOUNS[kind]} {entry.id} is reviewed twice")
        reviewed_ids.add(entry.id)
        entries_by_id[entry.id] = entry

    groups: dict[int, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        target = _find_merge_target(_NOUNS[kind], entries_by_id[sighting.id], entries_by_id)
        group = groups[target.id]
        group.insert(0 if sighting.id == target.id else len(group), sighting)
    lesions = []
    for number, group in sorted(groups.items()):
        entry = entries_by_id[number]
        note = "; ".join(filter(None, (entries_by_id[item.id].note.strip() for item in group)))
        lesions.append(Lesion(kind, number, tuple(group), entry.decision, entry.details, note))
    return lesions


def build_missed_lesions(
    sightings: Sequence[Sighting], missed_polyps: Sequence[MissedPolyp]
) -> list[Lesion]:
    """Returns the clinician's own polyps, numbered after the highest id of `sightings`.

    A merged id is not reused: the monitor and the overlay video have shown it on another polyp.
    """
    used_ids = (id for sighting in sightings for id in (sighting.id, *sighting.merged_ids))
    first_number = max(used_ids, default=0) + 1
    return [
        Lesion(
            "polyp",
            number,
            (),
            review_pb2.DECISION_CONFIRMED,
            polyp.details,
            polyp.note.strip(),
            polyp.time_ms if polyp.HasField("time_ms") else None,
        )
        for number, polyp in enumerate(missed_polyps, first_number)
    ]


def _validate_entry(noun: str, entry: LesionReview, entries_by_id: dict[int, LesionReview]) -> None:
    label = f"{noun} {entry.id}"
    if entry.id not in entries_by_id:
        raise BadInputError(f"the review names {label}, which this analysis does not have")
    is_merged = entry.decision == review_pb2.DECISION_MERGED
    if is_merged and entry.merged_into not in entries_by_id:
        raise BadInputError(f"{label} must be merged into another {noun} of this analysis")
    if entry.merged_into and not is_merged:
        raise BadInputError(f"{label} names a {noun} to merge into, but its decision is not merged")


def _find_merge_target(
    noun: str, entry: LesionReview, entries_by_id: dict[int, LesionReview]
) -> LesionReview:
    """Follows the merges from `entry` to its lesion's entry, and checks that they agree."""
    target, visited_ids = entry, {entry.id}
    while target.decision == review_pb2.DECISION_MERGED:
        target = entries_by_id[target.merged_into]
        if target.id in visited_ids:
            raise BadInputError(f"{noun} {target.id} is merged into itself")
        visited_ids.add(target.id)
    # A histology that no lesion carries would be left out of the surveillance interval.
    histology = entry.details.histology
    if histology not in (surveillance_pb2.HISTOLOGY_UNSPECIFIED, surveillance_pb2.HISTOLOGY_NORMAL):
        if target.decision == review_pb2.DECISION_REJECTED:
            raise BadInputError(f"{noun} {entry.id} is rejected, but has a histology")
        if histology != target.details.histology:
            raise BadInputError(
                f"{noun} {entry.id} is merged into {noun} {target.id}, but has another histology"
            )
    return target
