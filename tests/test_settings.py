import subprocess
import sys

import pytest
from pydantic import Field, ValidationError

from endoserve.settings import (
    SETTINGS_GROUPS,
    AnalysisSettings,
    PacsSettings,
    PipelineSettings,
    ServerSettings,
    SettingDescription,
    Settings,
)


def test_overrides_precede_variables_and_variables_precede_defaults(monkeypatch):
    monkeypatch.setenv("ENDOSERVE_PORT", "1")
    monkeypatch.setenv("ENDOSERVE_HTTP_PORT", "2")
    settings = ServerSettings.from_environment(port=3)
    assert (settings.port, settings.http_port, settings.max_calls) == (3, 2, 16)


def test_constructor_ignores_environment(monkeypatch):
    """Otherwise ENDOSERVE_ONLY in a server's environment would disable the viewer's analyses."""
    monkeypatch.setenv("ENDOSERVE_ONLY", "bleeding")
    assert AnalysisSettings(modality="capsule").only is None
    assert AnalysisSettings.from_environment().only == "bleeding"


def test_empty_variable_is_unset(monkeypatch):
    monkeypatch.setenv("ENDOSERVE_TLS_CERT", "")
    monkeypatch.setenv("ENDOSERVE_PORT", "")
    assert ServerSettings.from_environment() == ServerSettings()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1", True), ("True", True), ("yes", True), ("on", True), ("0", False), ("false", False)],
)
def test_boolean_variable_spellings(monkeypatch, text, expected):
    monkeypatch.setenv("ENDOSERVE_ALLOW_INSECURE", text)
    assert ServerSettings.from_environment().allow_insecure is expected


def test_list_variable_is_split_on_whitespace(monkeypatch):
    class CreditSettings(Settings):
        credit: list[str] | None = Field(default=None)

    monkeypatch.setenv("ENDOSERVE_CREDIT", "Kvasir  BKAI")
    assert CreditSettings.from_environment().credit == ["Kvasir", "BKAI"]
    assert CreditSettings.describe_fields()[0].type == "list of str"


@pytest.mark.parametrize("fields", [{"profil": "x"}, {"model_timeout_s": float("nan")}])
def test_invalid_fields_are_rejected(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        PipelineSettings(**fields)


def test_fields_are_described_for_reference_table():
    assert ServerSettings.describe_fields()[1] == SettingDescription(
        flag="--port",
        variable="ENDOSERVE_PORT",
        type="int",
        default=50051,
        is_required=False,
        minimum=0,
        maximum=65535,
        description="Port for gRPC. 0 selects a free port.",
    )
    assert AnalysisSettings.describe_fields()[1].type == "polyps | pathology | bleeding"
    pacs_url = PacsSettings.describe_fields()[0]
    assert pacs_url.is_required and pacs_url.default is None


@pytest.mark.parametrize("group", SETTINGS_GROUPS)
def test_every_description_is_sentence(group):
    for setting in group.describe_fields():
        assert setting.description[0].isupper() and setting.description.endswith("."), setting


def test_pipeline_does_not_import_typer():
    script = "import sys, endoserve.analysis.assembly; print('typer' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
