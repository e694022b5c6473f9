"""Classifies the anatomy that a header's free text and codes declare."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

type Anatomy = Literal["colon", "small_bowel", "upper_gi", "other"]

# Word stems cover English, German and the Romance languages, after accents are removed. The
# numbers are SNOMED CT codes. The ileum is absent because a colonoscopy also shows it.
_PATTERNS: dict[Anatomy, str] = {
    "upper_gi": (
        r"gastros[ck]op|gastric|o?esopha[gq]|osophag|esofag|stomach|\bmagen|duoden"
        r"|\b(egd|egds|ogd|oegd|ercp|ugi)\b|upper ?(gi|gastro|endo|digest)"
        r"|\b(69695003|32849002|38848004|62834003)\b"
    ),
    "other": (
        r"bronch|trache|laryn|pharyn|nasal|sinus|[cz]ystos[ck]op|bladder|ureter|urethr"
        r"|laparos[ck]op|thora[ck]os[ck]op|arthros[ck]op|hysteros[ck]op|[ck]olpos[ck]op|uterus"
    ),
    "small_bowel": r"small ?(bowel|intestin)|jejun|enteros[ck]op|dunndarm|\b30315005\b",
    "colon": (
        r"[ck]olon|[ck]olos[ck]op|colorect|\bre[ck]t(um|al|o)|sigmoid|ca?ecum"
        r"|large ?(bowel|intestin)|lower ?(gi|gastro|endo|digest)|\b(71854001|14742008|34402009)\b"
    ),
}
_MODALITY_ANATOMY = {"colonoscopy": {"colon"}, "capsule": {"small_bowel", "colon"}}


def classify_anatomy(descriptions: Iterable[str]) -> Anatomy | None:
    """Returns the anatomy that `descriptions` declare, or None if they declare none.

    A description that names several, such as "gastroscopy and colonoscopy", is ignored. If two
    descriptions disagree, the anatomy on which the models are not validated takes precedence.
    """
    matches = [_match_anatomy(description) for description in descriptions]
    return next((anatomy for anatomy in _PATTERNS if [anatomy] in matches), None)


def matches_modality(anatomy: Anatomy | None, modality: str) -> bool:
    """Returns False if `anatomy` rules out an examination of the given modality."""
    return anatomy is None or anatomy in _MODALITY_ANATOMY[modality]


def _match_anatomy(description: str) -> list[Anatomy]:
    text = unicodedata.normalize("NFKD", description).encode("ascii", "ignore").decode()
    words = re.sub(r"[\W_]+", " ", text.lower())
    return [anatomy for anatomy, pattern in _PATTERNS.items() if re.search(pattern, words)]
