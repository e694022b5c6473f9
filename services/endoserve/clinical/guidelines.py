"""The surveillance guidelines, as tables. Where several rules apply, the shortest interval wins."""

# ruff: noqa: E501 (one rule a line, as in the guidelines' own tables)

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from endoserve.v1 import surveillance_pb2 as pb

MONTHS_PER_YEAR = 12
UNLIMITED = math.inf
NO_INTERVAL = None  # the guideline does not cover the case


@dataclass(frozen=True)
class ClassifiedPolyp:
    """A polyp whose type is known, from histology or from an accepted optical diagnosis."""

    size_mm: float
    is_proximal: bool  # to the sigmoid colon
    histology: pb.Histology.ValueType
    dysplasia: pb.Dysplasia.ValueType
    is_piecemeal: bool


class Action(Enum):
    """Advice that accompanies a rule's interval."""

    RETURN_TO_SCREENING = auto()  # only if the rule gives the shortest interval
    GENETIC_REFERRAL = auto()  # whichever rule gives the shortest interval


type PolypPredicate = Callable[[ClassifiedPolyp], bool]
type IntervalMonths = tuple[int, int]


@dataclass(frozen=True)
class PolypRule:
    """Applies when between `min_count` and `max_count` polyps satisfy `predicate`."""

    finding: str
    predicate: PolypPredicate
    min_count: int
    max_count: float
    months: IntervalMonths | None
    action: Action | None = None

    def is_satisfied_by(self, polyps: list[ClassifiedPolyp]) -> bool:
        """Return whether the rule applies to one procedure's polyps."""
        return self.min_count <= sum(map(self.predicate, polyps)) <= self.max_count


@dataclass(frozen=True)
class HistoryRule:
    """Applies when the History field `question` equals `answer`."""

    question: str
    answer: bool
    finding: str
    usmstf_months: IntervalMonths | None
    esge_months: IntervalMonths | None
    paper_months: IntervalMonths | None

    def get_months(self, guideline: pb.Guideline.ValueType) -> IntervalMonths | None:
        """Return the interval in the guideline's column."""
        return {
            pb.GUIDELINE_USMSTF_2020: self.usmstf_months,
            pb.GUIDELINE_ESGE_2020: self.esge_months,
            pb.GUIDELINE_PAPER: self.paper_months,
        }[guideline]


def match_all(*predicates: PolypPredicate) -> PolypPredicate:
    """Return a predicate that requires all of `predicates`."""
    return lambda polyp: all(predicate(polyp) for predicate in predicates)


def match_any(*predicates: PolypPredicate) -> PolypPredicate:
    """Return a predicate that requires at least one of `predicates`."""
    return lambda polyp: any(predicate(polyp) for predicate in predicates)


def match_histology(*histologies: pb.Histology.ValueType) -> PolypPredicate:
    """Return a predicate that requires one of `histologies`."""
    return lambda polyp: polyp.histology in histologies


def match_dysplasia(*grades: pb.Dysplasia.ValueType) -> PolypPredicate:
    """Return a predicate that requires one of `grades`."""
    return lambda polyp: polyp.dysplasia in grades


def match_min_size(size_mm: float) -> PolypPredicate:
    """Return a predicate that requires a size of `size_mm` or more."""
    return lambda polyp: polyp.size_mm >= size_mm


def convert_years(min_years: int, max_years: int | None = None) -> IntervalMonths:
    """Convert a number or a range of years to a range of months."""
    return min_years * MONTHS_PER_YEAR, (max_years or min_years) * MONTHS_PER_YEAR


_VILLOUS_HISTOLOGIES = pb.HISTOLOGY_TUBULOVILLOUS_ADENOMA, pb.HISTOLOGY_VILLOUS_ADENOMA
ADENOMA_HISTOLOGIES = pb.HISTOLOGY_TUBULAR_ADENOMA, *_VILLOUS_HISTOLOGIES

is_adenoma = match_histology(*ADENOMA_HISTOLOGIES)
is_villous = match_histology(*_VILLOUS_HISTOLOGIES)
is_sessile_serrated = match_histology(pb.HISTOLOGY_SESSILE_SERRATED)
is_traditional_serrated = match_histology(pb.HISTOLOGY_TRADITIONAL_SERRATED_ADENOMA)
is_hyperplastic = match_histology(pb.HISTOLOGY_HYPERPLASTIC)
is_serrated = match_any(is_sessile_serrated, is_traditional_serrated, is_hyperplastic)
is_high_grade = match_dysplasia(pb.DYSPLASIA_HIGH_GRADE)
is_dysplastic = match_dysplasia(
    pb.DYSPLASIA_LOW_GRADE, pb.DYSPLASIA_HIGH_GRADE, pb.DYSPLASIA_UNGRADED
)
is_10_mm_or_more = match_min_size(10)


