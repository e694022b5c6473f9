"""Chooses a polyp score threshold from what each candidate finds, misses and flags on val."""

from dataclasses import dataclass, field

import numpy as np
from rich.progress import track

from endoserve.analysis.postprocessing.polyps import extract_polyp_regions
from endoserve.analysis.postprocessing.region import Region
from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.evaluation.matching import match_markers
from endoserve.evaluation.statistics import compute_f_score
from endoserve.frames.frame import Frame
from endoserve.models.card import Threshold
from endoserve_train.training.predictor import Predictor

MIN_DETECTOR_SCORE = 0.3  # the detector paper's threshold


def match_regions(regions: list[Region], row: ManifestRow, frame: Frame) -> Array:
    """Returns regions x true polyps: whether the region's marker is in the polyp."""
    polyp_masks = row.read_polyp_masks((frame.width, frame.height))
    return match_markers((region.compute_center() for region in regions), polyp_masks)


@dataclass
class DetectionScores:
    """The best score of each true polyp, each false positive's, and each clean frame's highest."""

    polyps: list[float] = field(default_factory=list)
    false_positives: list[float] = field(default_factory=list)
    clean_frames: list[float] = field(default_factory=list)

    def add_frame(self, scores: Array, matches: Array) -> None:
        """Records a frame's region scores, given their `match_regions`."""
        self.polyps += (scores[:, None] * matches).max(axis=0, initial=0).tolist()
        self.false_positives += scores[~matches.any(axis=1)].tolist()
        if not matches.shape[1]:
            self.clean_frames.append(scores.max(initial=0))

    def compute_flagged_fraction(self, threshold: float) -> float:
        """Returns the fraction of the clean frames with a score of at least `threshold`."""
        return float(np.mean(np.array(self.clean_frames or [-1]) >= threshold))

    def choose_lowest_threshold(self, min_score: float, max_flagged: float) -> Threshold:
        """Returns the lowest threshold that flags at most `max_flagged` of the clean frames.

        That is 1 if no lower one does, or if there are no clean frames to set a limit.
        """
        candidates = _list_candidates(min_score) if self.clean_frames else ()
        allowed = (x for x in candidates if self.compute_flagged_fraction(x) <= max_flagged)
        return Threshold(
            value=next(allowed, 1),
            chosen=f"The lowest that flags at most {max_flagged:.1%} of val's clean frames.",
        )

    def choose_threshold(self, min_score: float, max_flagged: float) -> Threshold:
        """Returns the threshold with the best F2 that flags at most `max_flagged` of the clean
        frames, or else the one that flags the fewest."""
        candidates = _list_candidates(min_score)
        tp, fp = (
            (np.array(scores)[:, None] >= candidates).sum(axis=0)
            for scores in (self.polyps, self.false_positives)
        )
        flagged = np.array([self.compute_flagged_fraction(value) for value in candidates])
        f2 = compute_f_score(tp, fp, len(self.polyps) - tp, beta=2)
        excess = np.maximum(flagged - max_flagged, 0)
        return Threshold(
            value=candidates[np.lexsort((-f2, excess))[0]],
            chosen=f"The best F2 on val, as served, that flags at most {100 * max_flagged:g}% "
            "of its clean frames; or else the one that flags the fewest.",
        )


def _list_candidates(min_score: float) -> Array:
    return np.round(np.arange(min_score, 0.995, 0.01), 2)


def choose_score_threshold(
    predictor: Predictor, rows: list[ManifestRow], min_score: float, max_flagged: float
) -> Threshold:
    """Runs `predictor` on `rows`, and chooses a threshold of at least `min_score`."""
    scores = DetectionScores()
    for row in track(rows, "Choosing thresholds"):
        frame = row.read_frame()
        regions = extract_polyp_regions(predictor.predict_frame(frame), frame, min_score)
        region_scores = np.array([region.score for region in regions])
        if row.polyp == "present" and not row.has_locations:  # any finding counts as the polyp
            scores.polyps.append(region_scores.max(initial=0))
        else:
            scores.add_frame(region_scores, match_regions(regions, row, frame))
    return scores.choose_threshold(min_score, max_flagged)
