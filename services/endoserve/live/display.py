"""Decides what the room display shows. The page only draws it."""

import asyncio
import base64
from contextlib import suppress
from typing import Any

import numpy as np

from endoserve.analysis.geometry import box_to_xyxy
from endoserve.live.capture import CapturedFrame, get_time_ms
from endoserve.live.recorder import ExaminationRecorder
from endoserve.reports import formatting
from endoserve.reports.redaction import redact_screen
from endoserve.streams.account import is_outside_body
from endoserve.streams.result import FrameResult
from endoserve.studies.drawing import encode_jpeg, get_outline_xy
from endoserve.v1 import findings_pb2 as pb

MAX_RESULT_AGE_MS = 500  # an older frame no longer shows where the scope is
MIN_CHIME_INTERVAL_MS = 3000  # a finding that returns sooner does not chime again
HEARTBEAT_S = 0.1
JPEG_QUALITY = 85

type Message = dict[str, Any]


class RoomDisplay:
    """Holds the newest analyzed frame, and builds the page's messages."""

    def __init__(self, recorder: ExaminationRecorder) -> None:
        self._recorder = recorder
        self._result: FrameResult[CapturedFrame] | None = None
        self._last_capture_ms = -float("inf")
        self._result_arrived = asyncio.Event()
        self._alert_count = 0  # a count, so that a page that skips frames misses no chime
        self._last_alerts_ms: dict[int | str, float] = {}

    def record_capture(self, frame: CapturedFrame) -> None:
        """Notes that the source delivered a frame, whether or not it will be analyzed."""
        self._last_capture_ms = frame.time_ms

    def show_result(self, result: FrameResult[CapturedFrame]) -> None:
        """Makes `result` the displayed frame, and counts its new alerts."""
        findings, time_ms = result.findings, result.source.time_ms
        keys: list[int | str] = [polyp.track_id for polyp in findings.polyps if polyp.alert]
        keys += ["bleeding"] * findings.bleeding.alert
        recent_alerts_ms = {
            key: alert_ms
            for key, alert_ms in self._last_alerts_ms.items()
            if time_ms - alert_ms < MIN_CHIME_INTERVAL_MS
        }
        self._alert_count += len(set(keys) - recent_alerts_ms.keys())
        self._last_alerts_ms = recent_alerts_ms | dict.fromkeys(keys, time_ms)
        self._result = result
        self._result_arrived.set()
        self._result_arrived = asyncio.Event()

    async def build_message(self, shown_ms: float | None = None) -> Message:
        """Returns the display's state, after waiting briefly for a frame other than `shown_ms`.

        Its `picture` is omitted if the page already has it.
        """
        if not self._result or self._result.source.time_ms == shown_ms:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._result_arrived.wait(), HEARTBEAT_S)
        result, now_ms = self._result, get_time_ms()
        message = self._describe_examination(now_ms)
        message["alertCount"] = self._alert_count
        message["frameMs"] = result.source.time_ms if result else None
        if not result or now_ms - result.source.time_ms > MAX_RESULT_AGE_MS:
            has_video = now_ms - self._last_capture_ms <= MAX_RESULT_AGE_MS
            detail = "No result from the models" if has_video else "No video"
            return message | {"state": "fault", "headline": "Not analysed", "detail": detail}
        message |= _describe_findings(result.findings)
        if result.source.time_ms != shown_ms:
            message["picture"] = await asyncio.to_thread(_render_picture, result)
        return message

    def _describe_examination(self, now_ms: float) -> Message:
        recorder, examination = self._recorder, self._recorder.examination
        message: Message = {
            "lastReport": recorder.last_report_text,
            "warning": "The report cannot be saved" if recorder.write_error else "",
        }
        if not examination or not examination.is_established:
            return message
        elapsed_ms = (examination.left_body_ms or now_ms) - examination.start_ms
        review, suggested_ms = examination.review, examination.suggested_caecum_ms
        is_marked = review.HasField("caecum_ms")
        message["examination"] = {
            "elapsed": _format_seconds(elapsed_ms),
            "withdrawal": _format_seconds(elapsed_ms - review.caecum_ms) if is_marked else "",
            "suggestedCaecum": (
                "" if is_marked or suggested_ms is None else _format_seconds(suggested_ms)
            ),
            "polypCount": len(examination.alerted_track_ids),
        }
        return message


def _format_seconds(time_ms: float) -> str:
    return formatting.format_time(time_ms).partition(".")[0]


def _describe_findings(findings: pb.Findings) -> Message:
    # A bleeding model that is absent or not validated is so on every frame: `detail` says that,
    # and a permanent warning would hide the ones that matter.
    is_analyzed = (
        findings.polyp_status == pb.ANALYSIS_STATUS_ANALYSED
        and findings.bleeding_status != pb.ANALYSIS_STATUS_FAILED
    )
    alerts = ["Polyp"] * any(polyp.alert for polyp in findings.polyps)
    alerts += ["Bleeding"] * findings.bleeding.alert
    detail = (
        f"Polyps: {formatting.format_polyp_result(findings)}\n"
        f"Bleeding: {formatting.format_bleeding_result(findings)}"
    )
    if findings.quality > pb.QUALITY_OK:
        detail += f"\nImage: {formatting.format_quality(findings)}"
    if alerts:
        state, headline = "alert", ", ".join(alerts).capitalize()
    elif is_outside_body(findings):
        state, headline, detail = "outside", "Outside the body", "The image is hidden"
    elif not is_analyzed:
        state, headline = "limited", "Not reliable"
    elif findings.polyps or findings.bleeding.detected:
        state, headline = "possible", "Analysing"
    else:
        state, headline = "clear", "Analysing"
    intended_use = formatting.format_intended_use(findings)
    return {"state": state, "headline": headline, "detail": detail, "intendedUse": intended_use}


def _render_picture(result: FrameResult[CapturedFrame]) -> Message | None:
    """Returns the endoscope's image without the patient panel, and outlines in its pixels."""
    findings, frame = result.findings, result.source.get_frame()
    if is_outside_body(findings) or not findings.HasField("field_of_view"):
        return None
    boxes = findings.field_of_view, *findings.additional_fields_of_view
    corners_xy = np.reshape([box_to_xyxy(box) for box in boxes], (-1, 2)) / frame.source_scale_xy
    x_min, y_min = np.rint(corners_xy.min(axis=0)).astype(int).tolist()
    x_max, y_max = np.rint(corners_xy.max(axis=0)).astype(int).tolist()
    rgb = redact_screen(frame.rgb, findings)[y_min:y_max, x_min:x_max]

    def describe_outline(region: pb.Polyp | pb.BleedingRegion, **fields: Any) -> Message:
        points_xy = get_outline_xy(region.outline).reshape(-1, 2) / frame.source_scale_xy
        return {"points": (points_xy - (x_min, y_min)).round(1).tolist(), **fields}

    outlines = [
        describe_outline(region, kind="bleeding", alert=findings.bleeding.alert, label="")
        for region in findings.bleeding.regions
    ]
    for polyp in findings.polyps:
        label = f"Polyp {polyp.track_id}" if polyp.alert else ""
        if polyp.alert and polyp.HasField("pathology"):
            label += f": {formatting.format_pathology(polyp.pathology)}"
        outline = describe_outline(polyp, kind="polyp", alert=polyp.alert, label=label)
        outlines.append(outline | {"number": polyp.track_id if polyp.alert else None})
    return {"jpeg": base64.b64encode(encode_jpeg(rgb, JPEG_QUALITY)).decode(), "outlines": outlines}
