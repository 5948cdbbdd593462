"""`.npy` and `.npz` files, streamed by rows. Nothing is ever unpickled."""

import io
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from knc_dask.io.sources.arrays import (
    ArrayInfo,
    choose_arrays,
    columns_of,
    schema_of,
    spans,
    wanted_arrays,
)
from knc_dask.io.sources.base import BATCH_BYTES, Batch
from knc_dask.io.sources.files import DataFile, map_files, reading
from knc_dask.io.sources.memory import VECTOR
from knc_dask.io.sources.plan import Plan, Request, piece_bytes, rows_only, unify_schemas

_MAX_HEADER_BYTES = 4 * 2**20  # NumPy's own limit refuses a few hundred fields
_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of a name and an extra field


@dataclass(frozen=True)
class StoredArray(ArrayInfo):
    column_major: bool
    header_bytes: int
    member: str | None  # of an archive
    offset: int | None  # of the header in the file; None if the member is compressed


@dataclass(frozen=True)
class NpyPart:
    file: DataFile
    arrays: Mapping[str, StoredArray]
    label: str | None
    start: int
    stop: int

    @property
    def n_bytes(self) -> int:
        return (self.stop - self.start) * sum(array.row_bytes for array in self.arrays.values())

    def read(self, columns: Sequence[str]) -> Iterator[Batch]:
        arrays = {name: self.arrays[name] for name in wanted_arrays(self.arrays, set(columns))}
        step = BATCH_BYTES // (sum(array.row_bytes for array in arrays.values()) or 1)
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(self._open(array)) for name, array in arrays.items()
            }
            for start, stop in spans(self.start, self.stop, max(step, 1)):
                found: dict[str, pa.Array] = {}
                for name, array in arrays.items():
                    found |= columns_of(
                        name, _read_rows(*streams[name], array, start, stop), self.label
                    )
                yield Batch(
                    pa.table(found) if found else rows_only(stop - start), self.file.name, start
                )

    @contextmanager
    def _open(self, array: StoredArray) -> Iterator[tuple[IO[bytes], int]]:
        """A stream, and where the array's values begin in it."""
        whole = self.stop - self.start == array.shape[0]
        with self.file.open() as stream:
            # A whole member goes through zipfile even when it is stored plainly, to check its CRC.
            if array.offset is not None and not (array.member and whole):
                yield stream, array.offset + array.header_bytes
                return
            with zipfile.ZipFile(stream).open(array.member or "") as member:
                if not array.column_major:
                    yield member, array.header_bytes
                    return
                # Its rows are scattered, and a member can only be read forwards.
                with tempfile.TemporaryFile() as spool:
                    shutil.copyfileobj(member, spool, BATCH_BYTES)
                    yield spool, array.header_bytes


def plan(request: Request) -> Plan:
    files = request.wanted(request.files)
    listed = files or request.files[:1]
    label = request.table.label
    schemas, wholes, notes = {}, [], []
    for file, stored in zip(listed, map_files(_list_arrays, listed), strict=True):
        chosen, left_out = choose_arrays(stored, request.table, file.name)
        notes += left_out
        schemas[file.name] = schema_of(chosen, label)
        n_rows = next(iter(chosen.values())).shape[0]
        wholes.append(NpyPart(file, {name: stored[name] for name in chosen}, label, 0, n_rows))
    limit = piece_bytes(sum(part.n_bytes for part in wholes))
    parts = [share for part in wholes if files and part.stop for share in _split(part, limit)]
    return Plan(
        unify_schemas(schemas, request.files), parts, files, list(dict.fromkeys(notes))[:20]
    )


def _split(part: NpyPart, limit: int) -> list[NpyPart]:
    if any(array.offset is None for array in part.arrays.values()):
        return [part]  # deflate cannot be entered in the middle
    rows = max(1, limit * part.stop // part.n_bytes)
    return [
        NpyPart(part.file, part.arrays, part.label, *span) for span in spans(0, part.stop, rows)
    ]


def _list_arrays(file: DataFile) -> dict[str, StoredArray]:
    with reading(file.name), file.open() as stream:
        if not file.path.lower().endswith(".npz"):
            return {VECTOR: _read_header(stream, file.size, None, 0)}
        arrays = {}
        archive = zipfile.ZipFile(stream)
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            offset = None
            if entry.compress_type == zipfile.ZIP_STORED:
                stream.seek(entry.header_offset)
                lengths = _ZIP_ENTRY.unpack(stream.read(_ZIP_ENTRY.size))
                offset = entry.header_offset + _ZIP_ENTRY.size + sum(lengths)
            with archive.open(entry) as member:
                array = _read_header(member, entry.file_size, entry.filename, offset)
            arrays[entry.filename.removesuffix(".npy")] = array
        return arrays


def _read_header(
    stream: IO[bytes], size: int, member: str | None, offset: int | None
) -> StoredArray:
    version = npy_format.read_magic(stream)
    length = int.from_bytes(stream.read(2 if version == (1, 0) else 4), "little")
    # Version 3 is version 2 in UTF-8, for which NumPy has no public reader; escapes bridge them.
    text = stream.read(min(length, _MAX_HEADER_BYTES)).decode(
        "utf-8" if version[0] > 2 else "latin-1"
    )
    header = text.encode("latin-1", "backslashreplace")
    shape, column_major, dtype = npy_format.read_array_header_2_0(
        io.BytesIO(len(header).to_bytes(4, "little") + header), _MAX_HEADER_BYTES
    )
    array = StoredArray(
        shape, dtype, column_major and len(shape) > 1, stream.tell(), member, offset
    )
    if not array.problem and size < array.header_bytes + shape[0] * array.row_bytes:
        raise EOFError(f"it is too short for an array of shape {shape}")
    return array


def _read_rows(
    stream: IO[bytes], base: int, array: StoredArray, start: int, stop: int
) -> np.ndarray:
    n_rows, width = array.shape[0], array.dtype.itemsize
    if not array.column_major:
        stream.seek(base + start * array.row_bytes)
        data = stream.read((stop - start) * array.row_bytes)
        return np.frombuffer(data, array.dtype).reshape(stop - start, *array.shape[1:])
    columns = []
    for column in range(array.row_bytes // width):
        stream.seek(base + (column * n_rows + start) * width)
        columns.append(stream.read((stop - start) * width))
    values = np.frombuffer(b"".join(columns), array.dtype)
    return values.reshape(stop - start, *array.shape[1:], order="F")
