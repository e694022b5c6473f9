"""`endoserve surveillance`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field
from typer import Argument, Option

from endoserve.cli.options import JsonOption
from endoserve.cli.terminal import print_error
from endoserve.errors import BadInputError
from endoserve.settings import Settings

if TYPE_CHECKING:
    from endoserve.v1.surveillance_pb2 import Guideline

YesNo = Literal["yes", "no"]
GuidelineOption = Annotated[
    Literal["usmstf-2020", "esge-2020", "paper"], Option(help="Guideline to apply.")
]
IgnoreColumnOption = Annotated[
    list[str] | None,
    Option("--ignore-column", help="Column that cannot affect the interval. Repeatable."),
]


class HistorySettings(Settings):
    """The examination and the patient's history. No answer has a default."""

    complete_to_caecum: YesNo = Field(description="The examination reached the caecum.")
    adequate_preparation: YesNo = Field(description="The bowel preparation was adequate.")
    complete_resection: YesNo = Field(description="Every polyp was completely resected.")
    baseline: YesNo = Field(description="This is a baseline, not a follow-up of earlier polyps.")
    hereditary_syndrome: YesNo = Field(
        description="The patient has a hereditary syndrome, such as Lynch or a polyposis."
    )
    inflammatory_bowel_disease: YesNo = Field(
        description="The patient has ulcerative colitis or Crohn's disease."
    )
    personal_cancer_history: YesNo = Field(description="The patient has had colorectal cancer.")
    family_cancer_history: YesNo = Field(
        description="The patient has a family history of colorectal cancer."
    )


def parse_guideline(name: str) -> Guideline.ValueType:
    """Convert a `--guideline` value to the API's enum."""
    from endoserve.v1.surveillance_pb2 import Guideline

    return Guideline.Value("GUIDELINE_" + name.upper().replace("-", "_"))


def print_unused_columns(titles: list[str]) -> None:
    """Name the polyp table's unused columns on stderr."""
    if titles:
        print_error(f"columns not used: {', '.join(titles)}")


def recommend_interval(
    guideline: GuidelineOption,
    history: HistorySettings,
    polyps: Annotated[Path | None, Argument(help="CSV file with a row for each polyp.")] = None,
    no_polyps: Annotated[bool, Option("--no-polyps", help="No polyp was found.")] = False,
    ignored_titles: IgnoreColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the interval to the next colonoscopy, the rule that decided it, and the polyps."""
    from endoserve.clinical import surveillance
    from endoserve.clinical.polyp_table import PolypTable, read_polyp_table, validate_interval_rows
    from endoserve.serialization.protobuf import format_json
    from endoserve.v1 import surveillance_pb2 as pb

    table = read_polyp_table(polyps, (), ignored_titles or ()) if polyps else PolypTable([], [])
    if bool(table.rows) == no_polyps:
        raise BadInputError("give either a table with a row for each polyp, or --no-polyps")
    answers = {question: answer == "yes" for question, answer in history.model_dump().items()}
    validate_interval_rows(table.rows, answers)
    response = surveillance.recommend_interval(
        pb.RecommendIntervalRequest(
            guideline=parse_guideline(guideline),
            history=pb.History(**answers),
            polyps=[row.polyp for row in table.rows],
        )
    )
    print_unused_columns(table.unused_titles)
    if as_json:
        print(format_json(response))
    else:
        print(f"{response.text}\nRule ({guideline}): {response.rule}")
        for number, description in enumerate(response.polyp_descriptions, 1):
            print(f"Polyp {number}: {description}")
