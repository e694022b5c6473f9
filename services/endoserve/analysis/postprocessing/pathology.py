"""Builds the Pathology message from an adenoma probability."""

from endoserve.models.card import ModelCard
from endoserve.v1 import findings_pb2 as pb


def build_pathology(card: ModelCard, adenoma_probability: float, *, trusted: bool) -> pb.Pathology:
    """Labels a polyp by the card's thresholds.

    Unless `trusted`, the label is `UNCERTAIN`, because a wrong label can leave a polyp unresected.
    For the same reason, `NON_ADENOMA` requires a card that shows its negative predictive value.
    """
    label = pb.PATHOLOGY_LABEL_UNCERTAIN
    if (
        trusted
        and card.supports_non_adenoma
        and adenoma_probability < card.get_threshold("non_adenoma")
    ):
        label = pb.PATHOLOGY_LABEL_NON_ADENOMA
    elif trusted and adenoma_probability > card.get_threshold("adenoma"):
        label = pb.PATHOLOGY_LABEL_ADENOMA
    return pb.Pathology(label=label, adenoma_probability=adenoma_probability)
