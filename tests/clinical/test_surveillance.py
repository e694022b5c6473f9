import pytest
from hypothesis import given
from hypothesis import strategies as st

from endoserve.clinical.guidelines import HISTORY_RULES
from endoserve.clinical.surveillance import recommend_interval
from endoserve.errors import BadInputError
from endoserve.v1 import surveillance_pb2 as pb

AVERAGE_RISK_HISTORY = {rule.question: not rule.answer for rule in HISTORY_RULES}
SCREENING_TEXT = "return to screening (10 years where there is no screening programme)"
REFERRAL = "3 years; also refer for genetic counselling"
OUTSIDE, AWAIT = "outside this guideline", "await histology"


def build_polyp(histology, size_mm=4, site="ASCENDING", dysplasia=None, **fields):
    """Return a list of one polyp, so that test cases can add and multiply polyps."""
    dysplasia = dysplasia or ("LOW_GRADE" if "ADENOMA" in histology else "NONE")
    report = {"histology": f"HISTOLOGY_{histology}", "dysplasia": f"DYSPLASIA_{dysplasia}"}
    return [pb.RemovedPolyp(size_mm=size_mm, site=f"SITE_{site}", **report, **fields)]


def build_optical_polyp(call, size_mm=4, site="ASCENDING", confirmed=True):
    fields = {"optical_call": f"PATHOLOGY_LABEL_{call}", "confirmed": confirmed}
    return [pb.RemovedPolyp(size_mm=size_mm, site=f"SITE_{site}", **fields)]


def recommend_all(polyps, **history):
    return [
        recommend_interval(
            pb.RecommendIntervalRequest(
                guideline=guideline, history=AVERAGE_RISK_HISTORY | history, polyps=polyps
            )
        )
        for guideline in (pb.GUIDELINE_USMSTF_2020, pb.GUIDELINE_ESGE_2020, pb.GUIDELINE_PAPER)
    ]


def format_intervals(polyps, **history):
    return tuple(
        response.text.replace(SCREENING_TEXT, "10").removesuffix(" years")
        for response in recommend_all(polyps, **history)
    )


TA, SSL, HP = "TUBULAR_ADENOMA", "SESSILE_SERRATED", "HYPERPLASTIC"


@pytest.mark.parametrize(
    ("polyps", "expected"),
    [
        ([], ("10", "10", "10")),
        (build_polyp("NORMAL", 12), ("10", "10", "10")),
        (build_polyp(HP, site="RECTUM") * 20, ("10", "10", "10")),
        (build_polyp(HP, site="RECTUM") * 21, (OUTSIDE, OUTSIDE, "10")),
        (build_polyp(HP), ("10", "10", "5")),
        (build_polyp(HP, 10), ("3-5", "3", "3")),
        (build_polyp(TA, 9.9) * 2, ("7-10", "10", "5")),
        (build_polyp(TA) * 3, ("3-5", "10", "3")),
        (build_polyp(TA) * 4, ("3-5", "10", "3")),
        (build_polyp(TA) * 5, ("3", "3", "3")),
        (build_polyp(TA) * 10, ("3", REFERRAL, "1 year")),
        (build_polyp(TA) * 9, ("3", "3", "3")),
        (build_polyp(TA) * 11, ("1 year", REFERRAL, "1 year")),
        (build_polyp(TA, 10), ("3", "3", "3")),
        (build_polyp("VILLOUS_ADENOMA"), ("3", "10", "5")),
        (build_polyp("TUBULOVILLOUS_ADENOMA"), ("3", "10", "5")),
        (build_polyp(TA, dysplasia="HIGH_GRADE"), ("3", "3", "5")),
        (build_polyp(SSL) * 2, ("5-10", "10", "5")),
        (build_polyp(SSL) * 3, ("3-5", "10", "3")),
        (build_polyp(SSL) * 5, ("3", "10", "3")),
        (build_polyp(SSL) * 11, (OUTSIDE, "10", "1 year")),
        (build_polyp(SSL, 10), ("3", "3", "3")),
        (build_polyp(SSL, dysplasia="LOW_GRADE"), ("3", "3", "5")),
        (build_polyp(SSL, 10) * 2 + build_polyp(SSL, 6) * 3, (OUTSIDE,) * 3),
        (build_polyp("TRADITIONAL_SERRATED_ADENOMA"), ("3", "3", "5")),
        (build_polyp(TA) + build_polyp(SSL), ("5-10", "10", "5")),
        (build_polyp(TA, 20, piecemeal=True), ("6 months", "3-6 months", "1 year")),
        (build_polyp(TA, 20, piecemeal=False), ("3", "3", "1 year")),
        (build_polyp("CANCER") + build_optical_polyp("UNCERTAIN"), (OUTSIDE,) * 3),
        (build_polyp(TA, dysplasia="UNSPECIFIED"), (AWAIT, AWAIT, "5")),
        (build_polyp(TA, dysplasia="UNGRADED"), (AWAIT, AWAIT, "5")),
        (build_polyp(SSL, dysplasia="UNGRADED"), ("3", "3", "5")),
        (build_polyp("NOT_RETRIEVED", dysplasia="UNSPECIFIED"), (OUTSIDE,) * 3),
        (build_optical_polyp("NON_ADENOMA", site="LEFT_COLON"), ("5-10", "10", "5")),
        (build_optical_polyp("ADENOMA", 5), ("7-10", "10", "5")),
        (build_optical_polyp("NON_ADENOMA", site="SIGMOID"), ("10", "10", "10")),
        (build_optical_polyp("NON_ADENOMA", site="DESCENDING"), ("5-10", "10", "5")),
        (build_optical_polyp("ADENOMA", 5.1), (AWAIT,) * 3),
        (build_optical_polyp("NON_ADENOMA", confirmed=False), (AWAIT,) * 3),
        (build_optical_polyp("UNCERTAIN") + build_polyp(TA), (AWAIT,) * 3),
    ],
)
def test_interval_matches_each_guideline(polyps, expected):
    assert format_intervals(polyps) == expected


