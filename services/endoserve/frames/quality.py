"""Assesses whether a frame is clinically readable. docs/frames.md explains the thresholds."""

from typing import NamedTuple

import cv2
import numpy as np

from endoserve.arrays import Array
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb

VIEW_SIZE_WH = (160, 160)
MIN_BRIGHTNESS = 55
MAX_LUMA = 205
MIN_DETAIL = 0.009
MIN_SHARPNESS = 2.6
MIN_COLOR_DIFFERENCE = 2.0  # mean absolute difference of red and blue from green
_EDGE_KERNEL = np.ones((17, 17), np.uint8)


class QualityMetrics(NamedTuple):
    """Image statistics inside the field of view."""

    brightness: float  # 75th percentile of the largest channel
    luma: float  # median
    detail: float  # fine detail, relative to luma
    sharpness: float  # fine detail, relative to coarse detail


def assess_quality(frame: Frame) -> pb.Quality.ValueType:
    """Classifies the frame's quality by thresholding its `QualityMetrics`."""
    metrics = measure_quality(frame)
    if metrics.brightness < MIN_BRIGHTNESS:
        return pb.QUALITY_DARK
    if metrics.luma > MAX_LUMA:
        return pb.QUALITY_WASHED_OUT
    if not frame.field_of_view.found:
        return pb.QUALITY_NO_FIELD_OF_VIEW
    is_blurred = metrics.detail < MIN_DETAIL or metrics.sharpness < MIN_SHARPNESS
    return pb.QUALITY_BLURRED if is_blurred else pb.QUALITY_OK


def measure_quality(frame: Frame) -> QualityMetrics:
    """Computes the quality metrics, excluding the field of view's own sharp edge."""
    rgb = frame.get_view(VIEW_SIZE_WH)
    mask = cv2.erode(frame.get_tissue_mask(VIEW_SIZE_WH), _EDGE_KERNEL, borderValue=0)
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # Smoothing first keeps sensor noise from being measured as detail.
    smoothed = cv2.GaussianBlur(gray.astype(np.float32), (3, 3), 0)
    fine = cv2.Laplacian(smoothed, cv2.CV_32F)
    coarse = cv2.GaussianBlur(fine, (9, 9), 2)
    sharpness = cv2.norm(fine, cv2.NORM_L2, mask) / (cv2.norm(coarse, cv2.NORM_L2, mask) + 1e-6)
    red, green, blue = cv2.split(rgb)
    luma = _compute_quantile(gray, mask, 0.5)
    brightness = _compute_quantile(cv2.max(red, cv2.max(green, blue)), mask, 0.75)
    detail = _compute_quantile(cv2.convertScaleAbs(fine, alpha=16), mask, 0.8) / 16 / (luma + 30)
    return QualityMetrics(brightness, luma, detail, sharpness)


def has_color(frame: Frame) -> bool:
    """Returns False if the field of view is grayscale."""
    red, green, blue = frame.get_view(VIEW_SIZE_WH)[::4, ::4].transpose(2, 0, 1).copy()
    difference_sum = cv2.norm(red, green, cv2.NORM_L1) + cv2.norm(blue, green, cv2.NORM_L1)
    return bool(difference_sum / (2 * green.size) >= MIN_COLOR_DIFFERENCE)


def _compute_quantile(levels: Array, mask: Array, quantile: float) -> float:
    cumulative_counts = cv2.calcHist([levels], [0], mask, [256], [0, 256]).cumsum()
    return float(np.searchsorted(cumulative_counts, quantile * cumulative_counts[-1]))
