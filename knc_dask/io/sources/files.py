"""One stored file: how to open it, and how its failures are told."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import fsspec
import pyarrow as pa

from knc_dask.io.storage import is_local, locate, redact
from knc_dask.model.errors import UserError

T = TypeVar("T")

_REMOTE_REQUESTS = 16  # in flight while planning
_DAMAGE = (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error)
_STAMPS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class DataFile:
    """A file, with the columns whose one value is kept outside it, such as in its folder's name."""

    name: str  # an absolute path or URL
    origin: str  # a URL on the same file system, with its host
    path: str  # within that file system
    size: int
    token: str  # changes when the content does
    constants: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def listed(cls, fs: fsspec.AbstractFileSystem, origin: str, info: dict[str, Any]) -> "DataFile":
        """From an entry of an fsspec listing."""
        path = info["name"]
        if info.get("islink"):  # the link's own size and time say nothing of its target
            with reading(path):
                info = {"size": fs.size(path), "mtime": fs.modified(path).timestamp()}
        stamp = next((info[key] for key in _STAMPS if info.get(key)), "")
        name = path if is_local(fs) else fs.unstrip_protocol(path)
        return cls(name, origin, path, info["size"], f"{info['size']}-{stamp}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.name

    def open(self) -> BinaryIO:
        """A seekable file with little read-ahead, because readers ask for large ranges."""
        if self.is_local:
            return open(self.path, "rb")
        return locate(self.origin)[0].open(self.path, "rb", block_size=2**16)

    @contextmanager
    def open_arrow(self) -> Iterator[pa.NativeFile]:
        """The same for Arrow, which reads local files without Python in between."""
        with pa.OSFile(self.path) if self.is_local else pa.PythonFile(self.open(), "r") as file:
            yield file


@contextmanager
def reading(name: str, *errors: type[Exception]) -> Iterator[None]:
    """Tell a missing, forbidden or damaged file by name. `errors` are a library's own kinds.

    Faults that may pass, such as a lost connection, go through, so that they are retried.
    """
    damage = _DAMAGE + errors
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"Cannot read {name}: a file is missing ({redact(str(error))}).") from error
    except PermissionError as error:
        raise UserError(f"Cannot read {name}: access is denied. Check its permissions.") from error
    except damage as error:
        # Arrow reports undecodable bytes as a bare OSError with no error number.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        reason = " ".join(redact(str(error)).split())[:300].rstrip(".")
        raise UserError(
            f"Cannot read {name}: {reason}. If it is damaged, restore it or leave it out."
        ) from error


def map_files(function: Callable[[DataFile], T], files: Sequence[DataFile]) -> Iterator[T]:
    """In order; several at once where each call waits for the network."""
    if all(file.is_local for file in files):
        yield from map(function, files)
        return
    with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
        yield from pool.map(function, files)


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path
