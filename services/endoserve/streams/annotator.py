"""Adds to a frame's findings what depends on the stream's earlier frames."""

from functools import partial

from endoserve.analysis.layout_cache import LayoutCache
from endoserve.analysis.pipeline import FrameAnalysis
from endoserve.analysis.status import is_pathology_trusted, mark_frozen
from endoserve.analysis.stream_state import StreamState
from endoserve.frames.frame import Frame
from endoserve.models.card import ModelCard
from endoserve.streams.alerts import AlertTimer
from endoserve.streams.motion import MotionEstimator
from endoserve.streams.outlines import join_polyps
from endoserve.streams.track import Detection, Track
from endoserve.streams.tracking import PolypTracker
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE


class StreamAnnotator:
    """Gives a stream's findings one polyp for each track, alerts, and `QUALITY_FROZEN`."""

    def __init__(self, pathology_card: ModelCard | None, first_track_id: int = 1) -> None:
        self._pathology_card = pathology_card
        self._tracker = PolypTracker(first_track_id)
        self._motion = MotionEstimator()
        self._bleeding_timer = AlertTimer()
        self._layout_cache = LayoutCache()

    def build_stream_state(self, time_ms: float) -> StreamState:
        """Returns the state with which the pipeline should analyze the frame at `time_ms`."""
        return StreamState(partial(self._needs_pathology, time_ms), self._layout_cache)

    def annotate_findings(self, analysis: FrameAnalysis) -> None:
        """Updates `analysis.findings` in place. Call it in stream order, with `time_ms` set."""
        findings = analysis.findings
        has_changed = self._motion.detect_change(analysis.frame, findings.time_ms)
        if has_changed and self._tracker.list_live_tracks(findings.time_ms):
            self._tracker.apply_camera_shift(self._motion.estimate_shift_xy())
        self._annotate_polyps(analysis, has_changed)

        self._bleeding_timer.record_detection(findings.bleeding.detected, findings.time_ms)
        if findings.bleeding.detected:
            findings.bleeding.alert = self._bleeding_timer.is_alerting

        # A capsule at rest sends a constant image, which is not a fault.
        can_freeze = findings.quality == pb.QUALITY_OK and findings.modality != MODALITY_CAPSULE
        if can_freeze and self._motion.is_frozen(findings.time_ms):
            mark_frozen(findings)

    def _needs_pathology(self, time_ms: float, polyp: pb.Polyp, frame: Frame) -> bool:
        """Returns False if every track that `polyp` may belong to has a recent, settled result."""
        box = Detection(polyp, frame).box
        pools = [
            track.pathology_pool
            for track in self._tracker.list_live_tracks(time_ms)
            if track.compute_distance(box, time_ms) < 1
        ]
        return not pools or any(pool.needs_sample(time_ms) for pool in pools)

    def _annotate_polyps(self, analysis: FrameAnalysis, has_changed: bool) -> None:
        findings, frame = analysis.findings, analysis.frame
        detections = [Detection(polyp, frame) for polyp in findings.polyps]
        detections += [Detection(polyp, frame, is_weak=True) for polyp in analysis.weak_polyps]
        # A repeated image is no new evidence.
        is_new_evidence = has_changed and is_pathology_trusted(findings.models)
        polyps = []
        for track, parts in self._tracker.assign_tracks(detections, findings.time_ms).items():
            polyp = join_polyps([part.polyp for part in parts])
            polyp.track_id, polyp.alert = track.id, track.has_alerted
            polyp.merged_track_ids[:] = track.merged_ids
            size_wh = findings.width, findings.height
            track.outline_filter.smooth_outline(polyp, size_wh, findings.time_ms)
            if is_new_evidence and polyp.HasField("pathology"):
                probability = polyp.pathology.adenoma_probability
                track.pathology_pool.add_sample(probability, findings.time_ms)
            self._set_pooled_pathology(polyp, track)
            polyps.append(polyp)
        del findings.polyps[:]
        findings.polyps.extend(sorted(polyps, key=lambda polyp: -polyp.score))

    def _set_pooled_pathology(self, polyp: pb.Polyp, track: Track) -> None:
        card = self._pathology_card
        if card and (pathology := track.pathology_pool.update_pathology(card)):
            polyp.pathology.CopyFrom(pathology)
