"""Fits the rule that merges a localizer's and a detector's findings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.progress import track
from sklearn.linear_model import LogisticRegression

from endoserve.analysis.postprocessing.polyps import extract_candidates
from endoserve.datasets.loading import read_datasets
from endoserve.errors import BadInputError
from endoserve.models.card import MergeRule
from endoserve.models.store import Model
from endoserve_train.data.selection import select_located_rows
from endoserve_train.export.cards import write_card
from endoserve_train.settings import DEFAULT_MAX_FLAGGED
from endoserve_train.training.predictor import Predictor
from endoserve_train.training.score_thresholds import (
    MIN_DETECTOR_SCORE,
    DetectionScores,
    match_regions,
)

MIN_MERGED_SCORE = 0.1


def add_merge_rule(
    label_paths: Sequence[Path],
    localizer: Model,
    detector: Model,
    max_flagged: float = DEFAULT_MAX_FLAGGED,
) -> MergeRule:
    """Fits a logistic regression on the val split, and adds it to the detector's card."""
    for model, role in ((localizer, "localizer"), (detector, "detector")):
        if model.card.role != role:
            raise BadInputError(f"{model.directory}: expected a {role}; got a {model.card.role}")
    val_rows = read_datasets(label_paths, splits=["val"], allow_missing_masks=True)
    rows = [row for row in select_located_rows(val_rows, "val") if not row.outside_body]
    predictors = Predictor(localizer), Predictor(detector)
    # Findings below each model's own threshold count too: two that agree can be a confident one.
    has_map = localizer.card.output.kind == "map"
    min_localizer_score = localizer.card.get_threshold("pixel") if has_map else None
    min_detector_score = min(MIN_DETECTOR_SCORE, detector.card.get_threshold("score"))
    frame_features, frame_matches, localizer_scores = [], [], DetectionScores()
    for row in track(rows, "Running both models"):
        frame = row.read_frame()
        outlines, boxes = (predictor.predict_frame(frame) for predictor in predictors)
        candidates = extract_candidates(
            outlines, boxes, frame, min_localizer_score, min_detector_score
        )
        frame_features.append(np.reshape([candidate.features for candidate in candidates], (-1, 4)))
        regions = [candidate.region for candidate in candidates]
        frame_matches.append(match_regions(regions, row, frame))
        localizer_scores.add_frame(
            np.array([candidate.localizer_score for candidate in candidates]), frame_matches[-1]
        )

    is_polyp = np.concatenate([matches.any(axis=1) for matches in frame_matches])
    if len(set(is_polyp)) < 2:
        raise BadInputError(
            "a merge rule needs both true and false findings on val; "
            f"got {is_polyp.sum()} true and {len(is_polyp) - is_polyp.sum()} false"
        )
    regression = LogisticRegression(alpha=1 / 3).fit(np.vstack(frame_features), is_polyp)
    scores = DetectionScores()
    for features, matches in zip(frame_features, frame_matches, strict=True):
        probabilities = regression.predict_proba(features)[:, 1] if len(features) else np.zeros(0)
        scores.add_frame(probabilities, matches)
    # F2 alone would trade the localizer's recall for fewer false alarms, and val cannot show that
    # loss if the localizer has seen its polyps.
    own_flagged = localizer_scores.compute_flagged_fraction(localizer.card.get_threshold("score"))
    thresholds = (
        scores.choose_threshold(MIN_MERGED_SCORE, max_flagged),
        scores.choose_lowest_threshold(MIN_MERGED_SCORE, min(own_flagged, max_flagged)),
    )
    rule = MergeRule(
        least_localizer_score=min_localizer_score,
        least_detector_score=min_detector_score,
        weights=tuple(regression.coef_[0].round(4)),
        bias=regression.intercept_[0].round(4),
        threshold=min(thresholds, key=lambda threshold: threshold.value),
    )
    merges = detector.card.merges | {localizer.card.served_name: rule}
    write_card(detector.directory, detector.card.model_copy(update={"merges": merges}))
    return rule
