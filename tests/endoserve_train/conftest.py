import pytest

from tests.support.manifests import write_manifest


@pytest.fixture(scope="session")
def manifest(torch, tmp_path_factory):
    group_counts = ("train", 6), ("val", 2), ("test", 4)
    return write_manifest(tmp_path_factory.mktemp("data"), group_counts)