def is_large_piecemeal(polyp: ClassifiedPolyp) -> bool:
    """Return whether a polyp of 20 mm or more was resected piecemeal."""
    return polyp.is_piecemeal and polyp.size_mm >= 20


def is_relevant(polyp: ClassifiedPolyp) -> bool:
    """Return whether the pathology paper counts the polyp as a surveillance-relevant lesion."""
    is_distal_hyperplastic = is_hyperplastic(polyp) and not polyp.is_proximal
    return is_adenoma(polyp) or (is_serrated(polyp) and not is_distal_hyperplastic)


# fmt: off
# Columns: the finding, which polyps count, the fewest and the most of them, the interval, and any
# further advice.
USMSTF_2020 = (
    PolypRule("no adenoma and no sessile serrated polyp",     match_any(is_adenoma, is_sessile_serrated),       0,  0,         convert_years(10)),
    PolypRule("1-2 tubular adenomas under 10 mm",             is_adenoma,                                       1,  2,         convert_years(7, 10)),
    PolypRule("3-4 tubular adenomas under 10 mm",             is_adenoma,                                       3,  4,         convert_years(3, 5)),
    PolypRule("5-10 adenomas",                                is_adenoma,                                       5,  10,        convert_years(3)),
    PolypRule("an adenoma of 10 mm or more",                  match_all(is_adenoma, is_10_mm_or_more),          1,  UNLIMITED, convert_years(3)),
    PolypRule("a villous or tubulovillous adenoma",           is_villous,                                       1,  UNLIMITED, convert_years(3)),
    PolypRule("an adenoma with high-grade dysplasia",         match_all(is_adenoma, is_high_grade),             1,  UNLIMITED, convert_years(3)),
    PolypRule("more than 10 adenomas",                        is_adenoma,                                       11, UNLIMITED, convert_years(1)),
    PolypRule("1-2 sessile serrated polyps under 10 mm",      is_sessile_serrated,                              1,  2,         convert_years(5, 10)),
    PolypRule("3-4 sessile serrated polyps under 10 mm",      is_sessile_serrated,                              3,  4,         convert_years(3, 5)),
    PolypRule("a hyperplastic polyp of 10 mm or more",        match_all(is_hyperplastic, is_10_mm_or_more),     1,  UNLIMITED, convert_years(3, 5)),
    PolypRule("5-10 sessile serrated polyps",                 is_sessile_serrated,                              5,  10,        convert_years(3)),
    PolypRule("a sessile serrated polyp of 10 mm or more",    match_all(is_sessile_serrated, is_10_mm_or_more), 1,  UNLIMITED, convert_years(3)),
    PolypRule("a sessile serrated polyp with dysplasia",      match_all(is_sessile_serrated, is_dysplastic),    1,  UNLIMITED, convert_years(3)),
    PolypRule("a traditional serrated adenoma",               is_traditional_serrated,                          1,  UNLIMITED, convert_years(3)),
    PolypRule("piecemeal resection of 20 mm or more",         is_large_piecemeal,                               1,  UNLIMITED, (6, 6)),
    PolypRule("more than 10 sessile serrated polyps",         is_sessile_serrated,                              11, UNLIMITED, NO_INTERVAL),
    PolypRule("more than 20 serrated polyps, which suggests serrated polyposis",
                                                              is_serrated,                                      21, UNLIMITED, NO_INTERVAL),
)

