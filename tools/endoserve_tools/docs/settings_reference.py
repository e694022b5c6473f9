"""Generates the reference of every command and option from the command-line programs."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperOption

from endoserve.cli.app import get_variable_name
from endoserve.cli.main import COMMANDS, load_command
from endoserve.settings import SettingDescription, Settings
from endoserve_tools.docs.markdown import format_section_link, format_table
from endoserve_train.cli import app as train_app


def render_settings_sections() -> str:
    """Returns a section for each command, and then one for each settings group that they use."""
    commands = dict(iterate_commands())
    groups = dict.fromkeys(
        group for command in commands.values() for group in _list_groups(command)
    )
    return "\n\n".join(
        [
            "## Commands",
            *(_render_command(name, command) for name, command in commands.items()),
            "## Option groups",
            *map(_render_group, groups),
        ]
    )


def iterate_commands() -> Iterator[tuple[str, Any]]:
    """Yields the full name and the Typer object of each runnable command."""

    def walk_commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
        subcommands = getattr(command, "commands", {})
        if not subcommands or command.invoke_without_command:
            yield name, command
        for subcommand_name, subcommand in subcommands.items():
            yield from walk_commands(f"{name} {subcommand_name}", subcommand)

    for name in COMMANDS:
        yield from walk_commands(f"endoserve {name}", load_command(name))
    yield from walk_commands("endoserve-train", typer.main.get_command(train_app))


def _list_groups(command: Any) -> list[type[Settings]]:
    parameters = inspect.signature(inspect.unwrap(command.callback)).parameters.values()
    return [
        parameter.annotation
        for parameter in parameters
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Settings)
    ]


def _get_group_title(group: type[Settings]) -> str:
    name = re.sub(r"\B[A-Z]", lambda match: f" {match[0].lower()}", group.__name__)
    return name.replace("Pacs", "PACS").replace(" settings", " options")


def _render_command(name: str, command: Any) -> str:
    context, groups = typer.Context(command), _list_groups(command)
    group_fields = {field for group in groups for field in group.model_fields}
    rows = [
        [
            f"`{parameter.get_help_record(context)[0]}`",
            f"`{get_variable_name(parameter)}`" if isinstance(parameter, TyperOption) else "",
            "required" if parameter.required else _format_default(parameter.default),
            parameter.help or "",
        ]
        for parameter in command.params
        if parameter.name not in group_fields
    ]
    paragraphs = [f"### {name}", command.help]
    if rows:
        paragraphs.append(format_table(["argument", "variable", "default", "description"], rows))
    if groups:
        links = ", ".join(format_section_link(_get_group_title(group)) for group in groups)
        paragraphs.append(f"Takes: {links}.")
    return "\n\n".join(paragraphs)


def _render_group(group: type[Settings]) -> str:
    rows = [
        [
            f"`{setting.flag}`",
            f"`{setting.variable}`",
            _format_type(setting),
            "required" if setting.is_required else _format_default(setting.default),
            setting.description,
        ]
        for setting in group.describe_fields()
    ]
    table = format_table(["flag", "variable", "type", "default", "description"], rows)
    return f"### {_get_group_title(group)}\n\n{inspect.getdoc(group)}\n\n{table}"


def _format_type(setting: SettingDescription) -> str:
    bounds = {"min": setting.minimum, "max": setting.maximum}
    limits = (f"{name} {value}" for name, value in bounds.items() if value is not None)
    return ", ".join([setting.type, *limits])


def _format_default(default: object) -> str:
    if default is None:
        return ""
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"
