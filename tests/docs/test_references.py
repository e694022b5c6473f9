import re

import pytest
from typer.core import TyperOption

from endoserve.cli.app import get_variable_name
from endoserve_tools.docs.markdown import format_table
from endoserve_tools.docs.references import DOCS_DIRECTORY, render_reference_pages
from endoserve_tools.docs.settings_reference import iterate_commands
from tests.support.calls import send_http_request
from tests.support.paths import REPOSITORY_ROOT


def test_committed_references_match_sources():
    for path, expected_text in render_reference_pages().items():
        assert path.read_text() == expected_text, f"{path.name} is out of date: run `make docs`"


def test_settings_reference_lists_every_variable():
    expected_names = {
        get_variable_name(parameter)
        for _, command in iterate_commands()
        for parameter in command.params
        if isinstance(parameter, TyperOption)
    }
    text = (DOCS_DIRECTORY / "settings.md").read_text()
    assert set(re.findall(r"`(ENDOSERVE_\w+)`", text)) == expected_names
    assert {"ENDOSERVE_HTTP_PORT", "ENDOSERVE_PRECISION", "ENDOSERVE_EPOCHS"} <= expected_names


def test_table_cell_escapes_pipes_and_line_breaks():
    assert format_table(["a"], [["x | y\nz"]]) == "| a |\n| --- |\n| x \\| y z |"


@pytest.fixture
def monitoring_text():
    return (DOCS_DIRECTORY / "monitoring.md").read_text()


def test_monitoring_page_lists_every_alert(monitoring_text):
    rules = (REPOSITORY_ROOT / "helm/endoserve/files/rules.yaml").read_text()
    documented_names = set(re.findall(r"`(Endoserve\w+)`", monitoring_text))
    assert documented_names == set(re.findall(r"alert: (\w+)", rules))


def test_monitoring_page_lists_every_metric(monitoring_text, service):
    _, exposition = send_http_request(service, "/metrics")
    names = re.findall(r"^# TYPE endoserve_(\w+)(?<!_created) ", exposition, re.MULTILINE)
    assert "frames_total" in names
    assert [name for name in names if f"`{name}`" not in monitoring_text] == []
