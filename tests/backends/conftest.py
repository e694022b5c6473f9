import pytest

from tests.support.calls import run_train_command


@pytest.fixture(scope="session")
def exports_directory(torch, tmp_path_factory):
    """Build the exports of the default profile."""
    directory = tmp_path_factory.mktemp("exports")
    run_train_command("export", "--profile=realtime", "--exports", directory)
    return directory
