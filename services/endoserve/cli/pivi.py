"""`endoserve pivi`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from endoserve.cli.options import JsonOption
from endoserve.cli.surveillance import (
    GuidelineOption,
    IgnoreColumnOption,
    parse_guideline,
    print_unused_columns,
)

if TYPE_CHECKING:
    from endoserve.clinical.pivi import PiviResult, Proportion


def assess_pivi(
    table: Annotated[Path, Argument(help="CSV file of polyps, with optical calls and histology.")],
    guideline: GuidelineOption = "paper",
    ignored_titles: IgnoreColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test optical calls against ASGE's two 90% PIVI thresholds."""
    from endoserve.clinical.pivi import REQUIRED_COLUMNS, evaluate_pivi
    from endoserve.clinical.polyp_table import read_polyp_table

    polyp_table = read_polyp_table(table, REQUIRED_COLUMNS, ignored_titles or ())
    result = evaluate_pivi(polyp_table.rows, parse_guideline(guideline))
    print_unused_columns(polyp_table.unused_titles)
    if as_json:
        conclusions = {
            "diagnose_and_leave": result.npv.format_result(),
            "resect_and_discard": result.agreement.format_result(),
        }
        print(json.dumps(asdict(result) | conclusions))
    else:
        _print_result(result, guideline)


def _print_result(result: PiviResult, guideline: str) -> None:
    print(f"Diagnose and leave (rectosigmoid, up to 5 mm): {result.npv.format_result()}")
    for name in ("NPV", "PPV", "sensitivity", "specificity", "accuracy"):
        print(f"  {name}: {_format_proportion(getattr(result, name.lower()))}")
    print(f"Resect and discard ({guideline}): {result.agreement.format_result()}")
    print(f"  intervals that agree: {_format_proportion(result.agreement)}")
    print(f"  shortened: {result.shortened}; lengthened: {result.lengthened}")
    print(f"  left out, as outside the guideline: {result.without_interval}")
    print(f"Polyps read: {result.polyps}; procedures: {result.procedures}")
    print(f"  not of high confidence, so sent to histology: {result.low_confidence}")
    print(f"  not retrieved, so left out: {result.not_retrieved}")


def _format_proportion(proportion: Proportion) -> str:
    if not proportion.total:
        return "no data"
    interval = f"95% interval {proportion.low:.1%} to {proportion.high:.1%}"
    return f"{proportion.value:.1%} ({proportion.count} of {proportion.total}; {interval})"
