"""Pools one polyp's pathology predictions into a label that settles."""

import math
from dataclasses import dataclass

from endoserve.analysis.postprocessing.pathology import build_pathology
from endoserve.models.card import ModelCard
from endoserve.v1 import findings_pb2 as pb

SETTLED_SAMPLE_COUNT = 8
SETTLED_SAMPLE_INTERVAL_MS = 250  # a closer view can still change a settled result
SAMPLE_DEVIATION = 0.25  # the assumed standard deviation of one frame's probability


@dataclass
class PathologyPool:
    """The mean adenoma probability of a track, and its label.

    A label is given once the mean passes the card's threshold by its standard error, and is
    withdrawn as soon as the mean fails that threshold. The hysteresis therefore never shows a
    label that the card does not support.
    """

    _probability_sum: float = 0
    _sample_count: int = 0
    _next_sample_ms: float = -math.inf
    _label: pb.PathologyLabel.ValueType = pb.PATHOLOGY_LABEL_UNCERTAIN

    def needs_sample(self, time_ms: float) -> bool:
        """Returns whether a prediction for the frame at `time_ms` would be used."""
        return time_ms >= self._next_sample_ms

    def add_sample(self, adenoma_probability: float, time_ms: float) -> None:
        """Adds a prediction, if one is needed at `time_ms`."""
        # Concurrent frames make surplus predictions, which must not influence the result.
        if not self.needs_sample(time_ms):
            return
        self._probability_sum += adenoma_probability
        self._sample_count += 1
        if self._sample_count >= SETTLED_SAMPLE_COUNT:
            self._next_sample_ms = time_ms + SETTLED_SAMPLE_INTERVAL_MS

    def update_pathology(self, card: ModelCard) -> pb.Pathology | None:
        """Updates the label, and returns it with the mean. Returns None without a sample."""
        if not self._sample_count:
            return None
        mean = self._probability_sum / self._sample_count
        error = SAMPLE_DEVIATION / math.sqrt(self._sample_count)
        low, label, high = (
            build_pathology(card, mean + offset, trusted=True).label
            for offset in (-error, 0, error)
        )
        if label != self._label:
            self._label = label if low == high else pb.PATHOLOGY_LABEL_UNCERTAIN
        return pb.Pathology(label=self._label, adenoma_probability=mean)
