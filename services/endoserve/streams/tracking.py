"""Associates polyp detections across frames, so that each lesion has one track.

| a detection that | is assigned to |
| --- | --- |
| is near a live track's predicted position | that track, one detection each |
| is left over, and lies inside a matched track | that track, as a part of a split outline |
| is weak | a track that it overlaps and that has no other detection, or else none |
| looks like exactly one recent track that is out of view | that track |
| is none of these | a new track |

A doubtful case gives two tracks: a clinician can merge them, but would not notice a wrong merge.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from endoserve.arrays import Array
from endoserve.streams.alerts import ALERT_DELAY_MS
from endoserve.streams.appearance import MIN_SIMILARITY, compute_similarity
from endoserve.streams.track import (
    MAX_SPLIT_MS,
    Detection,
    Track,
    compute_area,
    compute_containment,
)

MIN_CONTAINMENT = 0.5  # the fraction of a box that must be inside another, to be a part of it
MAX_WEAK_MS = 3000  # after its last strong detection, weak ones continue a track for this long
MAX_RETURN_MS = 30_000  # after a longer absence, a similar polyp is a new one
REIDENTIFICATION_WINDOW_MS = 1000  # a new track is compared with earlier ones for this long

type Assignment = dict[Track, list[Detection]]  # a track's first detection is its main part


class PolypTracker:
    """Holds a stream's recent tracks, and assigns detections to them."""

    def __init__(self, first_track_id: int = 1) -> None:
        self._tracks: list[Track] = []
        self._next_track_id = first_track_id

    def list_live_tracks(self, time_ms: float) -> list[Track]:
        """Returns the tracks that can be matched by position at `time_ms`."""
        return [track for track in self._tracks if track.is_live(time_ms)]

    def apply_camera_shift(self, shift_xy: Array) -> None:
        """Moves every track's predicted position by `shift_xy`."""
        for track in self._tracks:
            track.apply_camera_shift(shift_xy)

    def assign_tracks(self, detections: list[Detection], time_ms: float) -> Assignment:
        """Returns the detections of each track in view. Only weak detections can be omitted."""
        self._tracks = [
            track
            for track in self._tracks
            if track.is_live(time_ms)
            or (track.has_alerted and time_ms - track.last_seen_ms <= MAX_RETURN_MS)
        ]
        strong = [detection for detection in detections if not detection.is_weak]
        assignment = _match_detections(self.list_live_tracks(time_ms), strong, time_ms)
        matched = [parts[0] for parts in assignment.values()]
        for detection in sorted(strong, key=lambda item: -compute_area(item.box)):
            if detection not in matched:
                self._assign_unmatched(assignment, detection, time_ms)
        self._assign_weak(assignment, [item for item in detections if item.is_weak], time_ms)
        self._reidentify_tracks(assignment, time_ms)
        for track in self._tracks:
            track.record_detections(assignment.get(track, []), time_ms)
            if not track.id:
                track.id, self._next_track_id = self._next_track_id, self._next_track_id + 1
        self._update_covered_tracks(assignment, time_ms)
        return assignment

    def _assign_unmatched(
        self, assignment: Assignment, detection: Detection, time_ms: float
    ) -> None:
        """Adds `detection` to the track of which it is a part, or else starts a track."""
        for track, parts in assignment.items():
            enclosing_boxes = [part.box for part in parts] + track.list_enclosing_boxes(time_ms)
            if compute_containment(detection.box, np.array(enclosing_boxes)) >= MIN_CONTAINMENT:
                parts.append(detection)
                return
        self._tracks.append(Track(detection.box, time_ms, time_ms))
        assignment[self._tracks[-1]] = [detection]

    def _assign_weak(self, assignment: Assignment, weak: list[Detection], time_ms: float) -> None:
        tracks = [
            track
            for track in self.list_live_tracks(time_ms)
            if track not in assignment
            and time_ms - track.alert_timer.last_detected_ms <= MAX_WEAK_MS
        ]
        for track, parts in _match_detections(tracks, weak, time_ms).items():
            if compute_containment(parts[0].box, track.get_predicted_boxes()):
                assignment[track] = parts

    def _reidentify_tracks(self, assignment: Assignment, time_ms: float) -> None:
        """Replaces each new track in `assignment` by the one earlier track that it looks like."""
        for track, parts in list(assignment.items()):
            if time_ms - track.first_seen_ms > REIDENTIFICATION_WINDOW_MS:
                continue
            # Two tracks that were in view at the same time are different polyps.
            matches = [
                earlier
                for earlier in self._tracks
                if earlier.has_alerted
                and earlier.last_seen_ms < track.first_seen_ms
                and earlier not in assignment
                and compute_similarity(parts[0].descriptor, earlier.descriptors) >= MIN_SIMILARITY
            ]
            if len(matches) == 1:
                assignment[matches[0]] = assignment.pop(track)
                self._merge_tracks(matches[0], track)

    def _update_covered_tracks(self, assignment: Assignment, time_ms: float) -> None:
        """Handles each undetected track that lies inside another track's outline.

        It stays live, so that it keeps its id if the outline splits again. If it was separate
        only briefly, and has been covered for longer than that, it was a part of the other polyp.
        """
        for track in self.list_live_tracks(time_ms):
            if track in assignment:
                continue
            boxes = track.get_predicted_boxes()
            for other in assignment:
                if compute_containment(boxes, other.box) >= MIN_CONTAINMENT:
                    break
            else:
                track.covered_since_ms = None
                continue
            track.last_seen_ms = time_ms
            if track.covered_since_ms is None:
                track.covered_since_ms = time_ms
            separate_ms = track.last_detected_ms - track.first_seen_ms
            covered_ms = time_ms - track.covered_since_ms
            if separate_ms <= MAX_SPLIT_MS and covered_ms >= 2 * separate_ms + ALERT_DELAY_MS:
                self._merge_tracks(other, track)

    def _merge_tracks(self, kept: Track, removed: Track) -> None:
        kept.merge_track(removed)
        self._tracks.remove(removed)


def _match_detections(
    tracks: list[Track], detections: list[Detection], time_ms: float
) -> Assignment:
    """Returns the one-to-one assignment with the lowest cost."""
    if not tracks or not detections:
        return {}
    distances = np.array(
        [[track.compute_distance(item.box, time_ms) for item in detections] for track in tracks]
    )
    # A brief or stale track must not take the detection of an established one.
    penalties = [
        [0.5 * (not track.has_alerted) + min((time_ms - track.last_detected_ms) / 1000, 0.5)]
        for track in tracks
    ]
    # Pairs that cannot match have equal costs, so that they do not influence the pairs that can.
    costs = np.where(distances < 1, distances + penalties, 2)
    return {
        tracks[track_index]: [detections[detection_index]]
        for track_index, detection_index in zip(*linear_sum_assignment(costs), strict=True)
        if distances[track_index, detection_index] < 1
    }
