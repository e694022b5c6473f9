"""Generates a command's options from its settings groups, so that each setting is declared once."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from endoserve.errors import ConfigurationError
from endoserve.serialization.validation import format_validation_error
from endoserve.settings import (
    ClientSettings,
    PipelineSettings,
    SettingDescription,
    Settings,
    format_flag,
    format_variable,
)

type _Flags = dict[str, Any]


def wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    """Returns a function that takes the groups' fields, and calls `command` with the groups."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, type[Settings]] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Settings)
    }

    @functools.wraps(command)
    def call_command(**values: Any) -> None:
        flags_by_group = {group: _pop_flags(group, values) for group in groups.values()}
        settings_by_group = _load_groups(flags_by_group)
        command(**values, **{name: settings_by_group[group] for name, group in groups.items()})

    expanded = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        if name not in groups
    ]
    for group in groups.values():
        expanded += _build_parameters(group)
    call_command.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return call_command


def _build_parameters(group: type[Settings]) -> Iterator[inspect.Parameter]:
    """Yields one option for each field. Each defaults to None, which means "flag not given"."""
    fields = group.model_fields.items()
    for (name, field), setting in zip(fields, group.describe_fields(), strict=True):
        option = typer.Option(
            help=_format_help(setting), show_default=False, allow_from_autoenv=False
        )
        value_type: Any = field.annotation
        yield inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, option],
        )


def _format_help(setting: SettingDescription) -> str:
    notes = {
        "env var": setting.variable,
        "default": setting.default,
        "min": setting.minimum,
        "max": setting.maximum,
    }
    parts = [f"{label}: {value}" for label, value in notes.items() if value is not None]
    if setting.is_required:
        parts.append("required")
    return f"{setting.description}  [{'; '.join(parts)}]"


def _pop_flags(group: type[Settings], values: dict[str, Any]) -> _Flags:
    """Removes the fields of `group` from `values`, and returns those given on the command line."""
    return {name: value for name in group.model_fields if (value := values.pop(name)) is not None}


def _load_groups(flags_by_group: dict[type[Settings], _Flags]) -> dict[type[Settings], Settings]:
    """Loads each group from its flags and the environment.

    With `--server`, the service's own pipeline runs. A pipeline flag is then an error, but a
    pipeline variable is ignored: a pod sets those for `endoserve serve`, and every command in the
    pod inherits them.
    """
    uses_server = (
        ClientSettings in flags_by_group
        and _load_group(ClientSettings, flags_by_group[ClientSettings]).server
    )
    if uses_server and (pipeline_flags := flags_by_group.get(PipelineSettings)):
        raise ConfigurationError(
            f"{', '.join(map(format_flag, pipeline_flags))} cannot be combined with --server: "
            "the profile and backend are the service's own"
        )
    return {
        group: group() if uses_server and group is PipelineSettings else _load_group(group, flags)
        for group, flags in flags_by_group.items()
    }


def _load_group[GroupT: Settings](group: type[GroupT], flags: _Flags) -> GroupT:
    try:
        return group.from_environment(**flags)
    except ValidationError as error:
        raise typer.BadParameter(format_validation_error(error, _format_setting_name)) from None


def _format_setting_name(field_name: str) -> str:
    return f"{format_flag(field_name)} or {format_variable(field_name)}"
