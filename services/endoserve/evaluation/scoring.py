"""Compares one frame's findings with its ground truth."""

from collections import defaultdict
from dataclasses import dataclass, field

import cv2
import numpy as np

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.analysis.masks import render_binary_mask
from endoserve.arrays import Array
from endoserve.datasets.manifest import PATHOLOGY_LABELS, ManifestRow
from endoserve.datasets.masks import is_neoplastic
from endoserve.evaluation.matching import match_markers
from endoserve.v1 import findings_pb2 as pb

# A polyp's size class depends on its longer side, as a fraction of the field of view's.
MIN_MEDIUM_SIZE_FRACTION = 0.15
MIN_LARGE_SIZE_FRACTION = 0.4
SIZE_CLASSES = ("small", "medium", "large")


@dataclass(frozen=True)
class PathologyPrediction:
    """The prediction for a ground-truth polyp of known pathology: None if the polyp was missed."""

    is_neoplastic: bool
    is_small: bool
    pathology: pb.Pathology | None


@dataclass
class FrameScore:
    """One frame's contribution to its set's metrics."""

    row: ManifestRow
    counts: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    predictions: list[PathologyPrediction] = field(default_factory=list)


def score_polyps(score: FrameScore, findings: pb.Findings) -> None:
    """Add the detection, segmentation and pathology results that the row's labels can score."""
    row, size_wh = score.row, (findings.width, findings.height)
    if row.polyp == "none":
        score.counts.update(clean=1, clean_flagged=bool(findings.polyps), fp=len(findings.polyps))
        return
    score.counts.update(polyp_frames=1, polyp_flagged=bool(findings.polyps))
    if not row.has_locations:
        return
    mask, polyp_masks = row.read_mask(size_wh), row.read_polyp_masks(size_wh)
    matches = match_markers((polyp.center for polyp in findings.polyps), polyp_masks)
    view_xyxy = box_to_xyxy(findings.field_of_view)
    view_size = (view_xyxy[2:] - view_xyxy[:2]).max() or max(mask.shape)
    score.counts["fp"] = int(np.count_nonzero(~matches.any(axis=1)))
    for polyp_mask, column in zip(polyp_masks, matches.T, strict=True):
        match = findings.polyps[int(column.argmax())] if column.any() else None
        size_class = _score_polyp(score, polyp_mask, match, view_size)
        if row.label in PATHOLOGY_LABELS:
            pathology = match.pathology if match and match.HasField("pathology") else None
            score.predictions.append(
                PathologyPrediction(
                    is_neoplastic(mask, polyp_mask), size_class == "small", pathology
                )
            )
    if row.has_pixel_labels:
        predicted = render_binary_mask((polyp.mask for polyp in findings.polyps), size_wh)
        intersection = np.count_nonzero(predicted & (mask > 0))
        union = np.count_nonzero(predicted | (mask > 0))
        dice = 2 * intersection / (intersection + union)
        score.counts.update(outlined_frames=1, dice=dice, iou=intersection / union)


def _score_polyp(
    score: FrameScore, polyp_mask: Array, match: pb.Polyp | None, view_size: float
) -> str:
    """Count one ground-truth polyp as found or missed, and return its size class."""
    x, y, width, height = cv2.boundingRect(polyp_mask.astype(np.uint8))
    size_fraction = max(width, height) / view_size
    size_class = SIZE_CLASSES[
        np.digitize(size_fraction, [MIN_MEDIUM_SIZE_FRACTION, MIN_LARGE_SIZE_FRACTION])
    ]
    outcome = "fn" if match is None else "tp"
    score.counts[outcome] += 1
    score.counts[f"{size_class}_{outcome}"] += 1
    if match is not None:
        center_xy = box_to_xyxy(match.box).reshape(2, 2).mean(axis=0)
        score.counts["distance"] += np.hypot(*(center_xy - (x + width / 2, y + height / 2)))
    return size_class


def score_bleeding(score: FrameScore, findings: pb.Findings) -> None:
    """Add the frame's bleeding results to `score`, by frame and, given a mask, by pixel."""
    row, detected = score.row, findings.bleeding.detected
    is_correct = detected == (row.blood == "present")
    score.counts[f"frame_{'t' if is_correct else 'f'}{'p' if detected else 'n'}"] = 1
    if row.blood == "none" or (row.label == "bleeding" and row.has_pixel_labels):
        size_wh = findings.width, findings.height
        mask = (row.drop_locations() if row.blood == "none" else row).read_mask(size_wh)
        predicted = render_binary_mask((each.mask for each in findings.bleeding.regions), size_wh)
        tp = int(np.count_nonzero(predicted & (mask > 0)))
        fp = int(np.count_nonzero(predicted)) - tp
        fn = int(np.count_nonzero(mask)) - tp
        score.counts.update(
            pixel_tp=tp, pixel_fp=fp, pixel_fn=fn, pixel_tn=mask.size - tp - fp - fn
        )


def score_reaction_time(scores: list[FrameScore]) -> None:
    """Add the detector paper's reaction time: frames from a group's first polyp to its first hit.

    For a polyp that is never found, it is the length of the rest of its sequence.
    """
    sequences: dict[str, list[FrameScore]] = {}
    for score in scores:
        if score.row.group_key in sequences or score.counts.get("polyp_frames"):
            sequences.setdefault(score.row.group_key, []).append(score)
    for sequence in sequences.values():
        hit_indices = (
            index
            for index, score in enumerate(sequence)
            if score.counts.get("tp" if score.row.has_locations else "polyp_flagged")
        )
        sequence[0].counts.update(sequences=1, reaction_frames=next(hit_indices, len(sequence)))
