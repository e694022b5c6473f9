import json

import pytest

from endoserve.clinical.guidelines import HISTORY_RULES

HISTORY_OPTIONS = [
    f"--{rule.question.replace('_', '-')}={'no' if rule.answer else 'yes'}"
    for rule in HISTORY_RULES
]


@pytest.mark.parametrize(
    "table",
    [
        "size_mm,site,histology,dysplasia\n10.5,caecum,tubular_adenoma,low_grade\n",
        "\ufeffPolyps, room 2\r\n\r\nSize (mm);Site;Histology;Dysplasia;Notes\r\n"
        "10,5 mm;Cecum;Tubular adenoma;LGD;x\r\n;;;;\r\n",
        'sep=\t\nsite\tSIZE MM\thistology\tdysplasia\n" Ascending colon "\t10.5\tTA\tlow\n',
    ],
)
def test_spreadsheet_csv_dialects_give_same_interval(call_cli, tmp_path, table):
    (tmp_path / "polyps.csv").write_bytes(table.encode())
    output = call_cli(
        "surveillance",
        tmp_path / "polyps.csv",
        "--guideline",
        "usmstf-2020",
        "--json",
        *HISTORY_OPTIONS,
    )
    response = json.loads(output.out)
    assert (response["text"], response["rule"]) == ("3 years", "an adenoma of 10 mm or more")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("size_mm,site\n", "--no-polyps"),
        ("size,place\n4,rectum\n", "no header with the column site"),
        ("size_mm,site\nlarge,rectum\n", "line 2, column 'size_mm', 'large': write"),
        ("size_mm,site\n25,rectum\n", "line 2: the polyp is 20 mm or more"),
        ("size_mm,site,baseline\n4,rectum,no\n", "line 2: the column baseline contradicts"),
        ("patient,size_mm,site\na,4,rectum\nb,4,rectum\n", "line 3: the column 'patient'"),
        ("size_mm,site\n4,5,rectum\n", "line 2: expected 2 cells; got 3"),
        ("size_mm,site,histology\n4,rectum,adenoma\n", "write tubular adenoma"),
        ("size_mm,site,histolgy\n4,rectum,cancer\n", "rename the column"),
        ("procedure,size_mm,site\na,4,rectum\nb,4,rectum\n", "several procedures"),
    ],
)
def test_invalid_table_gives_no_interval(call_cli, tmp_path, table, cause):
    (tmp_path / "polyps.csv").write_text(table)
    output = call_cli(
        "surveillance",
        tmp_path / "polyps.csv",
        "--guideline",
        "esge-2020",
        *HISTORY_OPTIONS,
        expected_status=1,
    )
    assert cause in output.err and not output.out


def test_history_options_are_required(call_cli):
    command = "surveillance", "--no-polyps", "--guideline", "usmstf-2020"
    assert call_cli(*command, *HISTORY_OPTIONS).out.startswith("10 years\nRule")
    assert "--complete-to-caecum" in call_cli(*command, *HISTORY_OPTIONS[1:], expected_status=2).err


def test_output_describes_polyps_and_names_unused_columns(call_cli, tmp_path):
    (tmp_path / "polyps.csv").write_text(
        "Size,Location,Pathology,Count,Ward\n1.2 cm,right colon,TVA with HGD,2,B\n"
    )
    options = "--guideline=esge-2020", "--ignore-column=ward", *HISTORY_OPTIONS
    output = call_cli("surveillance", tmp_path / "polyps.csv", *options)
    description = "12 mm, right colon, tubulovillous adenoma, high grade dysplasia"
    assert output.out.splitlines()[2:] == [f"Polyp 1: {description}", f"Polyp 2: {description}"]
    assert "columns not used: Ward" in output.err
