import cv2
import numpy as np
import pytest

from endoserve.evaluation.metrics import compute_set_metrics
from endoserve.evaluation.scoring import score_polyps, score_reaction_time
from endoserve.v1 import findings_pb2 as pb
from tests.support.scores import build_score


def encode_png(mask):
    return cv2.imencode(".png", mask)[1].tobytes()


def test_markers_are_counted_by_localizer_paper_rule(tmp_path):
    mask = np.zeros((100, 100), np.uint8)
    mask[10:30, 10:30] = mask[60:90, 60:90] = 255
    square = {"x": 10, "y": 10, "png": encode_png(np.full((20, 20), 255, np.uint8))}
    polyps = [{"center": {"x": offset, "y": offset}, "mask": square} for offset in (15, 25, 45)]
    (tmp_path / "mask.png").write_bytes(encode_png(mask))
    score = build_score(mask=tmp_path / "mask.png")
    score_polyps(score, pb.Findings(width=100, height=100, polyps=polyps))
    assert [score.counts[name] for name in ("tp", "fp", "fn")] == [1, 1, 1]
    assert (score.counts["dice"], score.counts["iou"]) == pytest.approx((800 / 1700, 400 / 1300))


def test_mean_distance_is_between_box_centers(tmp_path):
    mask = np.zeros((100, 100), np.uint8)
    mask[10:30, 10:30] = 255
    box = {"x_min": 13, "y_min": 14, "x_max": 33, "y_max": 34}
    polyp = {"center": {"x": 25, "y": 25}, "box": box, "mask": {"png": encode_png(mask)}}
    (tmp_path / "mask.png").write_bytes(encode_png(mask))
    score = build_score(mask=tmp_path / "mask.png")
    score_polyps(score, pb.Findings(width=100, height=100, polyps=[polyp]))
    figures = compute_set_metrics([score]).figures
    assert (figures["mean_distance_px"].value, figures["recall_medium"].value) == (5, 1)


def test_reaction_time_starts_at_first_polyp_frame():
    scores = [build_score("a", clean=1)]
    scores += [build_score("a", polyp_frames=1, tp=index == 3) for index in range(5)]
    scores += [build_score("b", polyp_frames=1, tp=1)]
    score_reaction_time(scores)
    assert compute_set_metrics(scores).figures["reaction_frames"].value == 1.5
