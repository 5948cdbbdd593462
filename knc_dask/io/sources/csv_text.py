"""A CSV file as a stream of UTF-8 blocks that hold whole rows."""

import codecs
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from knc_dask.io.sources.base import BATCH_BYTES
from knc_dask.io.sources.csv_dialect import Dialect
from knc_dask.io.sources.files import DataFile, reading
from knc_dask.io.sources.formats import COMPRESSIONS
from knc_dask.model.errors import UserError

BLOCK_BYTES = BATCH_BYTES // 4  # "0," decodes to four times its size
HEAD_BYTES = 2 * 2**20  # holds the header of the widest table
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def canonical_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
        name = codecs.lookup(encoding).name
    except LookupError:
        raise UserError(f"The encoding {encoding!r} is unknown. Try cp1252 or utf-16.") from None
    return "utf-8" if name == "utf-8-sig" else name


def is_compressed(file: DataFile) -> bool:
    return _suffix(file) in COMPRESSIONS


@contextmanager
def open_text(file: DataFile, encoding: str) -> Iterator[Any]:
    """The file's text as UTF-8 bytes. It can seek only if it is stored that way."""
    with reading(file.name, lzma.LZMAError), ExitStack() as stack:
        stream: Any = stack.enter_context(file.open())
        if (suffix := _suffix(file)) in _ARROW_CODECS:
            stream = stack.enter_context(pa.CompressedInputStream(stream, _ARROW_CODECS[suffix]))
        elif suffix == ".xz":
            stream = stack.enter_context(lzma.open(stream))
        elif suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise UserError(f"{file.name} holds {len(names)} files, not one. Unpack it.")
            stream = stack.enter_context(archive.open(names[0]))
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        try:
            yield stream
        except UnicodeError as error:
            raise wrong_encoding(file, encoding) from error


def wrong_encoding(file: DataFile, encoding: str) -> UserError:
    return UserError(
        f"{file.name} is not {encoding} text. Give its encoding, such as --encoding cp1252 "
        "or --encoding utf-16."
    )


def blocks(stream: Any, dialect: Dialect, begun: bytes) -> Iterator[bytes]:
    """The rest of a stream, of which `begun` was read since the end of a row."""
    while True:
        body = stream.read(BLOCK_BYTES)
        end, beyond = dialect.finish_row(stream)
        if block := b"".join([begun, body, end]):
            yield block
        if not body:
            return
        begun = beyond


def blocks_between(
    stream: Any, dialect: Dialect, first: int, start: int, stop: int
) -> Iterator[bytes]:
    """One share of a seekable file whose rows begin at byte `first`.

    `start` and `stop` move to the row's end that `finish_row` finds, as they do for the shares
    on either side, so every row is read once.
    """

    def row_end(offset: int) -> int:
        stream.seek(offset)
        return offset + len(dialect.finish_row(stream)[0])

    position, stop = max(row_end(start), first) if start else first, row_end(stop)
    while position < stop:
        end = position + BLOCK_BYTES
        end = min(row_end(end), stop) if end < stop else stop
        stream.seek(position)
        yield stream.read(end - position)
        position = end


def _suffix(file: DataFile) -> str:
    return PurePosixPath(file.path).suffix.lower()
