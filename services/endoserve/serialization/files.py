"""Atomic writes: a reader sees the previous content or the complete new content, never a part."""

import errno
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, and renames it to `path` on success."""
    temporary_path = _prepare_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yields an empty temporary directory, and renames it to `path` on success.

    Raises `FileExistsError` if `path` exists and is not an empty directory.
    """
    path = path.resolve()  # "." has no name, and a rename does not follow a symbolic link
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(errno.EEXIST, "exists and is not an empty directory", str(path))
    temporary_directory = _prepare_temporary_path(path)
    temporary_directory.mkdir()
    try:
        yield temporary_directory
        temporary_directory.replace(path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def write_file(path: Path, content: bytes | str) -> None:
    """Writes `content` to `path` atomically. Text is encoded as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def copy_file(source: Path, destination: Path) -> None:
    """Copies the content of `source` to `destination` atomically."""
    with write_atomically(destination) as temporary_path:
        source.copy(temporary_path)


def _prepare_temporary_path(path: Path) -> Path:
    """Creates the parent of `path`, and returns a hidden sibling: a rename needs one filesystem."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
