"""Draws findings on their frame."""

import cv2
import numpy as np

from endoserve.analysis.masks import render_grayscale_mask
from endoserve.arrays import Array
from endoserve.reports import formatting
from endoserve.reports.redaction import redact_screen
from endoserve.studies.drawing import BLEEDING_RGB, POLYP_RGB, Rgb, draw_outlines, get_outline_xy
from endoserve.v1 import findings_pb2 as pb

_TEXT_RGB: Rgb = 255, 255, 255
_WARNING_RGB: Rgb = 255, 200, 40
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_HEAT_MAP_OPACITY = 0.55


def draw_overlay(rgb: Array, findings: pb.Findings, *, show_screen: bool = False) -> Array:
    """Returns a redacted copy of the full-size image `rgb`, with outlines and a caption."""
    rgb = redact_screen(rgb, findings, show_screen=show_screen)
    height, width = rgb.shape[:2]
    if heat_maps := [polyp.heat_map for polyp in findings.polyps if polyp.HasField("heat_map")]:
        rgb = _blend_heat_map(rgb, render_grayscale_mask(heat_maps, (width, height)))
        for polyp in findings.polyps:
            center_xy = round(polyp.center.x), round(polyp.center.y)
            cv2.drawMarker(rgb, center_xy, _TEXT_RGB, cv2.MARKER_CROSS, height // 40, 2)
    regions = findings.bleeding.regions
    draw_outlines(rgb, [get_outline_xy(region.outline) for region in regions], BLEEDING_RGB)
    draw_outlines(rgb, [get_outline_xy(polyp.outline) for polyp in findings.polyps], POLYP_RGB)
    line_height = max(11, height // 32)
    for number, polyp in enumerate(findings.polyps, 1):
        text = f"{polyp.track_id or number}: {formatting.format_pathology(polyp.pathology)}"
        origin_xy = int(polyp.box.x_min), int(polyp.box.y_min) - line_height - 4
        _draw_label(rgb, text, origin_xy, line_height, POLYP_RGB)
    _draw_caption(rgb, findings, line_height)
    return rgb


def _draw_caption(rgb: Array, findings: pb.Findings, line_height: int) -> None:
    context = formatting.format_modality(findings)
    if findings.quality > pb.QUALITY_OK:
        context += f", {formatting.format_quality(findings)}"
    lines = (
        (f"Polyps: {formatting.format_polyp_result(findings)}", findings.polyp_status),
        (f"Bleeding: {formatting.format_bleeding_result(findings)}", findings.bleeding_status),
        (f"{context}. {formatting.format_intended_use(findings)}", None),
    )
    for row, (text, status) in enumerate(lines, -len(lines)):
        color = _TEXT_RGB if status in (None, pb.ANALYSIS_STATUS_ANALYSED) else _WARNING_RGB
        _draw_label(rgb, text, (0, len(rgb) + row * line_height), line_height, color)


def _blend_heat_map(rgb: Array, heat_map: Array) -> Array:
    colors = cv2.cvtColor(cv2.applyColorMap(heat_map, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    opacity = heat_map * np.float32(_MAX_HEAT_MAP_OPACITY / 255)
    return cv2.blendLinear(colors, rgb, opacity, 1 - opacity)


def _draw_label(rgb: Array, text: str, origin_xy: tuple[int, int], height: int, color: Rgb) -> None:
    """Draws `text` on a darkened strip, moved and scaled down to stay inside the image."""
    (unit_width, _), _ = cv2.getTextSize(text, _FONT, 1, 1)
    scale = min(height / 36, (rgb.shape[1] - 6) / unit_width)
    width = cv2.getTextSize(text, _FONT, scale, 1)[0][0] + 6
    x, y = max(0, min(origin_xy[0], rgb.shape[1] - width)), max(0, origin_xy[1])
    rgb[y : y + height, x : x + width] //= 4
    cv2.putText(rgb, text, (x + 3, y + height * 3 // 4), _FONT, scale, color, 1, cv2.LINE_AA)