ESGE_2020 = (
    PolypRule("up to 4 adenomas and any serrated polyps, all under 10 mm and low-risk",
                                                              is_adenoma,                                       0,  4,         convert_years(10), Action.RETURN_TO_SCREENING),
    PolypRule("an adenoma of 10 mm or more",                  match_all(is_adenoma, is_10_mm_or_more),          1,  UNLIMITED, convert_years(3)),
    PolypRule("an adenoma with high-grade dysplasia",         match_all(is_adenoma, is_high_grade),             1,  UNLIMITED, convert_years(3)),
    PolypRule("5 or more adenomas",                           is_adenoma,                                       5,  UNLIMITED, convert_years(3)),
    PolypRule("10 or more adenomas",                          is_adenoma,                                       10, UNLIMITED, convert_years(3), Action.GENETIC_REFERRAL),
    PolypRule("a serrated polyp of 10 mm or more",            match_all(is_serrated, is_10_mm_or_more),         1,  UNLIMITED, convert_years(3)),
    PolypRule("a serrated polyp with dysplasia, as every traditional serrated adenoma has",
              match_any(is_traditional_serrated, match_all(is_serrated, is_dysplastic)),                        1,  UNLIMITED, convert_years(3)),
    PolypRule("piecemeal resection of 20 mm or more; examine again 12 months after that",
                                                              is_large_piecemeal,                               1,  UNLIMITED, (3, 6)),
    PolypRule("more than 20 serrated polyps, which suggests serrated polyposis",
                                                              is_serrated,                                      21, UNLIMITED, NO_INTERVAL),
)

PATHOLOGY_PAPER = (
    PolypRule("no surveillance-relevant lesion",              is_relevant,                                      0,  0,         convert_years(10)),
    PolypRule("1-2 surveillance-relevant lesions",            is_relevant,                                      1,  2,         convert_years(5)),
    PolypRule("3-9 surveillance-relevant lesions",            is_relevant,                                      3,  9,         convert_years(3)),
    PolypRule("more than 9 surveillance-relevant lesions",    is_relevant,                                      10, UNLIMITED, convert_years(1)),
    PolypRule("a surveillance-relevant lesion of 10-19 mm",   match_all(is_relevant, is_10_mm_or_more),         1,  UNLIMITED, convert_years(3)),
    PolypRule("a surveillance-relevant lesion over 19 mm",    match_all(is_relevant, lambda p: p.size_mm > 19), 1,  UNLIMITED, convert_years(1)),
)

HISTORY_RULES = (
    #           question                      answer finding                                    USMSTF       ESGE         paper
    HistoryRule("complete_to_caecum",         False, "the examination didn't reach the caecum", NO_INTERVAL, NO_INTERVAL, NO_INTERVAL),
    HistoryRule("adequate_preparation",       False, "the preparation was inadequate",          NO_INTERVAL, NO_INTERVAL, NO_INTERVAL),
    HistoryRule("complete_resection",         False, "a resection was incomplete",              NO_INTERVAL, NO_INTERVAL, NO_INTERVAL),
    HistoryRule("inflammatory_bowel_disease", True,  "inflammatory bowel disease",              NO_INTERVAL, NO_INTERVAL, NO_INTERVAL),
    HistoryRule("personal_cancer_history",    True,  "a personal history of colorectal cancer", NO_INTERVAL, NO_INTERVAL, NO_INTERVAL),
    HistoryRule("hereditary_syndrome",        True,  "a hereditary syndrome",                   NO_INTERVAL, NO_INTERVAL, convert_years(1)),
    HistoryRule("family_cancer_history",      True,  "a family history of colorectal cancer",   NO_INTERVAL, NO_INTERVAL, convert_years(5)),
    HistoryRule("baseline",                   False, "a follow-up of earlier polyps",           NO_INTERVAL, NO_INTERVAL, convert_years(5)),
)
# fmt: on

POLYP_RULES = {
    pb.GUIDELINE_USMSTF_2020: USMSTF_2020,
    pb.GUIDELINE_ESGE_2020: ESGE_2020,
    pb.GUIDELINE_PAPER: PATHOLOGY_PAPER,
}


def list_exclusions(polyps: list[ClassifiedPolyp]) -> list[str]:
    """Return the findings that put a procedure outside every guideline."""
    findings = []
    if any(polyp.histology == pb.HISTOLOGY_CANCER for polyp in polyps):
        findings.append("a malignant polyp")
    is_benign = match_histology(pb.HISTOLOGY_HYPERPLASTIC, pb.HISTOLOGY_NORMAL)
    if any(is_benign(polyp) and is_dysplastic(polyp) for polyp in polyps):
        findings.append("dysplasia in a polyp reported as hyperplastic or normal")
    # The WHO's first criterion without its condition on the site, which errs toward a referral.
    serrated_polyps = [polyp for polyp in polyps if is_serrated(polyp) and polyp.size_mm >= 5]
    if len(serrated_polyps) >= 5 and sum(map(is_10_mm_or_more, serrated_polyps)) >= 2:
        findings.append(
            "5 serrated polyps, 2 of them of 10 mm or more: possibly serrated polyposis"
        )
    return findings
