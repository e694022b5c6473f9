"""The scripts that give Triton only the chosen profiles' models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from endoserve.models.store import load_profile
from tests.support.paths import CHART_DIRECTORY, REPOSITORY_ROOT


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    """Writes three profiles as the image build does. Returns their directory and served names."""
    directory, models = tmp_path_factory.mktemp("image"), load_profile("realtime")
    profiles = {"first": models[:1], "first-two": models[:2], "last": models[-1:]}
    (store_profiles := directory / "store/profiles").mkdir(parents=True)
    for name, members in profiles.items():
        content = json.dumps([model.directory.name for model in members])
        (store_profiles / f"{name}.json").write_text(content)
    command = [REPOSITORY_ROOT / "deploy/triton/write-repositories.sh", directory / "models"]
    command += [*store_profiles.iterdir(), "--", "--model-store", directory / "store"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.check_call(command, env=os.environ | {"PATH": path})
    return directory / "models/profiles", [model.card.served_name for model in models]


def link_profiles(*arguments):
    command = ["sh", CHART_DIRECTORY / "files/link_profiles.sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def list_models(repository):
    return {path.name for path in repository.iterdir() if (path / "config.pbtxt").is_file()}


def test_only_chosen_and_previous_profiles_are_linked(profiles, tmp_path):
    directory, served_names = profiles
    assert link_profiles(directory, tmp_path, "removed", "first").returncode == 0
    assert list_models(tmp_path) == {served_names[0]}
    assert link_profiles(directory, tmp_path, "first-two", "first").returncode == 0
    assert list_models(tmp_path) == set(served_names[:2])
    assert list_models(directory.parent / "triton") == {*served_names[:2], served_names[-1]}


def test_unknown_profile_is_named(profiles, tmp_path):
    completed = link_profiles(profiles[0], tmp_path, "", "frist")
    assert completed.returncode == 1
    assert "no profile 'frist'; it has: first first-two last" in completed.stderr
