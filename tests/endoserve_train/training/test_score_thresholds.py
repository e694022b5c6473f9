import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

from endoserve_train.training.score_thresholds import DetectionScores


@pytest.mark.parametrize(
    ("clean_scores", "max_flagged", "expected"),
    [([0, 0, 0.305, 0.605], 0.25, 0.31), ([0, 0], 0, 0.1), ([1.0], 0, 1), ([], 0.1, 1)],
)
def test_lowest_threshold_stays_within_the_flagged_fraction(clean_scores, max_flagged, expected):
    scores = DetectionScores(clean_frames=clean_scores)
    assert scores.choose_lowest_threshold(0.1, max_flagged).value == expected
