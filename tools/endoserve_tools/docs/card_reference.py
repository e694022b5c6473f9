"""Generates the reference of `card.json` from the card's JSON schema."""

import json
from typing import Any

from endoserve.models.card import ModelCard
from endoserve_tools.docs.markdown import format_section_link, format_table

_BOUND_LABELS = {"minimum": "min", "exclusiveMinimum": "above", "maximum": "max"}


def render_card_sections() -> str:
    """Returns a section for the card, and one for each object that it contains."""
    schema = ModelCard.model_json_schema()
    return "\n\n".join(map(_render_object, [schema, *schema["$defs"].values()]))


def _render_object(schema: dict[str, Any]) -> str:
    rows = [
        [
            f"`{name}`",
            _format_type(field),
            f"`{json.dumps(field['default'])}`" if "default" in field else "required",
            field["description"],
        ]
        for name, field in schema["properties"].items()
    ]
    table = format_table(["key", "type", "default", "description"], rows)
    return f"## {schema['title']}\n\n{' '.join(schema['description'].split())}\n\n{table}"


def _format_type(schema: dict[str, Any]) -> str:
    match schema:
        case {"$ref": reference}:
            return format_section_link(reference.rpartition("/")[2])
        case {"anyOf": members}:
            return " or ".join(map(_format_type, members))
        case {"const": value}:
            return f"`{json.dumps(value)}`"
        case {"enum": values}:
            return " or ".join(f"`{value}`" for value in values)
        case {"prefixItems": items}:
            return f"[{', '.join(map(_format_type, items))}]"
        case {"items": item}:
            return f"list of {_format_type(item)}"
        case {"additionalProperties": value, "propertyNames": {"enum": _} as key}:
            return f"map from {_format_type(key)} to {_format_type(value)}"
        case {"additionalProperties": value}:
            return f"map of {_format_type(value)}"
        case {"patternProperties": values_by_pattern}:
            return f"map of {' or '.join(map(_format_type, values_by_pattern.values()))}"
    bounds = (f"{label} {schema[key]}" for key, label in _BOUND_LABELS.items() if key in schema)
    return ", ".join([schema["type"], *bounds])
