import pytest

from endoserve.serialization.files import (
    copy_file,
    write_atomically,
    write_directory_atomically,
    write_file,
)


def test_write_and_copy_create_parent_directories(tmp_path):
    write_file(tmp_path / "a/source.txt", "µ")
    copy_file(tmp_path / "a/source.txt", tmp_path / "b/copy.txt")
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "b").iterdir()] == [
        ("copy.txt", b"\xc2\xb5")
    ]


def test_interrupted_write_keeps_previous_content(tmp_path):
    path = tmp_path / "report.html"
    write_file(path, b"previous")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        assert temporary_path.suffix == ".html"
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "previous"


@pytest.mark.parametrize("exists", [False, True])
def test_directory_appears_complete(tmp_path, exists):
    path = tmp_path / "model"
    if exists:
        path.mkdir()
    with write_directory_atomically(path) as temporary_directory:
        (temporary_directory / "card.json").write_text("{}")
        assert not (path / "card.json").exists()
    assert sorted(tmp_path.rglob("*")) == [path, path / "card.json"]


def test_interrupted_directory_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(tmp_path / "model") as path:
        (path / "card.json").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing_file", ["model", "model/card.json"])
def test_directory_write_never_replaces_existing_data(tmp_path, existing_file):
    write_file(tmp_path / existing_file, "previous")
    with pytest.raises(FileExistsError), write_directory_atomically(tmp_path / "model"):
        pytest.fail("the conflict must be reported before any work is done")
    assert (tmp_path / existing_file).read_text() == "previous"
