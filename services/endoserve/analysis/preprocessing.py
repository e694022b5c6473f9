"""Builds each model's input tensor from a frame."""

from collections.abc import Iterable

import numpy as np

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.models.card import ModelCard
from endoserve.v1 import findings_pb2 as pb


def build_view_input(card: ModelCard, frame: Frame) -> Array:
    """Builds the input of a model that takes the whole field of view, without a batch dimension."""
    rgb = frame.get_view(card.input.size_wh)
    if not card.input.features:
        return rgb
    from endoserve.analysis.features.bleeding import compute_bleeding_features  # slow to import

    return compute_bleeding_features(rgb)


def build_crop_batch(card: ModelCard, frame: Frame, polyps: Iterable[pb.Polyp]) -> Array:
    """Builds the input of a pathology model: a batch with one square crop for each polyp."""
    regions_xyxy = (
        frame.compute_square_region(box_to_xyxy(polyp.box), card.input.margin) for polyp in polyps
    )
    return np.stack([frame.crop_region(xyxy, card.input.size_wh) for xyxy in regions_xyxy])
