import pytest

from endoserve.streams import account
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.summary_pb2 import PRESENCE_ABSENT, PRESENCE_INDETERMINATE
from tests.support.streams import build_findings, summarize_findings

UNREADABLE = pb.ANALYSIS_STATUS_UNREADABLE


def summarize_times(times_ms, **fields):
    return summarize_findings(build_findings(time_ms, **fields) for time_ms in times_ms)


def test_truncated_recording_is_measured_against_its_full_duration():
    summarizer = summarize_times(range(0, 7000, 40))
    summarizer.account.add_omission("a.mkv", "truncated", 57_000)
    summary = summarizer.build_summary()
    assert summary.polyp_coverage.analysed == pytest.approx(7 / 64)
    assert not summary.complete and not summary.coverage_is_upper_bound
    assert [(item.name, item.cause) for item in summary.omissions] == [("a.mkv", "truncated")]


def test_omission_of_unknown_duration_makes_coverage_an_upper_bound():
    summarizer = summarize_times(range(0, 7000, 40))
    summarizer.account.add_omission("a.ts", "truncated")
    summary = summarizer.build_summary()
    assert summary.coverage_is_upper_bound and summary.polyp_coverage.analysed < 1


@pytest.mark.parametrize("gap_ms", [400, 1600, 20_000])
@pytest.mark.parametrize("is_reported", [False, True])
def test_gap_is_counted_exactly_once(gap_ms, is_reported):
    summarizer = summarize_times([*range(0, 400, 40), *range(400 + gap_ms, 800 + gap_ms, 40)])
    if is_reported:
        summarizer.account.add_omission("a.mkv", "no frames", gap_ms, is_gap=True)
    summary = summarizer.build_summary()
    assert summary.polyp_coverage.not_analysed == pytest.approx(gap_ms / (800 + gap_ms))
    assert summary.complete != is_reported


def test_reported_gap_that_the_times_do_not_show_is_counted():
    summarizer = summarize_times(range(0, 400, 40))
    summarizer.account.add_omission("a.mkv", "starts late", 600, is_gap=True)
    assert summarizer.build_summary().polyp_coverage.not_analysed == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("times_ms", "fields"),
    [
        (range(0, 10_000, 1000), {}),
        ([0, 30, 70, 100, 230, 260, 290], {}),
        ([0, 30, 60, 90, 590, 1090, 1120], {"modality": MODALITY_CAPSULE}),
    ],
    ids=["low rate", "jitter", "adaptive capsule rate"],
)
def test_ordinary_intervals_are_not_gaps(times_ms, fields):
    assert summarize_times(times_ms, **fields).build_summary().polyp_coverage.analysed == 1


def test_frames_with_the_same_time_weigh_equally():
    frames = [build_findings(0, UNREADABLE), *map(build_findings, (0, 80, 120))]
    assert summarize_findings(frames).build_summary().polyp_coverage.unreadable == 0.25


def test_unreadable_stills_count_beside_a_recording():
    frames = [*map(build_findings, range(0, 2000, 40)), *[build_findings(None, UNREADABLE)] * 2]
    assert summarize_findings(frames).build_summary().polyp_coverage.unreadable == 0.5


@pytest.mark.parametrize(
    ("inside_count", "presence"), [(2, PRESENCE_ABSENT), (0, PRESENCE_INDETERMINATE)]
)
def test_time_outside_the_body_is_excluded(inside_count, presence):
    outside = build_findings(None, UNREADABLE, quality=pb.QUALITY_OUTSIDE_BODY)
    summary = summarize_findings([outside] * 6 + [build_findings()] * inside_count).build_summary()
    assert summary.polyp_coverage.outside_body == 6 / (6 + inside_count)
    assert summary.polyp_coverage.analysed == bool(inside_count)
    assert summary.polyp_conclusion.presence == presence


def test_failed_frames_are_one_omission_with_a_count():
    summary = summarize_times([0, 40, 80], status=pb.ANALYSIS_STATUS_FAILED).build_summary()
    assert [(item.cause, item.count) for item in summary.omissions] == [("a model failed", 3)]


def test_omission_list_is_bounded_and_holds_valid_text():
    summarizer = summarize_findings([])
    for index in range(account.MAX_OMISSION_COUNT + 50):
        summarizer.account.add_omission(f"latin\udce9 {index}.jpg", "damaged")
    omissions = summarizer.build_summary().omissions
    assert len(omissions) == account.MAX_OMISSION_COUNT + 1
    assert (omissions[0].name, omissions[-1].count) == ("latin\\udce9 0.jpg", 50)
