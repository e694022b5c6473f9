"""Fixtures shared by every test package.

Each fixture imports what it needs, so that an import error fails only the tests that use it.
"""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.paths import DATA_DIRECTORY, REPOSITORY_ROOT  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["PATH"] += f"{os.pathsep}{REPOSITORY_ROOT / '.tools/conda/bin'}{os.pathsep}/usr/sbin"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as a failure in CI, which installs every optional program."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"tests must not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def find_program():
    """Return a function that gives a program's path, or skips the test if it is missing."""

    def find_or_skip(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/run installs it")

    return find_or_skip


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"the public frames are not in {DATA_DIRECTORY}")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="requires the train extra: make install-train")


@pytest.fixture(scope="session")
def service():
    """Run `endoserve serve` with its default settings."""
    from endoserve_tools.processes import run_service

    with run_service() as server:
        yield server


@pytest.fixture(scope="session")
def analyzer():
    """Return an in-process analyzer with the default profile."""
    from endoserve.settings import PipelineSettings
    from endoserve.streams.analyzer import create_local_analyzer

    return create_local_analyzer(PipelineSettings())


@pytest.fixture(scope="session")
def triton_repository(tmp_path_factory, run_cli):
    """Write the default profile's Triton repository, or skip the test if Triton is missing."""
    if not (REPOSITORY_ROOT / ".tools/triton/.installed").exists():
        pytest.skip("Triton is not installed: make .tools/triton/.installed")
    repository_directory = tmp_path_factory.mktemp("triton")
    run_cli("models", "repository", repository_directory)
    return repository_directory


@pytest.fixture(scope="session")
def run_cli():
    """Return a function that runs `endoserve` in a subprocess and checks its exit status."""

    def run_command(*arguments, expected_status=0, **subprocess_options):
        command = [sys.executable, "-m", "endoserve", *map(str, arguments)]
        completed = subprocess.run(command, capture_output=True, text=True, **subprocess_options)
        assert completed.returncode == expected_status, completed.stderr
        assert "Traceback" not in completed.stderr
        return completed

    return run_command


@pytest.fixture
def call_cli(capsys):
    """Return a function like `run_cli` that calls the entry point in this process, which is faster.

    The function returns the captured output, with the attributes `out` and `err`.
    """
    from endoserve.cli.main import main

    def call_main(*arguments, expected_status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == expected_status, captured.err
        return captured

    return call_main
