import pytest

from endoserve.cli.app import create_app, run_app
from endoserve.errors import BadInputError


def run_failing_command(error):
    app = create_app("Test.")

    @app.command()
    def raise_error() -> None:
        raise error

    run_app(app, [])


@pytest.mark.parametrize("error_type", [BadInputError, FileNotFoundError])
def test_expected_error_prints_one_escaped_line(capsys, error_type):
    with pytest.raises(SystemExit, match="1"):
        run_failing_command(error_type("bad\x1b[2J\nname"))
    assert capsys.readouterr().err == "endoserve: bad\\x1b[2J\\nname\n"


def test_bug_keeps_its_traceback():
    with pytest.raises(KeyError):
        run_failing_command(KeyError("bug"))


def test_plain_option_reads_its_variable(capsys, monkeypatch):
    app = create_app("Test.")

    @app.command()
    def print_count(room_count: int = 1) -> None:
        print(room_count)

    monkeypatch.setenv("ENDOSERVE_ROOM_COUNT", "7")
    with pytest.raises(SystemExit, match="0"):
        run_app(app, [])
    assert capsys.readouterr().out == "7\n"
