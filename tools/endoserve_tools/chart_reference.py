"""Generates the reference table of the Helm chart's values from its schema and defaults."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from endoserve_tools.processes import REPOSITORY_ROOT

CHART_DIRECTORY = REPOSITORY_ROOT / "helm/endoserve"


class ChartValue(NamedTuple):
    """One settable value: its dotted `--set` name, JSON type, default and description."""

    name: str
    type: str
    default: Any
    description: str


def list_chart_values() -> list[ChartValue]:
    """Returns the chart's leaf values in the order of values.yaml.

    Raises KeyError if the schema lacks a value or its description.
    """
    schema = json.loads((CHART_DIRECTORY / "values.schema.json").read_text())
    defaults = yaml.safe_load((CHART_DIRECTORY / "values.yaml").read_text())

    def walk_properties(parent: Any, values: Any, prefix: str) -> Iterator[ChartValue]:
        for key, default in values.items():
            node = parent["properties"][key]
            if "$ref" in node:
                node = schema["definitions"][node["$ref"].rpartition("/")[2]] | node
            if "description" not in node and "properties" in node:
                yield from walk_properties(node, default, f"{prefix}{key}.")
            else:
                value_type = " or ".join(map(json.dumps, node.get("enum", ()))) or node["type"]
                yield ChartValue(prefix + key, value_type, default, node["description"])

    return list(walk_properties(schema, defaults, ""))


def render_values_table() -> str:
    """Returns a Markdown table with one row for each of the chart's values."""
    rows = [
        f"| `{value.name}` | {value.type} | `{json.dumps(value.default)}` | {value.description} |"
        for value in list_chart_values()
    ]
    return "\n".join(["| value | type | default | description |", "| --- " * 4 + "|", *rows])
