"""Builds frame scores from counts, for the tests of evaluation/."""

from collections import defaultdict

from endoserve.datasets.manifest import ManifestRow
from endoserve.evaluation.scoring import FrameScore


def build_score(group="", image="x", mask="mask.png", **counts):
    """Return the score of a polyp frame, with the given counts."""
    row = ManifestRow(image=image, mask=mask, label="polyp", split="test", group=group)
    return FrameScore(row, defaultdict(float, counts))
