import copy

import pytest

from endoserve.errors import BadInputError
from endoserve.serialization.protobuf import format_json
from endoserve.studies.inputs import InputFailure
from endoserve.studies.review import apply_review, compute_findings_id
from endoserve.studies.review_file import parse_review, read_review
from endoserve.studies.surveillance_advice import HISTORY_LABELS
from endoserve.v1 import summary_pb2
from endoserve.v1.review_pb2 import Review
from endoserve.v1.summary_pb2 import Conclusion
from endoserve.v1.surveillance_pb2 import History
from tests.support.studies import (
    CECUM,
    LARGE_ADENOMA,
    OUTSIDE_BODY,
    UNREADABLE,
    build_polyp_fields,
    build_review,
    build_study,
)

# Polyps 1 and 2 alerted, and 3 did not.
POLYP_FRAMES = [build_polyp_fields(1), {}, build_polyp_fields(2), build_polyp_fields(3, False)]


def confirm_polyp(polyp_id, details=LARGE_ADENOMA):
    return {"id": polyp_id, "decision": "DECISION_CONFIRMED", "details": details}


def reject_polyp(polyp_id, **fields):
    return {"id": polyp_id, "decision": "DECISION_REJECTED", **fields}


def merge_polyp(polyp_id, target_id, **fields):
    return {"id": polyp_id, "decision": "DECISION_MERGED", "merged_into": target_id, **fields}


def review_polyps(*entries, frames=POLYP_FRAMES, **fields):
    return apply_review(build_study(frames), build_review(polyps=entries, **fields))


def test_no_review_gives_the_summarys_conclusions():
    reviewed = apply_review(build_study(POLYP_FRAMES))
    assert reviewed.conclusions["polyp"] == reviewed.summary.polyp_conclusion
    assert reviewed.conclusions["bleeding"] == reviewed.summary.bleeding_conclusion
    assert not reviewed.is_reviewed and reviewed.interval is None


@pytest.mark.parametrize(
    ("entries", "presence", "present_count", "possible_count"),
    [
        ([], "PRESENT", 2, 1),
        ([confirm_polyp(3)], "PRESENT", 3, 0),
        ([merge_polyp(2, 1)], "PRESENT", 1, 1),
        ([merge_polyp(1, 2), merge_polyp(2, 3)], "PRESENT", 1, 0),
        ([reject_polyp(1), reject_polyp(2)], "POSSIBLE", 0, 1),
        ([reject_polyp(1), merge_polyp(2, 1), reject_polyp(3)], "ABSENT", 0, 0),
    ],
)
def test_decisions_change_the_conclusion(entries, presence, present_count, possible_count):
    reviewed = review_polyps(*entries)
    assert reviewed.conclusions["polyp"] == Conclusion(
        presence=f"PRESENCE_{presence}", present_count=present_count, possible_count=possible_count
    )
    assert reviewed.summary.polyp_conclusion.present_count == 2


def test_rejecting_every_polyp_does_not_clear_an_unreadable_study():
    reviewed = review_polyps(reject_polyp(1), frames=[build_polyp_fields(1), UNREADABLE])
    assert reviewed.conclusions["polyp"].presence == summary_pb2.PRESENCE_INDETERMINATE


def test_merged_polyps_count_once_in_the_interval():
    small_adenoma = copy.copy(LARGE_ADENOMA)
    small_adenoma.size_mm = 4
    first, second, third = (confirm_polyp(polyp_id, small_adenoma) for polyp_id in (1, 2, 3))
    assert review_polyps(first, second, third).interval.text == "3-5 years"
    assert review_polyps(first, merge_polyp(2, 1), third).interval.text == "7-10 years"


def test_missed_polyp_follows_the_highest_id_and_sets_the_interval():
    reviewed = review_polyps(
        *map(reject_polyp, (1, 2, 3)), missed_polyps=[{"details": LARGE_ADENOMA}]
    )
    assert reviewed.lesions["polyp"][-1].label == "Polyp 4"
    assert reviewed.conclusions["polyp"].present_count == 1
    assert (reviewed.interval.text, reviewed.interval.caveats) == ("3 years", ())


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([], "confirm or reject polyp 2"),
        ([confirm_polyp(2, {})], "polyp 2 needs a size and a site"),
        ([reject_polyp(2), {"id": 3, "details": LARGE_ADENOMA}], "confirm or reject polyp 3"),
        (
            [confirm_polyp(2, {"size_mm": 25, "site": "SITE_RECTUM"})],
            "polyp 2 is 20 mm or more: say whether it was piecemeal",
        ),
    ],
)
def test_missing_answer_gives_no_interval_and_names_the_lesion(entries, expected):
    interval = review_polyps(reject_polyp(1), *entries).interval
    assert (interval.text, interval.response) == (f"no interval: {expected}", None)


