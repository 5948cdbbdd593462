"""The few operations on files and folders that the rest of this layer shares."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from knc_dask.io.storage import is_local, locate, write_atomic
from knc_dask.model.errors import UserError


def names_in(url: str) -> list[str]:
    """The sorted names directly inside a folder; none if it is absent or a file."""
    fs, path = locate(url)
    try:
        entries = [entry.rstrip("/") for entry in fs.ls(path, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted({entry.rpartition("/")[2] for entry in entries if entry != path.rstrip("/")})


def read_file(url: str) -> bytes | None:
    """A small file's content, or None if there is no such file."""
    fs, path = locate(url)
    try:
        return fs.cat_file(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write_file(url: str, data: bytes) -> None:
    """Write a small file atomically. An error names it."""
    with naming(url):
        write_atomic(url, data)


@contextmanager
def open_file(url: str, mode: str) -> Iterator[Any]:
    """Open in mode "rb" or "wb". Arrow works on a local file without Python in between."""
    fs, path = locate(url)
    with naming(url), pa.OSFile(path, mode) if is_local(fs) else fs.open(path, mode) as file:
        yield file


def remove(url: str) -> None:
    """Delete a file or a whole folder, if it is there."""
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        fs.rm(path, recursive=True)


def absent_folders(url: str) -> list[str]:
    """The local folders, deepest first, that writing inside `url` would create."""
    fs, path = locate(url)
    if not is_local(fs) or os.path.lexists(path):
        return []
    return [path, *absent_folders(os.path.dirname(path))]


def remove_if_empty(local_folders: list[str]) -> None:
    for folder in local_folders:
        with suppress(OSError):
            os.rmdir(folder)


@contextmanager
def naming(url: str) -> Iterator[None]:
    """Put the file's name on a failed write, which "No space left on device" comes without."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno:
            error.filename = url
        raise


@contextmanager
def writable(url: str) -> Iterator[None]:
    """Around the first write to a place: being refused there is the user's to put right."""
    try:
        yield
    except OSError as error:
        refusals = (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError)
        if not isinstance(error, refusals) and error.errno != errno.EROFS:
            raise
        reason = error.strerror or str(error)
        raise UserError(f"Cannot write to {url}: {reason}. Check the path and rights.") from error
