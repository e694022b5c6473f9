import pytest

from endoserve.clinical.polyp_cells import parse_histology, parse_site, parse_size_mm
from endoserve.errors import BadInputError
from endoserve.v1 import surveillance_pb2 as pb


@pytest.mark.parametrize(
    ("text", "expected_mm"),
    [
        ("4", 4),
        ("10,5 MM", 10.5),
        ("1.2 cm", 12),
        (".5cm", 5),
        ("<5", 4.9),
        ("<= 5 mm", 5),
        ("diminutive", 5),
        ("<1 cm", 9.9),
        ("6-9", 9),
        ("10 to 15 mm", 15),
        ("≥20", 20),
        ("~7", 7),
        ("about 7", 7),
        ("4.333333", 4.333),
        ("1.25E+01", 12.5),
    ],
)
def test_size_is_read_as_typed(text, expected_mm):
    assert parse_size_mm(text) == expected_mm


@pytest.mark.parametrize(
    "text", ["8-12", "≤10", ">5", ">10", "3 x 4", "0", "-4", "nan", "03-Apr", "45000"]
)
def test_ambiguous_or_impossible_size_is_rejected(text):
    with pytest.raises(BadInputError):
        parse_size_mm(text)


@pytest.mark.parametrize(
    ("text", "site"),
    [
        ("Right colon", "RIGHT_COLON"),
        ("left", "LEFT_COLON"),
        ("Cecum", "CAECUM"),
        ("recto-sigmoid", "SIGMOID"),
        ("distal transverse colon", "TRANSVERSE"),
    ],
)
def test_site_is_read_as_typed(text, site):
    assert parse_site(text) == pb.Site.Value(f"SITE_{site}")


@pytest.mark.parametrize(
    ("text", "histology", "dysplasia"),
    [
        ("Tubular adenoma with low-grade dysplasia", "TUBULAR_ADENOMA", "LOW_GRADE"),
        ("TVA (HGD)", "TUBULOVILLOUS_ADENOMA", "HIGH_GRADE"),
        ("high grade villous adenoma", "VILLOUS_ADENOMA", "HIGH_GRADE"),
        ("sessile serrated lesion without dysplasia", "SESSILE_SERRATED", "NONE"),
        ("SSL, no dysplasia", "SESSILE_SERRATED", "NONE"),
        ("SSA/P with dysplasia", "SESSILE_SERRATED", "UNGRADED"),
        ("SSL-D", "SESSILE_SERRATED", "UNGRADED"),
        ("inflammatory polyp", "NORMAL", "UNSPECIFIED"),
        ("Invasive adenocarcinoma", "CANCER", "UNSPECIFIED"),
        ("Not retrieved", "NOT_RETRIEVED", "UNSPECIFIED"),
    ],
)
def test_histology_is_read_with_its_grade(text, histology, dysplasia):
    assert parse_histology(text) == (
        pb.Histology.Value(f"HISTOLOGY_{histology}"),
        pb.Dysplasia.Value(f"DYSPLASIA_{dysplasia}"),
    )


@pytest.mark.parametrize(
    "text", ["adenoma", "?SSL", "TA x3", "TA with focal carcinoma", "no cancer", "TA, no HGD"]
)
def test_partly_understood_histology_is_rejected(text):
    with pytest.raises(BadInputError):
        parse_histology(text)
