"""Describes a study after a review, in the words of its report."""

import json
from typing import Any

from endoserve.reports import formatting, html, lesion_text
from endoserve.serialization.protobuf import format_enum_value, format_json
from endoserve.streams.presence import FindingKind
from endoserve.studies.review import FINDING_KINDS, ReviewedStudy
from endoserve.v1.summary_pb2 import Presence


def build_review_result(reviewed: ReviewedStudy) -> dict[str, Any]:
    """Return everything that the page displays and that a review can change."""
    times = reviewed.times
    return {
        "review": json.loads(format_json(reviewed.review)),
        "conclusions": {kind: _describe_conclusion(reviewed, kind) for kind in FINDING_KINDS},
        "verification": lesion_text.format_verification(reviewed),
        "interval": _describe_interval(reviewed),
        "times": lesion_text.list_examination_times(times) if times else [],
        "suggested_caecum_ms": times.suggested_caecum_ms if times else None,
        "lanes": {kind: html.compute_segments(reviewed, kind) for kind in FINDING_KINDS},
        "legend": html.LEGEND,
        "omissions": [formatting.format_omission(item) for item in reviewed.summary.omissions],
    }


def _describe_conclusion(reviewed: ReviewedStudy, kind: FindingKind) -> dict[str, str]:
    return {
        "state": format_enum_value(Presence, reviewed.conclusions[kind].presence),
        "text": lesion_text.format_review_result(reviewed, kind),
        "machine_text": (
            lesion_text.format_machine_result(reviewed, kind) if reviewed.is_reviewed else ""
        ),
    }


def _describe_interval(reviewed: ReviewedStudy) -> dict[str, Any]:
    if not (advice := reviewed.interval):
        text = "no interval: choose a guideline, and give the history"
        return {"text": text, "rule": "", "caveats": []}
    rule = advice.response.rule if advice.response else ""
    return {"text": advice.text, "rule": rule, "caveats": advice.caveats}
