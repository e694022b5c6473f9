"""Formats GitHub-flavored Markdown."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table. A cell may contain pipes and line breaks."""

    def format_row(cells: Sequence[str]) -> str:
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join(map(format_row, [header, ["---"] * len(header), *rows]))


def format_anchor(heading: str) -> str:
    """Returns the URL fragment that GitHub gives to `heading`."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def format_section_link(heading: str) -> str:
    """Returns a link to `heading` on the same page."""
    return f"[{heading}](#{format_anchor(heading)})"
