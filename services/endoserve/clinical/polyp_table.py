"""Reads a table of polyps. A column that could change an interval is understood or refused."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from endoserve.clinical import polyp_cells
from endoserve.clinical.guidelines import HISTORY_RULES
from endoserve.clinical.surveillance import MIN_PIECEMEAL_SIZE_MM
from endoserve.errors import BadInputError
from endoserve.serialization.cells import normalize_keyword
from endoserve.serialization.tables import Column, Record, Table, find_similar_name, read_table
from endoserve.serialization.validation import prefix_input_errors, raise_input_errors
from endoserve.v1 import surveillance_pb2 as pb
from endoserve.v1.findings_pb2 import PATHOLOGY_LABEL_UNCERTAIN, PATHOLOGY_LABEL_UNSPECIFIED

_HISTORY_COLUMNS = [rule.question for rule in HISTORY_RULES]
_PARSERS: dict[str, Callable[[str], Any]] = {
    "size_mm": polyp_cells.parse_size_mm,
    "site": polyp_cells.parse_site,
    "histology": polyp_cells.parse_histology,
    "dysplasia": polyp_cells.parse_dysplasia,
    "optical_call": polyp_cells.parse_optical_call,
    "confidence": polyp_cells.parse_confidence,
    "confirmed": polyp_cells.parse_boolean,
    "piecemeal": polyp_cells.parse_piecemeal,
    "count": polyp_cells.parse_count,
    **dict.fromkeys(_HISTORY_COLUMNS, polyp_cells.parse_boolean),
}
# Other titles of each column, in snake case.
_SYNONYMS = {
    "size_mm": [
        f"{name}{unit}"
        for name in ("size", "polyp_size", "diameter")
        for unit in ("", "_mm", "_in_mm", "_cm", "_in_cm")
    ],
    "site": ["location", "segment", "polyp_site", "polyp_location", "colon_segment"],
    "histology": ["pathology", "histopathology", "histo", "histology_result", "pathology_result"],
    "dysplasia": ["grade", "dysplasia_grade", "grade_of_dysplasia"],
    "optical_call": ["optical", "optical_diagnosis", "optical_prediction"],
    "confidence": ["optical_confidence", "confidence_level"],
    "count": ["quantity", "polyp_count", "number_of_polyps", "no_of_polyps"],
    "procedure": ["procedure_id", "procedure_number", "procedure_no"],
    "complete_to_caecum": ["complete_to_cecum"],
}
_ALIASES = {title: name for name, titles in _SYNONYMS.items() for title in titles}
_ID_SUFFIX = r"(_(id|number|no|name))?"
# Columns that identify a patient or a procedure, and so have one value for each procedure.
_IDENTITY_COLUMNS = re.compile(
    rf"(procedure|patient|exam|examination|case|study|accession){_ID_SUFFIX}|mrn|name|dob|"
    r"date_of_birth|(nhs|hospital)_(number|no)|((procedure|exam|examination)_)?date"
)
# Columns that no rule reads. Their text is still searched for `_CLINICAL_TERMS`.
_UNUSED_COLUMNS = re.compile(
    rf"(polyp|lesion|jar|pot|specimen){_ID_SUFFIX}|notes?|comments?|remarks?|endoscopist|"
    r"pathologist|hospital|room|age|sex|gender|morphology|paris|light_source|image|"
    r"(resection_)?(method|technique)|(adenoma_)?probability"
)
_CLINICAL_TERMS = re.compile(
    r"cancer|carcinom|malignan|invasi|tumou?r|neoplas|dysplas|grade|adenom|villous|serrated|"
    r"piecemeal|incomplete|inadequate|poor|residual|margin|retriev|polyps|polyposis|lynch|famil|"
    r"colitis|crohn|multiple|\bnot\b|\b(ca|crc|hgd|tva|tsa|ss[lap]|fap|ibd|pemr|x ?\d+|\d+ ?x)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PolypRow:
    """One polyp, and what its row says about its procedure."""

    source: str
    polyp: pb.RemovedPolyp
    history: dict[str, bool]
    identifiers: dict[Column, str]
    is_low_confidence: bool

    @property
    def procedure(self) -> str:
        """The `procedure` cell, or an empty string."""
        return next((v for column, v in self.identifiers.items() if column.name == "procedure"), "")


@dataclass(frozen=True)
class PolypTable:
    """A row for each polyp, and the titles of the columns that were not used."""

    rows: list[PolypRow]
    unused_titles: list[str]


def read_polyp_table(
    path: Path, required_columns: Collection[str] = (), ignored_titles: Collection[str] = ()
) -> PolypTable:
    """Read a polyp table, which needs a size, a site and `required_columns`.

    Raises BadInputError, naming each line and column, for anything that is not understood, except
    in the columns `ignored_titles`.
    """
    table = read_table(path, ["size_mm", "site", *required_columns], _ALIASES)
    ignored_keywords = set(map(normalize_keyword, ignored_titles))
    ignored = {c for c in table.columns if normalize_keyword(c.title) in ignored_keywords}
    records = [
        Record(record.source, [cell for cell in record.cells if cell[0] not in ignored])
        for record in table.records
    ]
    used_table = Table(path, [column for column in table.columns if column not in ignored], records)
    _validate_columns(used_table)
    rows: list[PolypRow] = []
    messages: list[str] = []
    for record in records:
        rows += _parse_record(record, used_table, messages)
    raise_input_errors(messages)
    unused_titles = [
        column.title
        for column in table.columns
        if column.title and (column in ignored or _UNUSED_COLUMNS.fullmatch(column.name))
    ]
    return PolypTable(rows, unused_titles)


def validate_single_procedure(rows: Sequence[PolypRow]) -> None:
    """Raise BadInputError if the rows name two patients, procedures or dates."""
    first_values: dict[Column, str] = {}
    for row in rows:
        for column, value in row.identifiers.items():
            if first_values.setdefault(column, value) != value:
                raise BadInputError(
                    f"{row.source}: the column {column.title!r} differs from an earlier line's, so "
                    "these polyps are from several procedures or patients; give one at a time"
                )


def validate_interval_rows(rows: Sequence[PolypRow], history: dict[str, bool]) -> None:
    """Raise BadInputError unless the rows are one complete procedure that agrees with `history`."""
    validate_single_procedure(rows)
    for row in rows:
        if row.polyp.size_mm >= MIN_PIECEMEAL_SIZE_MM and not row.polyp.HasField("piecemeal"):
            raise BadInputError(
                f"{row.source}: the polyp is {MIN_PIECEMEAL_SIZE_MM} mm or more, so write yes or "
                "no in a column named piecemeal"
            )
        for question, answer in row.history.items():
            if answer != history[question]:
                option = "--" + question.replace("_", "-")
                raise BadInputError(f"{row.source}: the column {question} contradicts {option}")


def _validate_columns(table: Table) -> None:
    table.validate_unique_columns([*_PARSERS, "procedure"])
    filled_columns = {column for record in table.records for column, _ in record.cells}
    for column in table.columns:
        if column not in filled_columns or _is_known_column(column):
            continue
        if not column.title:
            raise BadInputError(f"{table.path}: a column has values but no title; give it one")
        if column.name in ("", "n", "no", "nr", "num", "number"):
            fix = "rename it to 'count' if it counts polyps, or to 'polyp_id' if it numbers them"
        elif name := find_similar_name(column.name, [*_PARSERS, *_ALIASES]):
            fix = f"rename the column to {_ALIASES.get(name, name)!r} if it means that"
        else:
            fix = "rename it to one of size_mm, site, histology, dysplasia, piecemeal and count"
        raise BadInputError(
            f"{table.path}: the column {column.title!r} isn't understood; {fix}. "
            f"If it can't affect the interval, pass --ignore-column {column.title!r}"
        )


def _is_known_column(column: Column) -> bool:
    patterns = _IDENTITY_COLUMNS, _UNUSED_COLUMNS
    return column.name in _PARSERS or any(pattern.fullmatch(column.name) for pattern in patterns)


def _parse_record(record: Record, table: Table, messages: list[str]) -> list[PolypRow]:
    """Return a row for each polyp of a record, or append the record's errors to `messages`."""
    values: dict[str, Any] = {}
    cells = [(column, text) for column, text in record.cells if not polyp_cells.is_missing(text)]
    error_count = len(messages)
    for column, text in cells:
        try:
            with prefix_input_errors(f"{record.source}, column {column.title!r}, {text!r:.60}"):
                values[column.name] = _parse_cell(column, text)
        except BadInputError as error:
            messages.append(str(error))
    for name in ("size_mm", "site", *["count"] * table.has_column("count")):
        if not any(column.name == name for column, _ in cells):
            messages.append(f"{record.source}: the polyp needs a {name.removesuffix('_mm')}")
    histology, grade = values.get("histology", (0, 0))
    grades = {grade, values.get("dysplasia", 0)} - {0}
    if len(grades) > 1 and pb.DYSPLASIA_NONE not in grades:
        grades.discard(pb.DYSPLASIA_UNGRADED)
    if len(grades) > 1:
        messages.append(f"{record.source}: the histology and the dysplasia give different grades")
    if len(messages) > error_count:
        return []
    optical_call = values.get("optical_call", PATHOLOGY_LABEL_UNSPECIFIED)
    # Where confidence is recorded, only a high-confidence optical call replaces histology.
    is_low_confidence = bool(
        optical_call and table.has_column("confidence") and not values.get("confidence")
    )
    polyp = pb.RemovedPolyp(
        size_mm=values["size_mm"],
        site=values["site"],
        histology=histology,
        dysplasia=grades.pop() if grades else pb.DYSPLASIA_UNSPECIFIED,
        optical_call=PATHOLOGY_LABEL_UNCERTAIN if is_low_confidence else optical_call,
        confirmed=values.get("confirmed", False),
        piecemeal=values.get("piecemeal"),
    )
    history = {question: values[question] for question in _HISTORY_COLUMNS if question in values}
    identifiers = {c: text for c, text in cells if _IDENTITY_COLUMNS.fullmatch(c.name)}
    row = PolypRow(record.source, polyp, history, identifiers, is_low_confidence)
    return [row] * int(values.get("count", 1))


def _parse_cell(column: Column, text: str) -> Any:
    if column.name == "size_mm":
        unit = normalize_keyword(column.title).rpartition("_")[2]
        return polyp_cells.parse_size_mm(text, unit if unit in ("mm", "cm") else None)
    if column.name in _PARSERS:
        return _PARSERS[column.name](text)
    if _UNUSED_COLUMNS.fullmatch(column.name) and (term := _CLINICAL_TERMS.search(text)):
        raise BadInputError(
            f"this column isn't read, but {term[0]!r} could change the interval; record it in its "
            f"own column or option, and then pass --ignore-column {column.title!r}"
        )
    return text
