"""Reads CSV files, as spreadsheets and text editors save them."""

import csv
import difflib
import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from endoserve.errors import BadInputError
from endoserve.serialization.cells import normalize_keyword
from endoserve.serialization.validation import prefix_input_errors

_DELIMITERS = ",;\t|"
_MIN_MISSPELLING_SIMILARITY = 0.8

type _NumberedLines = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Column:
    """A column's normalized name, and its title as typed."""

    name: str
    title: str


@dataclass(frozen=True)
class Record:
    """A row's position, as "FILE, line N", and its non-empty cells."""

    source: str
    cells: list[tuple[Column, str]]


@dataclass(frozen=True)
class Table:
    """A CSV file's columns, and its non-blank rows."""

    path: Path
    columns: list[Column]
    records: list[Record]

    def has_column(self, name: str) -> bool:
        """Returns whether a column has this normalized name."""
        return any(column.name == name for column in self.columns)

    def validate_unique_columns(self, names: Iterable[str]) -> None:
        """Raises BadInputError if two columns have the same one of `names`."""
        for name in names:
            titles = [repr(column.title) for column in self.columns if column.name == name]
            if len(titles) > 1:
                raise BadInputError(
                    f"{self.path}: the column {name} appears twice, as {titles[0]} and {titles[1]}"
                )

    def parse_rows[RowT: BaseModel](self, row_type: type[RowT]) -> list[tuple[str, RowT]]:
        """Returns each record's source and validated row. An empty cell leaves its field unset."""
        self.validate_unique_columns(row_type.model_fields)
        # A misspelled column would otherwise be read as a column of empty cells.
        missing_names = [name for name in row_type.model_fields if not self.has_column(name)]
        for column in self.columns:
            if column.name not in row_type.model_fields and (
                name := find_similar_name(column.name, missing_names)
            ):
                raise BadInputError(
                    f"{self.path}: rename the column {column.title!r} to {name!r}, or remove it"
                )
        rows = []
        for record in self.records:
            values = {column.name: cell for column, cell in record.cells}
            with prefix_input_errors(record.source):
                rows.append((record.source, row_type.model_validate(values)))
        return rows


def read_table(
    path: Path, required_columns: Collection[str], aliases: Mapping[str, str] | None = None
) -> Table:
    """Reads the table whose header is the first line that names all of `required_columns`.

    `aliases` maps other normalized titles to column names.
    """
    columns, lines = _find_header(path, required_columns, aliases or {})
    records = []
    for line_number, cells in lines:
        source = f"{path}, line {line_number}"
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise BadInputError(f"{source}: expected {len(columns)} cells; got {len(cells)}")
        stripped_cells = zip(columns, map(str.strip, cells), strict=False)
        if filled_cells := [(column, cell) for column, cell in stripped_cells if cell]:
            records.append(Record(source, filled_cells))
    return Table(path, columns, records)


def find_similar_name(name: str, candidates: Iterable[str]) -> str | None:
    """Returns the candidate of which `name` is probably a misspelling, if there is one."""
    matches = difflib.get_close_matches(name, candidates, n=1, cutoff=_MIN_MISSPELLING_SIMILARITY)
    return matches[0] if matches else None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None


def _parse_lines(path: Path, text: str, delimiter: str) -> _NumberedLines:
    # The extra blank line is a record of its own, unless an unclosed quote has consumed it,
    # together with every row after that quote.
    lines = [*io.StringIO(text), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines):
                raise csv.Error("a quote is never closed")
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise BadInputError(f"{path}, line {line_number}: invalid CSV: {error}") from None


def _find_header(
    path: Path, required_columns: Collection[str], aliases: Mapping[str, str]
) -> tuple[list[Column], _NumberedLines]:
    """Returns the header's columns and the lines after it, trying each delimiter in turn."""
    text, fewest_missing = _read_text(path), list(required_columns)
    for delimiter in _DELIMITERS:
        lines = _parse_lines(path, text, delimiter)
        with suppress(BadInputError):  # valid text can be invalid CSV under the wrong delimiter
            for _, titles in lines:
                names = [aliases.get(name, name) for name in map(normalize_keyword, titles)]
                missing = [name for name in required_columns if name not in names]
                if not missing:
                    return list(map(Column, names, map(str.strip, titles), strict=True)), lines
                fewest_missing = min(fewest_missing, missing, key=len)
    noun = "columns" if len(fewest_missing) > 1 else "column"
    raise BadInputError(f"{path}: no header with the {noun} {', '.join(fewest_missing)}")
