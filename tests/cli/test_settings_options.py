from pathlib import Path
from types import SimpleNamespace

import pytest

from endoserve.cli.app import create_app, expand_settings, run_app
from endoserve.settings import ClientSettings, PacsSettings, PipelineSettings

PACS_FLAG = "--pacs-url=https://pacs.invalid"


@pytest.fixture
def parse_settings(capsys):
    """Returns a function that parses arguments into settings groups, without using them."""

    def parse_arguments(*arguments, expected_status=0):
        app, result = create_app("Test."), SimpleNamespace()

        @app.command()
        @expand_settings
        def store_settings(
            pipeline: PipelineSettings, client: ClientSettings, pacs: PacsSettings
        ) -> None:
            result.pipeline, result.client, result.pacs = pipeline, client, pacs

        with pytest.raises(SystemExit) as exit_info:
            run_app(app, arguments)
        result.stderr = capsys.readouterr().err
        assert exit_info.value.code == expected_status, result.stderr
        return result

    return parse_arguments


def test_flag_overrides_variable(parse_settings, monkeypatch):
    monkeypatch.setenv("ENDOSERVE_PROFILE", "cluster")
    monkeypatch.setenv("ENDOSERVE_EXPORTS", "exports")
    monkeypatch.setenv("ENDOSERVE_ALLOW_INSECURE", "true")
    result = parse_settings(PACS_FLAG, "--profile=realtime", "--no-allow-insecure")
    assert result.pipeline == PipelineSettings(exports=Path("exports"))
    assert result.pacs.allow_insecure is False


def test_pipeline_variables_are_ignored_with_server(parse_settings, monkeypatch):
    monkeypatch.setenv("ENDOSERVE_PROFILE", "cluster")
    monkeypatch.setenv("ENDOSERVE_BACKEND", "triton")
    result = parse_settings(PACS_FLAG, "--server=localhost:1")
    assert result.client.server == "localhost:1" and result.pipeline == PipelineSettings()


@pytest.mark.parametrize("flag", ["--profile=cluster", "--profile=realtime", "--backend=triton"])
def test_pipeline_flag_is_rejected_with_server(parse_settings, monkeypatch, flag):
    expected = f"{flag.partition('=')[0]} cannot be combined with --server"
    result = parse_settings(PACS_FLAG, flag, "--server=localhost:1", expected_status=1)
    assert expected in result.stderr
    monkeypatch.setenv("ENDOSERVE_SERVER", "localhost:1")
    assert expected in parse_settings(PACS_FLAG, flag, expected_status=1).stderr


def test_invalid_value_is_usage_error_that_names_setting(parse_settings, monkeypatch):
    stderr = parse_settings(PACS_FLAG, "--model-timeout-s=0", expected_status=2).stderr
    assert "--model-timeout-s" in stderr and "0.001 (got 0.0)" in stderr
    monkeypatch.setenv("ENDOSERVE_BACKEND", "tritn")
    stderr = parse_settings(PACS_FLAG, expected_status=2).stderr
    assert "ENDOSERVE_BACKEND" in stderr and "'triton'" in stderr and "got 'tritn'" in stderr


def test_required_setting_comes_from_flag_or_variable(parse_settings, monkeypatch):
    assert "--pacs-url or ENDOSERVE_PACS_URL" in parse_settings(expected_status=2).stderr
    monkeypatch.setenv("ENDOSERVE_PACS_URL", "https://pacs.invalid")
    assert parse_settings().pacs.pacs_url == "https://pacs.invalid"
