import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from endoserve.cli.app import get_variable_name, iterate_options
from endoserve.cli.main import load_command
from tests.support.paths import REPOSITORY_ROOT

# Each line is "COMMAND: FLAG FLAG ...", for the flags of version 0.4.0.
RELEASED_FLAGS = dict(
    line.split(":")
    for line in Path(__file__).with_name("released_flags.txt").read_text().splitlines()
)


def test_version_matches_pyproject(call_cli):
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    assert call_cli("--version").out == f"endoserve {project['version']}\n"


def test_help_imports_no_slow_library():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "from endoserve.cli.main import main; main(['--help'])"
    )
    completed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    imported_modules = set(completed.stderr.split())
    assert "surveillance" in completed.stdout and "typer" in imported_modules
    assert not imported_modules & {"pydantic", "numpy", "cv2", "grpc", "rich"}


@pytest.mark.parametrize("command_path", RELEASED_FLAGS)
def test_released_flags_and_variables_exist(call_cli, command_path):
    name, *subcommand_names = command_path.split()
    command = load_command(name)
    for subcommand_name in subcommand_names:
        command = command.commands[subcommand_name]
    options = [option for option in iterate_options(command) if option in command.params]
    flags = {flag for option in options for flag in option.opts + option.secondary_opts}
    assert flags >= set(RELEASED_FLAGS[command_path].split())
    help_words = call_cli(*command_path.split(), "--help").out.replace(";", " ").replace("]", " ")
    assert set(map(get_variable_name, options)) <= set(help_words.split())


def test_misspelled_command_gets_suggestion(call_cli):
    assert "Did you mean 'serve'?" in call_cli("serv", expected_status=2).err


def test_only_unknown_variables_are_reported(call_cli, monkeypatch):
    for name in ("PROFIL", "PROFILE", "PACS_URL", "PRECISION", "VERSION"):
        monkeypatch.setenv(f"ENDOSERVE_{name}", "x")
    assert call_cli("cluster", "--help").err.splitlines() == [
        "endoserve: ENDOSERVE_PROFIL is not a setting, and is ignored",
        "endoserve: ENDOSERVE_VERSION is not a setting, and is ignored",
    ]
