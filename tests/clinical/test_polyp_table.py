import re

import pytest

from endoserve.clinical.polyp_table import read_polyp_table
from endoserve.clinical.surveillance import describe_polyp
from endoserve.errors import BadInputError


@pytest.fixture
def describe_table(tmp_path):
    def write_and_describe(text, *ignored_titles):
        (tmp_path / "polyps.csv").write_text(text)
        table = read_polyp_table(tmp_path / "polyps.csv", (), ignored_titles)
        return [describe_polyp(row.polyp) for row in table.rows]

    return write_and_describe


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size_mm,site,Pathology\n4,sigmoid,cancer", ["4 mm, sigmoid, cancer"]),
        (
            'Size (cm),Location\n"1,2",rectum\n8 mm,rectum',
            [f"{n} mm, rectum, no histology" for n in (12, 8)],
        ),
        ("size_mm,site,histology,count\n4,caecum,HP,3", ["4 mm, caecum, hyperplastic"] * 3),
        (
            "size_mm,site,histology,dysplasia,piecemeal\n4,caecum,HP,n/a,-",
            ["4 mm, caecum, hyperplastic"],
        ),
        (
            "size_mm,site,Empty,Notes,Polyp no.\n4,caecum,,cold snare,1",
            ["4 mm, caecum, no histology"],
        ),
        (
            "size_mm,site,histology,grade\n4,caecum,SSL with dysplasia,high",
            ["4 mm, caecum, sessile serrated, high grade dysplasia"],
        ),
        (
            "size_mm,site,optical_call,confirmed,confidence\n4,rectum,non-adenoma,yes,low",
            ["4 mm, rectum, no histology, optical call uncertain (confirmed)"],
        ),
    ],
)
def test_table_is_read_as_typed(describe_table, text, expected):
    assert describe_table(text) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("size_mm,site,number\n4,rectum,5", "'number' isn't understood; rename it to 'count'"),
        ("size_mm,site,Befund\n4,rectum,Karzinom", "'Befund' isn't understood"),
        ("size_mm,site,\n4,rectum,cancer", "values but no title"),
        ("size_mm,site,Notes\n4,rectum,focus of Carcinoma", "line 2, column 'Notes'"),
        ("size_mm,site,method\n4,rectum,piecemeal EMR", "line 2, column 'method'"),
        ("size_mm,site,histology,pathology\n4,rectum,HP,cancer", "histology appears twice"),
        ("size,site\n1.2,rectum", "line 2, column 'size', '1.2': add its unit"),
        ("size_mm,site,count\n4,rectum,", "line 2: the polyp needs a count"),
        ("size_mm,site,count\n4,rectum,0", "line 2, column 'count'"),
        ("size_mm,site\nn/a,rectum", "line 2: the polyp needs a size"),
        ("size_mm,site,histology,dysplasia\n4,rectum,TA with HGD,low", "different grades"),
        ("size_mm,site\n8-12,rectum\n4,30 cm", "line 3, column 'site', '30 cm': write rectum"),
    ],
)
def test_doubtful_column_or_cell_is_named(describe_table, text, expected_message):
    with pytest.raises(BadInputError, match=re.escape(expected_message)):
        describe_table(text)


def test_ignored_column_is_not_read(describe_table):
    text = "size_mm,site,Ward,Notes\n4,rectum,B,no cancer"
    assert describe_table(text, "ward", "Notes") == ["4 mm, rectum, no histology"]
