"""Zarr groups and arrays, cut along their chunks."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import FsspecStore, LocalStore

from knc_dask.io.sources.arrays import (
    ArrayInfo,
    choose_arrays,
    columns_of,
    schema_of,
    spans,
    wanted_arrays,
)
from knc_dask.io.sources.base import BATCH_BYTES, PIECE_BYTES, Batch
from knc_dask.io.sources.files import DataFile, reading
from knc_dask.io.sources.memory import VECTOR
from knc_dask.io.sources.plan import Plan, Request, piece_bytes, rows_only, unify_schemas
from knc_dask.io.storage import is_local, locate

_MAX_READ_BYTES = 2 * PIECE_BYTES  # chunks taller than this are decoded once for each share


@dataclass(frozen=True)
class ChunkedArray(ArrayInfo):
    path: str  # within the store
    chunk_rows: int


@dataclass(frozen=True)
class ZarrPart:
    file: DataFile  # the whole store
    arrays: Mapping[str, ChunkedArray]
    label: str | None
    start: int
    stop: int

    @property
    def n_bytes(self) -> int:
        return (self.stop - self.start) * _row_bytes(self.arrays)

    def read(self, columns: Sequence[str]) -> Iterator[Batch]:
        wanted = {name: self.arrays[name] for name in wanted_arrays(self.arrays, set(columns))}
        if not wanted:
            yield Batch(rows_only(self.stop - self.start), self.file.name, self.start)
            return
        with reading(self.file.name, RuntimeError):  # as codecs report a damaged chunk
            store = _store(self.file.name)
            opened = {n: zarr.open_array(store, path=a.path, mode="r") for n, a in wanted.items()}
            batch_rows = max(1, BATCH_BYTES // _row_bytes(wanted))
            for start, stop in spans(self.start, self.stop, _aligned_rows(wanted, BATCH_BYTES)):
                found: dict[str, pa.Array] = {}
                for name, array in opened.items():
                    found |= columns_of(name, np.asarray(array[start:stop]), self.label)
                table = pa.table(found)
                for row in range(0, stop - start, batch_rows):
                    yield Batch(table.slice(row, batch_rows), self.file.name, start + row)


def plan(request: Request) -> Plan:
    url, label = request.url, request.table.label
    with reading(url, KeyError, TypeError):
        root = zarr.open(_store(url), mode="r")
        stored = {VECTOR: root} if isinstance(root, zarr.Array) else dict(sorted(root.arrays()))
    arrays = {
        name: ChunkedArray(array.shape, array.dtype, array.path, (*array.chunks, 1)[0])
        for name, array in stored.items()
    }
    names, notes = choose_arrays(arrays, request.table, url)
    chosen = {name: arrays[name] for name in names}
    # A dimension's coordinate, as xarray writes one, is an index and no feature.
    index = [name for name in chosen if _dimensions(stored[name]) == [name]]
    schema = schema_of(chosen, label)
    if index:
        schema = schema.with_metadata(
            {"pandas": json.dumps({"index_columns": index, "columns": []})}
        )

    token = hashlib.sha256(repr([(f.path, f.token) for f in request.files]).encode()).hexdigest()
    files = request.wanted([DataFile(url, url, locate(url)[1], 0, token[:32])])
    n_rows = next(iter(chosen.values())).shape[0]
    rows = _aligned_rows(chosen, piece_bytes(n_rows * _row_bytes(chosen)))
    parts = [ZarrPart(file, chosen, label, *s) for file in files for s in spans(0, n_rows, rows)]
    return Plan(unify_schemas({url: schema}, []), parts, files, notes)


def _store(url: str) -> LocalStore | FsspecStore:
    fs, path = locate(url)
    if is_local(fs):
        return LocalStore(path, read_only=True)
    return FsspecStore.from_url(url, {"use_listings_cache": False}, read_only=True)


def _dimensions(array: zarr.Array) -> list[str]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if isinstance(names, list | tuple) else []


def _row_bytes(arrays: Mapping[str, ChunkedArray]) -> int:
    return sum(array.row_bytes for array in arrays.values())


def _aligned_rows(arrays: Mapping[str, ChunkedArray], n_bytes: int) -> int:
    """About this many bytes of rows, in whole chunks of the widest array."""
    chunk = max(arrays.values(), key=lambda array: array.row_bytes).chunk_rows
    rows = max(1, n_bytes // _row_bytes(arrays) // chunk) * chunk
    return max(1, min(rows, _MAX_READ_BYTES // _row_bytes(arrays)))
