"""Matches the localizer's regions with the detector's, so that each polyp appears once."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from endoserve.analysis.postprocessing.region import MIN_MATCH_OVERLAP, Region
from endoserve.arrays import Array

# A detection that covers this fraction of a localizer region is that polyp, not a part of it.
MAX_PART_AREA_FRACTION = 0.7


@dataclass(frozen=True)
class PolypCandidate:
    """Holds a possible polyp and both models' scores; 0 for a model that did not find it."""

    region: Region
    localizer_score: float = 0
    detector_score: float = 0

    @property
    def features(self) -> Array:
        """The inputs of a MergeRule: whether each model found it, then each model's log-odds."""
        scores = np.array([self.localizer_score, self.detector_score])
        clipped = scores.clip(1e-3, 1 - 1e-3)
        return np.concatenate([scores > 0, (scores > 0) * np.log(clipped / (1 - clipped))])


def match_regions(
    localizer_regions: list[Region], detections: list[Region], min_split_score: float
) -> list[PolypCandidate]:
    """Returns one candidate for each polyp, with the localizer's region where there is one.

    One detection may match several regions. Adjacent detections that score at least
    `min_split_score` split a region that contains them.
    """
    candidates, matched_ids = [], set()
    for region in localizer_regions:
        matches = [
            detection
            for detection in detections
            if detection.compute_overlap(region) >= MIN_MATCH_OVERLAP
        ]
        matched_ids |= set(map(id, matches))
        confident_matches = [match for match in matches if match.score >= min_split_score]
        if _should_split_region(region, confident_matches):
            candidates += [
                PolypCandidate(part, region.score, detection.score)
                for part, detection in region.split_by_seeds(confident_matches)
            ]
        else:
            detector_score = max((match.score for match in matches), default=0)
            candidates.append(PolypCandidate(region, region.score, detector_score))
    return candidates + [
        PolypCandidate(detection, detector_score=detection.score)
        for detection in detections
        if id(detection) not in matched_ids
    ]


def _should_split_region(region: Region, detections: list[Region]) -> bool:
    """Returns whether there are several nearly disjoint `detections`, each a part of `region`."""
    return (
        len(detections) > 1
        and all(
            first.compute_overlap(second) < 1 - MAX_PART_AREA_FRACTION
            for first, second in combinations(detections, 2)
        )
        and all(
            MIN_MATCH_OVERLAP * detection.area
            <= detection.compute_intersection_area(region)
            < MAX_PART_AREA_FRACTION * region.area
            for detection in detections
        )
    )
