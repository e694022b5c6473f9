"""Combines the findings of the views of a screen that shows several images."""

from collections.abc import Sequence

import numpy as np

from endoserve.analysis import status
from endoserve.analysis.geometry import get_view_xyxy
from endoserve.analysis.postprocessing.region import GRID_SIZE_WH
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb


def merge_views(frame: Frame, view_findings: Sequence[pb.Findings]) -> tuple[pb.Findings, Frame]:
    """Merges the findings of each of `frame.split_views()`, discarding views outside the body.

    Also returns `frame` with only the remaining views, so that no report crops a discarded one.
    If every view is outside the body, returns the first view's findings, and `frame`.
    """
    kept = [
        (view, findings)
        for view, findings in zip(frame.split_views(), view_findings, strict=True)
        if findings.quality != pb.QUALITY_OUTSIDE_BODY
    ]
    if len(view_findings) == 1 or not kept:
        return view_findings[0], frame
    views, parts = zip(*kept, strict=True)
    merged = pb.Findings()
    merged.CopyFrom(parts[0])
    for part in parts[1:]:
        merged.additional_fields_of_view.append(part.field_of_view)
        merged.polyps.extend(part.polyps)
        status.merge_statuses(merged, part)
    merged.polyps.sort(key=lambda polyp: -polyp.score)
    if any(part.HasField("bleeding") for part in parts):
        merged.bleeding.CopyFrom(_merge_bleeding([part.bleeding for part in parts], views))
    return merged, frame.with_fields_of_view([view.field_of_view for view in views])


def _merge_bleeding(parts: Sequence[pb.Bleeding], views: Sequence[Frame]) -> pb.Bleeding:
    return pb.Bleeding(
        detected=any(part.detected for part in parts),
        score=max(part.score for part in parts),
        area_fraction=np.average(
            [part.area_fraction for part in parts], weights=list(map(_compute_tissue_area, views))
        ),
        regions=[region for part in parts for region in part.regions],
    )


def _compute_tissue_area(view: Frame) -> float:
    """Returns the area of the field of view, in source pixels."""
    start_xy, end_xy = get_view_xyxy(view).reshape(2, 2)
    return float(np.prod(end_xy - start_xy) * np.mean(view.get_tissue_mask(GRID_SIZE_WH) > 0))
