import json

import pytest

from endoserve.reports.dicom import build_dicom_results
from endoserve.reports.fhir import build_fhir_bundle
from endoserve.reports.formatting import format_study_results
from endoserve.reports.html import render_report
from endoserve.studies.inputs import InputFailure
from tests.support.studies import (
    LARGE_ADENOMA,
    OUTSIDE_BODY,
    UNREADABLE,
    build_polyp_fields,
    build_review,
    build_study,
)

CODES = {"Present": "52101004", "Suspected": "415684004", "Absent": "272519000"}


@pytest.mark.parametrize("study_name", ["clean", "dark", "truncated"])
def test_only_an_analyzed_study_is_exported_as_absent(exported, study_name):
    is_clear = study_name == "clean"
    report = exported.read_dicom(study_name, "sr")
    assert ("'Absent'" in str(report)) == is_clear
    assert report.CompletionFlag == ("PARTIAL" if study_name == "truncated" else "COMPLETE")
    assert ('"Absent"' in json.dumps(exported.read_fhir(study_name))) == is_clear
    assert ("none found" in exported.read_html(study_name)) == is_clear


def render_outputs(study, review=None):
    """Returns the HTML report, the FHIR bundle and the SR's values, as text."""
    *_, report = build_dicom_results(study, review)
    return [
        "".join(render_report(study, review)),
        json.dumps(build_fhir_bundle(study, review)),
        " ".join(str(element.value) for element in report.iterall() if element.VR != "SQ"),
    ]


def list_codes(text):
    return [name for name, code in CODES.items() if code in text]


@pytest.mark.parametrize(
    ("frames", "expected_text", "expected_codes"),
    [
        ([{}] * 9 + [UNREADABLE], "none found in the 90% analysed", ["Absent"]),
        ([{}] * 11 + [UNREADABLE] * 9, "indeterminate (partly unreadable; 55% analysed)", []),
        ([OUTSIDE_BODY], "indeterminate (never inside the body)", []),
        (
            [build_polyp_fields(1, alert=False), UNREADABLE],
            "possible: 1 brief detection (partly unreadable; 50% analysed)",
            ["Suspected"],
        ),
        (
            [build_polyp_fields(1), build_polyp_fields(2, alert=False)],
            "1 polyp; also 1 brief detection",
            ["Present", "Suspected", "Absent"],  # the bleeding is absent
        ),
    ],
)
def test_every_output_states_the_conclusion(frames, expected_text, expected_codes):
    study = build_study(frames)
    page, bundle, report = render_outputs(study)
    assert format_study_results(study.build_summary())[0] == expected_text
    assert all(expected_text in text for text in (page, bundle, report))
    assert list_codes(bundle) == list_codes(report) == expected_codes


def test_every_output_names_the_omissions_and_gives_no_percentage():
    study = build_study([{}] * 3)
    study.add_failure(InputFailure("/data/Doe/cut.ts", "the video ends early"))
    study.separate_inputs = ["/data/Doe/other.mp4"]
    page, bundle, report = render_outputs(study)
    for text in (page.partition("</style>")[2], bundle, report):
        assert "cut.ts: the video ends early" in text and "other.mp4" in text
        assert "%" not in text and "none found" not in text
    assert "Doe" not in bundle + report


def test_added_polyp_appears_under_no_all_clear():
    review = build_review(missed_polyps=[{"details": LARGE_ADENOMA}])
    page, bundle, report = render_outputs(build_study([{}] * 3), review)
    for text in (bundle, report):
        assert "Polyps after review: 1 polyp. By the models: no detection." in text
    assert "none found" not in page.partition(">Bleeding<")[0]
    for text in (page, bundle, report):
        assert "added: 15 mm, sigmoid, tubular adenoma" in text and "3 years" in text


def test_rejected_polyp_is_not_coded_present():
    review = build_review(polyps=[{"id": 1, "decision": "DECISION_REJECTED"}])
    _, bundle, report = render_outputs(build_study([build_polyp_fields(1), {}]), review)
    for text in (bundle, report):
        assert "Polyps after review: none found. By the models: 1 polyp." in text
        assert list_codes(text) == ["Absent"]
