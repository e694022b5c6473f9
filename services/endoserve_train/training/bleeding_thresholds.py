"""Chooses the thresholds of a bleeding map from held-out frames."""

import numpy as np

from endoserve.analysis.postprocessing.maps import extract_regions
from endoserve.arrays import Array
from endoserve.datasets.manifest import ManifestRow
from endoserve.frames.frame import Frame
from endoserve.models.card import Threshold
from endoserve_train.data.bleeding_weights import categorize_frames, compute_frame_mcc

PIXEL_THRESHOLD = 0.3
MIN_AREA_FRACTION = 0.004  # the bleeding paper's 280 pixels, in a 288-pixel circle
MAX_FALSE_POSITIVE_RATE = 0.02  # below the required 3%, since it is estimated on few recordings


def score_bleeding_map(probabilities: Array, frame: Frame) -> float:
    """Returns the score of the map's best region, as the pipeline computes it."""
    regions = extract_regions(probabilities, frame, PIXEL_THRESHOLD, MIN_AREA_FRACTION)
    return regions[0].score if regions else 0


def choose_bleeding_thresholds(
    scores: Array, rows: list[ManifestRow], weights: Array, method: str
) -> tuple[dict[str, Threshold], float]:
    """Returns the thresholds, and their frame-level MCC in the modality with the most bleeding.

    `method` tells a card's reader which frames `scores` are from.
    """
    candidates = np.round([*np.arange(PIXEL_THRESHOLD, 0.96, 0.025), 0.97, 0.98, 0.99], 3)
    predicted = scores[:, None] >= candidates
    bleeding, clean, other_clean, _ = categorize_frames(rows)
    modalities = np.array([row.modality for row in rows])
    mcc = compute_frame_mcc(
        predicted, weights, bleeding & np.isin(modalities, modalities[clean]), clean
    )
    best = int(mcc.argmax())
    thresholds = {
        "pixel": Threshold(
            value=PIXEL_THRESHOLD, chosen="Fixed below 0.5, because the masks are approximate."
        ),
        "min_area": Threshold(
            value=MIN_AREA_FRACTION, chosen="The bleeding paper's 280 pixels, as a fraction."
        ),
        "score": Threshold(value=candidates[best], chosen=f"The best frame-level MCC {method}."),
    }
    # The other modality gets its own threshold, so that this one keeps its sensitivity.
    if other_clean.any():
        excess = np.maximum(predicted[other_clean, best:].mean(axis=0) - MAX_FALSE_POSITIVE_RATE, 0)
        thresholds[f"score_{modalities[other_clean][0]}"] = Threshold(
            value=candidates[best + excess.argmin()],
            chosen=f"The lowest from `score` that flags at most {MAX_FALSE_POSITIVE_RATE:.0%} of "
            f"this modality's clean frames {method}.",
        )
    return thresholds, float(mcc[best])
