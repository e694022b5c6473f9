"""Summarizes an examination from the results of its frames."""

from dataclasses import dataclass

from endoserve.frames.source import FrameSource
from endoserve.streams.account import Account
from endoserve.streams.presence import FindingKind, decide_presence, decide_sighting_presence
from endoserve.streams.result import FrameResult
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_analysis_pb2 import FRAME_OUTCOME_DROPPED
from endoserve.v1.summary_pb2 import Sighting, Summary

MAX_EPISODE_GAP_MS = 2000

type SightingKey = tuple[FindingKind, int]  # the int is `Sighting.id`
type Detection = pb.Polyp | pb.Bleeding


@dataclass(frozen=True)
class BestDetection:
    """A detection that shows its sighting better than any earlier frame did."""

    key: SightingKey
    detection: Detection


class Summarizer:
    """Accumulates a `Summary`. Frames without a time are stills, and never share a sighting."""

    def __init__(self) -> None:
        self.account = Account()
        self._summary = Summary()
        self._polyps_by_id: dict[int, Sighting] = {}
        self._max_polyp_id = self._track_id_offset = 0
        self._best_view_scores: dict[SightingKey, float] = {}
        self._open_episode: Sighting | None = None

    def start_recording(self) -> None:
        """Marks the next frame's time and track ids as unrelated to those of earlier frames."""
        self._track_id_offset = self._max_polyp_id
        self._open_episode = None
        self.account.start_recording()

    def add_result[SourceT: FrameSource](
        self, result: FrameResult[SourceT], input_name: str = ""
    ) -> list[BestDetection]:
        """Adds a frame, and returns its detections that are their sightings' best so far."""
        findings = result.findings
        self._summary.dropped_frames += result.outcome == FRAME_OUTCOME_DROPPED
        self._summary.frames += 1
        self._summary.modality = findings.modality
        if result.follows_false_gap:
            self.account.discard_last_gap()
        self.account.add_frame(findings, input_name, result.detail)
        if not self._summary.models:
            self._summary.models.extend(findings.models)
            for run in self._summary.models:
                run.ClearField("status")
                run.ClearField("latency_ms")

        updates = [self._add_polyp(findings, polyp) for polyp in findings.polyps]
        if findings.bleeding.detected:
            updates.append(self._add_bleeding(findings))
        return [update for update in updates if update]

    def build_summary(self) -> Summary:
        """Returns the summary so far, with its coverages and conclusions."""
        summary = Summary()
        summary.CopyFrom(self._summary)
        summary.polyps.extend(self._polyps_by_id.values())
        self.account.write_summary(summary)
        summary.polyp_conclusion.CopyFrom(decide_presence(summary, "polyp"))
        summary.bleeding_conclusion.CopyFrom(decide_presence(summary, "bleeding"))
        return summary

    def _add_polyp(self, findings: pb.Findings, polyp: pb.Polyp) -> BestDetection | None:
        polyp_id = (
            self._track_id_offset + polyp.track_id if polyp.track_id else self._max_polyp_id + 1
        )
        self._max_polyp_id = max(self._max_polyp_id, polyp_id)
        if polyp_id not in self._polyps_by_id:
            self._polyps_by_id[polyp_id] = Sighting(id=polyp_id, first_ms=findings.time_ms)
        sighting = self._polyps_by_id[polyp_id]
        for track_id in polyp.merged_track_ids:
            if merged := self._polyps_by_id.pop(self._track_id_offset + track_id, None):
                _merge_sightings(sighting, merged)
        if polyp.HasField("pathology"):
            sighting.pathology.CopyFrom(polyp.pathology)
        # Ranks readable frames first, then high scores, and then close views.
        width_fraction = (polyp.box.x_max - polyp.box.x_min) / findings.width
        is_readable = findings.quality == pb.QUALITY_OK
        view_score = 2 * is_readable + polyp.score + 0.3 * min(width_fraction, 0.4)
        return self._update_sighting("polyp", sighting, findings, polyp, view_score)

    def _add_bleeding(self, findings: pb.Findings) -> BestDetection | None:
        episode, episodes = self._open_episode, self._summary.bleeding_episodes
        has_time = findings.HasField("time_ms")
        if not (episode and has_time and findings.time_ms - episode.last_ms <= MAX_EPISODE_GAP_MS):
            episode = episodes.add(id=len(episodes) + 1, first_ms=findings.time_ms)
        self._open_episode = episode if has_time else None
        bleeding = findings.bleeding
        return self._update_sighting("bleeding", episode, findings, bleeding, bleeding.score)

    def _update_sighting(
        self,
        kind: FindingKind,
        sighting: Sighting,
        findings: pb.Findings,
        detection: Detection,
        view_score: float,
    ) -> BestDetection | None:
        sighting.last_ms = findings.time_ms
        sighting.frames += 1
        sighting.alerted |= detection.alert
        sighting.presence = decide_sighting_presence(sighting, findings)
        sighting.score = max(sighting.score, detection.score)
        key = kind, sighting.id
        if view_score <= self._best_view_scores.get(key, -1):
            return None
        self._best_view_scores[key] = view_score
        sighting.best_frame_id, sighting.best_ms = findings.frame_id, findings.time_ms
        return BestDetection(key, detection)


def _merge_sightings(kept: Sighting, merged: Sighting) -> None:
    """Adds `merged` to `kept`, which keeps its best frame."""
    # Parts of one polyp that were in view together share their frames.
    is_later = merged.first_ms > kept.last_ms
    kept.frames = kept.frames + merged.frames if is_later else max(kept.frames, merged.frames)
    kept.first_ms = min(kept.first_ms, merged.first_ms)
    kept.score = max(kept.score, merged.score)
    kept.alerted |= merged.alerted
    kept.merged_ids.extend([merged.id, *merged.merged_ids])
