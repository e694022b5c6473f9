"""Scores a video's tracks and alerts against its labeled boxes.

A polyp hits a lesion if its center lies in the lesion's box, as for still frames. An alerted track
is a false alert if it never hits a lesion while it is alerting.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from endoserve.evaluation.video_labels import LabeledBox
from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.summary_pb2 import Summary


@dataclass
class LesionScore:
    """How one labeled lesion was detected."""

    first_ms: float
    frame_count: int = 0
    found_frame_count: int = 0
    alert_delay_ms: float | None = None
    alerted_track_ids: set[int] = field(default_factory=set)


@dataclass
class VideoScore:
    """One video's summary, and the score of each of its lesions by name."""

    summary: Summary = field(default_factory=Summary)
    lesions: dict[str, LesionScore] = field(default_factory=dict)

    def add_frame(self, findings: Findings, boxes: Sequence[LabeledBox]) -> None:
        """Scores the next frame, whose labels are `boxes`."""
        for box in boxes:
            lesion = self.lesions.setdefault(box.lesion, LesionScore(findings.time_ms))
            hits = [polyp for polyp in findings.polyps if box.contains_point(polyp.center)]
            lesion.frame_count += 1
            lesion.found_frame_count += bool(hits)
            lesion.alerted_track_ids |= {polyp.track_id for polyp in hits if polyp.alert}
            if lesion.alerted_track_ids and lesion.alert_delay_ms is None:
                lesion.alert_delay_ms = findings.time_ms - lesion.first_ms

    def match_sightings(self) -> list[set[str]]:
        """Returns, for each alerted sighting, the names of the lesions that it alerted on."""
        names_by_track_id = defaultdict(set)
        for name, lesion in self.lesions.items():
            for track_id in lesion.alerted_track_ids:
                names_by_track_id[track_id].add(name)
        return [
            {name for id in (sighting.id, *sighting.merged_ids) for name in names_by_track_id[id]}
            for sighting in self.summary.polyps
            if sighting.alerted
        ]


@dataclass(frozen=True)
class VideoMetrics:
    """The metrics of one or more videos; None where undefined. The field names are JSON keys."""

    frames: int
    duration_s: float
    lesions: int
    alerted_tracks: int
    brief_tracks: int
    lesion_sensitivity: float | None
    frame_sensitivity: float | None
    first_alert_ms: float | None  # from a lesion's first frame; the median of the alerted lesions
    tracks_per_lesion: float | None  # alerted tracks, averaged over the alerted lesions
    tracks_with_several_lesions: int
    false_alerts: int
    false_alerts_per_minute: float | None


def compute_video_metrics(scores: Sequence[VideoScore]) -> VideoMetrics:
    """Computes the metrics, pooled over the videos of `scores`."""
    lesions = [lesion for score in scores for lesion in score.lesions.values()]
    delays_ms = [lesion.alert_delay_ms for lesion in lesions if lesion.alert_delay_ms is not None]
    lesion_counts = [len(names) for score in scores for names in score.match_sightings()]
    duration_s = sum(score.summary.duration_ms for score in scores) / 1000
    return VideoMetrics(
        frames=sum(score.summary.frames for score in scores),
        duration_s=duration_s,
        lesions=len(lesions),
        alerted_tracks=len(lesion_counts),
        brief_tracks=sum(len(score.summary.polyps) for score in scores) - len(lesion_counts),
        lesion_sensitivity=_compute_ratio(len(delays_ms), len(lesions)),
        frame_sensitivity=_compute_ratio(
            sum(lesion.found_frame_count for lesion in lesions),
            sum(lesion.frame_count for lesion in lesions),
        ),
        first_alert_ms=statistics.median(delays_ms) if delays_ms else None,
        tracks_per_lesion=_compute_ratio(sum(lesion_counts), len(delays_ms)),
        tracks_with_several_lesions=sum(count > 1 for count in lesion_counts),
        false_alerts=lesion_counts.count(0),
        false_alerts_per_minute=_compute_ratio(lesion_counts.count(0), duration_s / 60),
    )


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