@pytest.mark.parametrize("question", AVERAGE_RISK_HISTORY)
def test_history_field_is_required_and_changes_result(question):
    paper_intervals = {
        "baseline": "5",
        "family_cancer_history": "5",
        "hereditary_syndrome": "1 year",
    }
    assert format_intervals([], **{question: not AVERAGE_RISK_HISTORY[question]}) == (
        OUTSIDE,
        OUTSIDE,
        paper_intervals.get(question, OUTSIDE),
    )
    with pytest.raises(BadInputError, match=question):
        format_intervals([], **{question: None})


@pytest.mark.parametrize(
    "polyps",
    [
        build_polyp(TA, 0),
        build_polyp(TA, float("nan")),
        build_polyp(TA, site="UNSPECIFIED"),
        build_polyp(TA, 25),
    ],
)
def test_size_site_and_piecemeal_are_required(polyps):
    with pytest.raises(BadInputError, match="polyp 1"):
        format_intervals(polyps)


POLYPS = st.builds(
    build_polyp,
    st.sampled_from([name.removeprefix("HISTOLOGY_") for name in pb.Histology.keys()[1:-2]]),
    st.floats(1, 30),
    st.sampled_from(["RECTUM", "CAECUM"]),
    piecemeal=st.booleans(),
)


@given(st.lists(POLYPS, max_size=12), POLYPS)
def test_additional_polyp_never_lengthens_interval(polyp_lists, additional):
    polyps = [polyp for (polyp,) in polyp_lists]
    for before, after in zip(
        recommend_all(polyps), recommend_all(polyps + additional), strict=True
    ):
        assert after.min_months <= before.min_months and after.max_months <= before.max_months


def test_only_esge_returns_low_risk_patient_to_screening():
    usmstf, esge, paper = recommend_all([])
    assert (esge.text, esge.min_months, esge.return_to_screening) == (SCREENING_TEXT, 120, True)
    assert (usmstf.text, usmstf.return_to_screening, paper.text) == ("10 years", False, "10 years")
    assert not recommend_all(build_polyp(TA, 10))[1].return_to_screening


@pytest.mark.parametrize(
    ("other_polyps", "expected_text"),
    [
        (build_polyp(TA, 25, piecemeal=True), "3-6 months"),
        (build_polyp("CANCER"), OUTSIDE),
        (build_optical_polyp("UNCERTAIN"), AWAIT),
    ],
)
def test_esge_referral_accompanies_any_advice(other_polyps, expected_text):
    esge = recommend_all(build_polyp(TA) * 10 + other_polyps)[1]
    assert esge.genetic_referral
    assert esge.text == f"{expected_text}; also refer for genetic counselling"


def test_confirmed_optical_call_classifies_polyp_that_was_not_retrieved():
    polyps = build_optical_polyp("ADENOMA")
    polyps[0].histology = pb.HISTOLOGY_NOT_RETRIEVED
    assert format_intervals(polyps) == ("7-10", "10", "5")
