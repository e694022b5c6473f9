"""`endoserve pivi` reproduces the pathology paper's tables from their counts."""

import json

import pytest

HEADER = "procedure,size_mm,site,optical_call,histology,baseline\n"


@pytest.fixture
def run_pivi(call_cli, tmp_path):
    def run_on_procedures(procedures, *options):
        lines = (
            f"{index},{polyp}\n" for index, polyps in enumerate(procedures) for polyp in polyps
        )
        (tmp_path / "pivi.csv").write_text(HEADER + "".join(lines))
        return call_cli("pivi", tmp_path / "pivi.csv", *options).out

    return run_on_procedures


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((107, 38, 12, 434), [0.90, 0.92, 0.74, 0.97, 0.92]),
        ((167, 60, 16, 443), [0.91, 0.88, 0.74, 0.97, 0.89]),
    ],
    ids=["table 2", "table 3"],
)
def test_diagnose_and_leave_matches_paper(run_pivi, counts, expected):
    cells = ("adenoma,TA", "adenoma,HP", "non-adenoma,TA", "non-adenoma,HP")
    included = [
        [f"4,rectum,{cell},"]
        for cell, count in zip(cells, counts, strict=True)
        for _ in range(count)
    ]
    excluded = [
        ["6,rectum,non-adenoma,TA,"],
        ["4,caecum,non-adenoma,TA,"],
        ["4,rectum,uncertain,TA,"],
    ] * 20
    result = json.loads(run_pivi(included + excluded, "--json"))
    names = ("sensitivity", "specificity", "ppv", "npv", "accuracy")
    assert [round(result[name]["value"], 2) for name in names] == expected
    assert result["diagnose_and_leave"] == "met"


def test_resect_and_discard_matches_paper_table_5(run_pivi):
    procedures = []
    for baseline, larger_polyp_count, counts in (("yes", 0, (9, 139, 5)), ("no", 2, (1, 117, 1))):
        larger_polyps = [f"7,caecum,,TA,{baseline}"] * larger_polyp_count
        for cell, count in zip(("adenoma,HP", "adenoma,TA", "non-adenoma,TA"), counts, strict=True):
            procedures += [[f"4,rectum,{cell},{baseline}", *larger_polyps]] * count
    output = run_pivi(procedures)
    assert "94.1% (256 of 272; 95% interval 90.7% to 96.3%)" in output
    assert "shortened: 10; lengthened: 6" in output


def test_discarded_cancer_counts_against_both_tests(run_pivi):
    result = json.loads(run_pivi([["4,rectum,non-adenoma,cancer,"]], "--json"))
    assert result["npv"]["value"] == 0
    assert result["lengthened"] == 1
    assert result["resect_and_discard"] == "not met"


def test_only_high_confidence_calls_replace_histology(call_cli, tmp_path):
    (tmp_path / "pivi.csv").write_text(
        "procedure,size_mm,site,optical_call,histology,confidence\n"
        "a,4,rectum,non-adenoma,HP,High\n"
        "b,4,rectum,non-adenoma,TA,low\n"
        "c,4,rectum,non-adenoma,TA,\n"
        "d,4,rectum,non-adenoma,not retrieved,high\n"
    )
    result = json.loads(call_cli("pivi", tmp_path / "pivi.csv", "--json").out)
    for name in ("npv", "agreement"):
        assert (result[name]["count"], result[name]["total"]) == (1, 1)
    assert (result["polyps"], result["low_confidence"], result["not_retrieved"]) == (4, 2, 1)


def test_procedure_number_shared_by_two_patients_is_rejected(call_cli, tmp_path):
    (tmp_path / "pivi.csv").write_text(
        "patient,procedure,size_mm,site,optical_call,histology\n"
        "a,1,4,rectum,adenoma,TA\nb,1,4,rectum,adenoma,TA\n"
    )
    assert "line 3" in call_cli("pivi", tmp_path / "pivi.csv", expected_status=1).err