def test_models_prediction_never_replaces_the_histology():
    details = {"size_mm": 4, "site": "SITE_RECTUM"}
    interval = review_polyps(reject_polyp(1), confirm_polyp(2, details)).interval
    assert interval.text == "await histology" and interval.response.rule.startswith("polyp 2:")


def test_unanswered_history_is_named_in_words():
    assert set(HISTORY_LABELS) == set(History.DESCRIPTOR.fields_by_name)
    text = review_polyps(frames=[{}], history={"baseline": True}).interval.text
    assert text.startswith("no interval: the history lacks caecum reached") and "_" not in text


def test_interval_states_an_incomplete_examination_and_unreviewed_detections():
    study = build_study([{}, build_polyp_fields(1, alert=False)])
    study.add_failure(InputFailure("video.dcm", "the video is truncated"))
    incomplete_caveat, brief_caveat = apply_review(study, build_review()).interval.caveats
    assert "incomplete" in incomplete_caveat and "not reviewed" in brief_caveat


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"polyps": [reject_polyp(9)]}, "names polyp 9"),
        ({"bleeding_episodes": [reject_polyp(1)]}, "names bleeding episode 1"),
        ({"polyps": [reject_polyp(1), confirm_polyp(1)]}, "polyp 1 is reviewed twice"),
        ({"polyps": [merge_polyp(1, 2), merge_polyp(2, 1)]}, "merged into itself"),
        ({"polyps": [merge_polyp(1, 9)]}, "merged into another polyp"),
        ({"polyps": [reject_polyp(1, merged_into=2)]}, "its decision is not merged"),
        ({"polyps": [reject_polyp(1, details=LARGE_ADENOMA)]}, "rejected, but has a histology"),
        ({"polyps": [merge_polyp(1, 2, details=LARGE_ADENOMA)]}, "another histology"),
        ({"polyps": [{"id": 1, "decision": 9}]}, "decision has the undefined value 9"),
        ({"missed_polyps": [{"details": {"size_mm": float("nan")}}]}, "size of polyp 4"),
        ({"missed_polyps": [{"time_ms": -1}]}, "time of polyp 4"),
        ({"caecum_ms": 60_000}, "within the recording, 0 to 0.6 s; got 60.0 s"),
        ({"date": "01/02/2026"}, "YYYY-MM-DD"),
        ({"findings_id": "0123"}, "made for other findings"),
    ],
)
def test_contradictory_review_is_refused(fields, message):
    with pytest.raises(BadInputError, match=message):
        apply_review(build_study(POLYP_FRAMES), Review(**fields))


def test_findings_id_depends_on_the_study_and_its_sightings_but_not_its_name():
    findings_id = compute_findings_id(build_study(POLYP_FRAMES))
    assert apply_review(build_study(POLYP_FRAMES, "upload"), Review(findings_id=findings_id))
    assert compute_findings_id(build_study(POLYP_FRAMES[::-1])) != findings_id
    assert compute_findings_id(build_study(POLYP_FRAMES, StudyInstanceUID="2.25.9")) != findings_id


def test_withdrawal_time_runs_from_the_clinicians_mark_to_the_last_frame_inside_the_body():
    frames = [OUTSIDE_BODY] * 5 + [CECUM] * 2 + [{}] * 3 + [CECUM] * 6 + [{}] * 5 + [OUTSIDE_BODY]
    study = build_study(frames)
    times = apply_review(study).times
    assert (times.start_ms, times.suggested_caecum_ms, times.end_ms) == (1000, 2000, 4000)
    assert times.withdrawal_ms is None
    assert apply_review(study, Review(caecum_ms=2500)).times.withdrawal_ms == 1500
    assert apply_review(build_study([OUTSIDE_BODY] * 2)).times is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_review_is_read_unchanged(encoding):
    review = build_review(polyps=[confirm_polyp(1)], reviewer="Dr Müller", caecum_ms=0)
    content = format_json(review).replace("\\u00fc", "ü").encode(encoding)
    assert parse_review(content) == review


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must be a JSON object"),
        (b"[]", "must be a JSON object"),
        (b'{"polyps": [', "not a valid review"),
        (b'{"polyp": []}', 'no field named "polyp"'),
        (b'{"polyps": [], "polyps": []}', "duplicate key polyps"),
        (b'{"reviewer": "M\xfcller"}', "not a valid review"),
        (b'{"date": "2026-02-30"}', "YYYY-MM-DD"),
    ],
)
def test_invalid_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "review.json").write_bytes(content)
    with pytest.raises(BadInputError, match=f"review.json: .*{message}"):
        read_review(tmp_path / "review.json")
