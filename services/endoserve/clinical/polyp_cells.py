"""Parses the cells of a polyp table, in the terms that clinicians type.

Each parser raises BadInputError with a sentence that tells a clinician what to write.
"""

# ruff: noqa: E501 (one term a line)

import re
from collections.abc import Mapping

from endoserve.clinical.surveillance import MAX_SIZE_MM
from endoserve.errors import BadInputError
from endoserve.serialization.cells import normalize_keyword
from endoserve.v1 import findings_pb2
from endoserve.v1 import surveillance_pb2 as pb

MAX_POLYP_COUNT = 1000
# The sizes at which a guideline's advice changes. A range of sizes must not contain one.
_SIZE_THRESHOLDS_MM = 10, 20
_OPEN_BOUND_OFFSET_MM = 0.1  # "<5" is read as 4.9 mm
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?)"
_MISSING_VALUES = {
    *("n/a", "na", "n.a.", "#n/a", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?"),
    *("unknown", "unspecified", "pending", "awaited", "not applicable", "not stated"),
}

# Each table maps a value to a regular expression for its spellings, in snake case.
# fmt: off
_SITES = {
    pb.SITE_RECTUM:          r"rectum|rectal",
    pb.SITE_SIGMOID:         r"sigmoid|recto_?sigmoid",
    pb.SITE_DESCENDING:      r"descending",
    pb.SITE_SPLENIC_FLEXURE: r"splenic(_flexure)?",
    pb.SITE_TRANSVERSE:      r"transverse",
    pb.SITE_HEPATIC_FLEXURE: r"hepatic(_flexure)?",
    pb.SITE_ASCENDING:       r"ascending",
    pb.SITE_CAECUM:          r"ca?ec(um|al)|ileo_?ca?ecal_valve",
    pb.SITE_RIGHT_COLON:     r"right|proximal",
    pb.SITE_LEFT_COLON:      r"left",
}
_HISTOLOGIES = {
    pb.HISTOLOGY_TUBULAR_ADENOMA:              r"ta|tubular(_adenoma)?",
    pb.HISTOLOGY_TUBULOVILLOUS_ADENOMA:        r"tva|tubulo_?villous(_adenoma)?",
    pb.HISTOLOGY_VILLOUS_ADENOMA:              r"villous(_adenoma)?",
    pb.HISTOLOGY_SESSILE_SERRATED:             r"ssl|ssp|ssa(_?p)?|sessile_serrated(_adenoma)?",
    pb.HISTOLOGY_TRADITIONAL_SERRATED_ADENOMA: r"tsa|traditional_serrated(_adenoma)?",
    pb.HISTOLOGY_HYPERPLASTIC:                 r"hp|hyperplastic",
    pb.HISTOLOGY_NORMAL:                       r"normal(_colonic)?(_mucosa)?|inflammatory|lymphoid(_aggregate)?",
    pb.HISTOLOGY_CANCER:                       r"((invasive|intramucosal|colorectal)_)?(cancer|(adeno)?carcinoma|malignant)",
    pb.HISTOLOGY_NOT_RETRIEVED:                r"not_(retrieved|recovered)|unretrieved|lost",
}
_GRADES = {
    pb.DYSPLASIA_NONE:       r"(no|without|negative_for)_dysplasia|non_?dysplastic",
    pb.DYSPLASIA_LOW_GRADE:  r"lgd?|low_?grade(_dysplasia)?|(low|mild|moderate)_dysplasia",
    pb.DYSPLASIA_HIGH_GRADE: r"hgd?|high_?grade(_dysplasia)?|(high|severe)_dysplasia",
    pb.DYSPLASIA_UNGRADED:   r"(cytologic(al)?_)?dysplasia|dysplastic",
}
# These are unambiguous only in the dysplasia column.
_SHORT_GRADES = {
    pb.DYSPLASIA_NONE:       r"none|no|nil|absent|negative",
    pb.DYSPLASIA_LOW_GRADE:  r"low|mild|moderate",
    pb.DYSPLASIA_HIGH_GRADE: r"high|severe",
    pb.DYSPLASIA_UNGRADED:   r"yes|present|ungraded",
}
_OPTICAL_CALLS = {
    findings_pb2.PATHOLOGY_LABEL_ADENOMA:     r"adenoma(tous)?|neoplastic",
    findings_pb2.PATHOLOGY_LABEL_NON_ADENOMA: r"non_?(adenoma(tous)?|neoplastic)|hyperplastic",
    findings_pb2.PATHOLOGY_LABEL_UNCERTAIN:   r"uncertain|unsure",
}
_BOOLEANS = {True: r"yes|y|true|t|1|on", False: r"no|n|false|f|0|off"}
_RESECTIONS = {True: r"piecemeal", False: r"en_?bloc"}
_CONFIDENCES = {True: r"high(_confidence)?|hc", False: r"low(_confidence)?|lc"}
# fmt: on


def is_missing(text: str) -> bool:
    """Return whether a cell says that it has no value, as "n/a" does."""
    return " ".join(text.lower().split()) in _MISSING_VALUES


def parse_size_mm(text: str, default_unit: str | None = "mm") -> float:
    """Parse "4", "1,2 cm", "<5" or "6-9 mm". A range gives its upper bound."""
    expression = "".join(text.lower().split()).replace(",", ".").replace("\N{EN DASH}", "-")
    expression = expression.replace("<=", "≤").replace(">=", "≥").replace("diminutive", "≤5mm")
    expression = re.sub(r"^(about|approx\.?)", "~", expression)
    match = re.fullmatch(rf"([<≤>≥~]?){_NUMBER}(?:(?:-|to){_NUMBER})?(mm|cm)?", expression)
    if not match or (match[1] and match[3]):
        raise BadInputError("write one polyp's largest size, such as 4, 4 mm, 1.2 cm or <5")
    if not (unit := match[4] or default_unit):
        raise BadInputError("add its unit, or name the column size_mm or size_cm")
    scale = 10 if unit == "cm" else 1
    low, high = sorted(
        round(float(number) * scale, 3) for number in (match[2], match[3] or match[2])
    )
    if not 0 < high <= MAX_SIZE_MM:
        raise BadInputError(f"a size must be above 0 and up to {MAX_SIZE_MM} mm")
    offset = _OPEN_BOUND_OFFSET_MM if match[1] in ("<", ">") else 0
    size_mm = high
    if match[1] in ("<", "≤"):
        low, high = 0, high - offset
        size_mm = high
    elif match[1] in (">", "≥"):
        low, high = low + offset, MAX_SIZE_MM
        size_mm = low
    for threshold in _SIZE_THRESHOLDS_MM:
        if low < threshold <= high:
            raise BadInputError(f"the advice changes at {threshold} mm, so write the measured size")
    return round(size_mm, 3)


def parse_count(text: str) -> int:
    """Parse the number of identical polyps that a row stands for."""
    if not (match := re.fullmatch(r"x?(\d{1,4})(\.0)?", text)) or not (
        1 <= int(match[1]) <= MAX_POLYP_COUNT
    ):
        raise BadInputError(f"write a whole number of polyps, from 1 to {MAX_POLYP_COUNT}")
    return int(match[1])


def parse_site(text: str) -> pb.Site.ValueType:
    """Parse a segment of the colon, such as "Ascending colon"."""
    keyword = _normalize_term(text).removesuffix("_colon")
    keyword = re.sub(r"^(proximal|mid|distal|upper|lower)_", "", keyword)
    if (site := _find_value(_SITES, keyword)) is None:
        raise BadInputError(
            "write rectum, sigmoid, descending, splenic flexure, transverse, hepatic flexure, "
            "ascending, caecum, right colon or left colon"
        )
    return site


def parse_histology(text: str) -> tuple[pb.Histology.ValueType, pb.Dysplasia.ValueType]:
    """Parse a histology and any grade beside it, such as "tubular adenoma with LGD"."""
    keyword = re.sub(r"^(ssl|ssa_?p?|ssp)_?d$", r"\1_dysplasia", _normalize_term(text))
    for histology, histology_pattern in _HISTOLOGIES.items():
        name = rf"(?:{histology_pattern})(?:_polyp|_lesion)?"
        if re.fullmatch(name, keyword):
            return histology, pb.DYSPLASIA_UNSPECIFIED
        for grade, pattern in _GRADES.items():
            if re.fullmatch(rf"{name}_(?:with_)?(?:{pattern})|(?:{pattern})_{name}", keyword):
                return histology, grade
    raise BadInputError(
        "write tubular adenoma, tubulovillous adenoma, villous adenoma, sessile serrated, "
        "traditional serrated adenoma, hyperplastic, inflammatory, normal, cancer or not retrieved"
    )


def parse_dysplasia(text: str) -> pb.Dysplasia.ValueType:
    """Parse a grade of dysplasia."""
    return _parse_term(text, "write none, low grade or high grade", _GRADES, _SHORT_GRADES)


def parse_optical_call(text: str) -> findings_pb2.PathologyLabel.ValueType:
    """Parse an optical diagnosis."""
    return _parse_term(text, "write adenoma, non-adenoma or uncertain", _OPTICAL_CALLS)


def parse_confidence(text: str) -> bool:
    """Return whether an optical diagnosis was made with high confidence."""
    return _parse_term(text, "write high or low", _CONFIDENCES)


def parse_boolean(text: str) -> bool:
    """Parse yes or no."""
    return _parse_term(text, "write yes or no", _BOOLEANS)


def parse_piecemeal(text: str) -> bool:
    """Return whether a resection was piecemeal."""
    return _parse_term(text, "write yes or no", _BOOLEANS, _RESECTIONS)


def _parse_term[T](text: str, instruction: str, *tables: Mapping[T, str]) -> T:
    keyword = _normalize_term(text).removesuffix("_polyp")
    for table in tables:
        if (value := _find_value(table, keyword)) is not None:
            return value
    raise BadInputError(instruction)


def _normalize_term(text: str) -> str:
    if "?" in text:  # "?SSL" is a query, which normalizing would turn into a diagnosis
        raise BadInputError("remove the question mark, or leave the cell empty")
    return normalize_keyword(text)


def _find_value[T](table: Mapping[T, str], keyword: str) -> T | None:
    return next((value for value, pattern in table.items() if re.fullmatch(pattern, keyword)), None)
