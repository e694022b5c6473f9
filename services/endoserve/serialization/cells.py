"""Normalization of table cells that people type by hand."""

import re
import unicodedata


def normalize_keyword(text: str) -> str:
    """Converts `text` to snake case, so that 'Size (mm)' and ' size_mm' compare equal."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def normalize_millimeters(text: str) -> str:
    """Removes a trailing 'mm', and converts a decimal comma to a point.

    A comma cannot be a thousands separator, because no polyp measures 1,000 mm.
    """
    return re.sub(r"\s*mm$", "", text, flags=re.IGNORECASE).replace(",", ".")
