import json

import pytest

from endoserve.errors import BadInputError
from endoserve.evaluation.video_labels import LabeledBox, read_video_labels
from endoserve.evaluation.video_metrics import VideoScore, compute_video_metrics
from endoserve.v1 import findings_pb2 as pb
from tests.support.samples import (
    get_polyp_xy,
    pan_view,
    render_clean_screen,
    render_screen,
    write_video,
)
from tests.support.streams import SMALL_SIZE_WH, build_findings, summarize_findings

HEADER = "frame,x_min,y_min,x_max,y_max"


def build_polyp(track_id, x, alert=True, merged_track_ids=()):
    return pb.Polyp(
        track_id=track_id,
        center=pb.Point(x=x, y=5),
        alert=alert,
        merged_track_ids=merged_track_ids,
    )


def test_metrics_count_lesions_tracks_and_false_alerts():
    boxes = [
        LabeledBox(frame=0, x_min=f"{x}", y_min="0", x_max=f"{x + 10}", y_max="10", lesion=name)
        for name, x in (("found", 0), ("missed", 20))
    ]
    polyps_by_frame = [
        [],
        [build_polyp(1, 5, alert=False), build_polyp(2, 90, alert=False)],
        [build_polyp(1, 5), build_polyp(3, 70)],
        [build_polyp(4, 5)],
        [build_polyp(1, 5, merged_track_ids=[4])],
        [build_polyp(5, 5)],
    ]
    frames = [
        build_findings(100 * index, polyps=polyps) for index, polyps in enumerate(polyps_by_frame)
    ]
    score = VideoScore(summarize_findings(frames).build_summary())
    for findings in frames:
        score.add_frame(findings, boxes)
    metrics = compute_video_metrics([score])
    assert (metrics.lesion_sensitivity, metrics.frame_sensitivity) == (0.5, 5 / 12)
    assert (metrics.first_alert_ms, metrics.tracks_per_lesion) == (200, 2)
    assert (metrics.alerted_tracks, metrics.brief_tracks, metrics.false_alerts) == (3, 1, 1)
    assert metrics.false_alerts_per_minute == pytest.approx(120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n0,5,5,1,9", "line 2.*greater than x_min"),
        (f"{HEADER}\n-1,1,1,9,9", "line 2.*frame"),
        (f"{HEADER}\n0,1,1,9,9\n0,20,20,30,30", "line 3.*own name"),
        (f"{HEADER},lesion\n0,1,1,9,9,a\n1,1,1,9,9,", "line 3.*lesion is empty"),
        ("frame,x,y\n0,1,1", "no header"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, text, message):
    (tmp_path / "clip.csv").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_video_labels(tmp_path / "clip.csv")


def test_labels_may_have_semicolons_and_decimal_commas(tmp_path):
    (tmp_path / "clip.csv").write_text(f"{HEADER.replace(',', ';')}\n3;1,5;1;9;9")
    assert [box.x_min for box in read_video_labels(tmp_path / "clip.csv")[3]] == [1.5]


def write_clip(path, rgb, frame_count):
    return write_video(path, [pan_view(rgb, 2 * index, 0) for index in range(frame_count)])


def test_command_scores_labeled_and_polyp_free_videos(call_cli, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", render_screen(SMALL_SIZE_WH), 6)
    clean = write_clip(tmp_path / "clean.mp4", render_clean_screen(SMALL_SIZE_WH), 2)
    x, y = get_polyp_xy(SMALL_SIZE_WH)
    rows = [f"{index},{x - 40},{y - 40},{x + 40},{y + 40}" for index in range(6)]
    (tmp_path / "clip.csv").write_text("\n".join([HEADER, *rows]))
    output = call_cli("evaluate", clip, clean, "--json")
    result = json.loads(output.out)
    total = result["total"]
    assert (total["frames"], total["alerted_tracks"], total["false_alerts"]) == (8, 1, 0)
    assert (total["frame_sensitivity"], total["first_alert_ms"]) == (1, 160)
    assert result["videos"][str(clean)]["lesion_sensitivity"] is None
    assert "clean.mp4 is scored as polyp-free" in output.err
    assert "false_alerts_per_minute" in call_cli("evaluate", clean).out


def test_command_rejects_labels_that_do_not_fit_the_video(call_cli, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", render_clean_screen(SMALL_SIZE_WH), 2)
    (tmp_path / "clip.csv").write_text(f"{HEADER}\n2,1,1,9,9")
    assert "got 2 frames" in call_cli("evaluate", clip, expected_status=1).err
    mixed = call_cli("evaluate", clip, tmp_path / "clip.csv", expected_status=1)
    assert "clip.csv: expected a video" in mixed.err
