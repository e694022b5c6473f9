from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator

from endoserve.errors import BadInputError
from endoserve.serialization.cells import normalize_millimeters
from endoserve.serialization.tables import read_table


class PolypRow(BaseModel):
    size_mm: Annotated[float, BeforeValidator(normalize_millimeters)]
    histology: str = "unknown"


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(content):
        (tmp_path / "polyps.csv").write_bytes(content)
        table = read_table(tmp_path / "polyps.csv", ["size_mm"])
        return [row for _, row in table.parse_rows(PolypRow)]

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "text",
    [
        "size_mm,histology\n4.5,adénome\n7,\n",
        "size_mm,histology\r4.5,adénome\r7",
        'Polyps, 2026\r\n\r\n"Size (mm)"; Histology;Notes\r\n4,5 mm;adénome;x\r\n;;\r\n7\r\n',
        'size_mm;histology;notes\n4.5;"adénome" ;"two\nlines"\n7;;"sigmoid,"',
        "histology\tsize_mm\nadénome\t4.5\t\n\t7\n",
    ],
)
def test_equivalent_files_give_same_rows(read_rows, text, encoding):
    rows = read_rows(text.encode(encoding))
    assert [(row.size_mm, row.histology) for row in rows] == [(4.5, "adénome"), (7, "unknown")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "no header with the column size_mm"),
        (b"size_mm,histology\n4,ad\xe9nome\n", "save it as 'CSV UTF-8'"),
        ("size_mm\n4\n".encode("utf-16"), "save it as 'CSV UTF-8'"),
        (b"size_mm,Size mm\n", "the column size_mm appears twice"),
        (b"size_mm,histolgy\n", "rename the column 'histolgy' to 'histology'"),
        (b"size_mm,histology\n4,5,adenoma\n", "line 2: expected 2 cells; got 3"),
        (b"size_mm\n4\nlarge\n", r"line 3: size_mm: .*number.*\(got 'large'\)"),
        (b"size_mm\n" + b"4" * 200_000, "line 2: invalid CSV"),
        (
            b'size_mm,histology\n4,"adenoma\n5,adenoma\n',
            "line 2: invalid CSV: a quote is never closed",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause(read_rows, content, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        read_rows(content)


def test_missing_header_error_names_only_missing_columns(tmp_path):
    (tmp_path / "polyps.csv").write_text("Title\nSize (mm);Place\n4;rectum\n")
    with pytest.raises(BadInputError, match=r"no header with the column site$"):
        read_table(tmp_path / "polyps.csv", ["size_mm", "site"])
    table = read_table(tmp_path / "polyps.csv", ["size_mm", "site"], {"place": "site"})
    assert [(column.name, column.title) for column in table.columns][1] == ("site", "Place")
    assert table.records[0].source.endswith("line 3")
