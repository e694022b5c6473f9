import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from endoserve.analysis.geometry import xyxy_to_box
from endoserve.frames.frame import Frame
from endoserve.streams.track import Detection
from endoserve.streams.tracking import PolypTracker
from endoserve.v1 import findings_pb2 as pb
from tests.support.samples import render_screen
from tests.support.streams import SMALL_SIZE_WH

FRAME = Frame.from_rgb(render_screen(SMALL_SIZE_WH))


def build_detection(x, y, radius, is_weak):
    box = xyxy_to_box(np.array([x - radius, y - radius, x + radius, y + radius]))
    return Detection(pb.Polyp(box=box), FRAME, is_weak)


DETECTIONS = st.builds(
    build_detection,
    st.sampled_from([220, 260, 300, 400]),
    st.sampled_from([100, 140]),
    st.sampled_from([1, 15, 75]),
    st.booleans(),
)
INTERVALS_MS = st.sampled_from([0, 40, 200, 2000])


@given(st.lists(st.tuples(INTERVALS_MS, st.lists(DETECTIONS, max_size=4)), min_size=8, max_size=20))
def test_no_strong_detection_is_lost_and_no_merged_id_returns(frames):
    tracker, time_ms, merged_ids = PolypTracker(), 0, set()
    for interval_ms, detections in frames:
        time_ms += interval_ms
        assignment = tracker.assign_tracks(detections, time_ms)
        parts = [part for track_parts in assignment.values() for part in track_parts]
        assert len(parts) == len(set(parts))
        assert {item for item in detections if not item.is_weak} <= set(parts)
        track_ids = {track.id for track in assignment}
        merged_ids.update(*(track.merged_ids for track in assignment))
        assert len(track_ids) == len(assignment) and track_ids.isdisjoint({0, *merged_ids})
