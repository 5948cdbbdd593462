"""A Zarr v3 group with one array per column, along the dimension `row`.

The input's pieces do not line up with chunks, so they are staged as Parquet. Then each task owns
one chunk of every array and collects its rows, and no two tasks write to the same file.
"""

import itertools
import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knc_dask.io.folders import names_in, naming, open_file, read_file, remove, write_file
from knc_dask.io.model_format import METADATA
from knc_dask.io.sinks.base import (
    VERSION_COLUMN,
    Commit,
    Contents,
    Part,
    RunTasks,
    Sink,
    check_not_file,
    move_files,
    other_files,
)
from knc_dask.io.sinks.parquet import write_parquet
from knc_dask.io.sinks.text import as_text
from knc_dask.io.storage import is_local, locate

CHUNK_ROWS = 2**18
_CHUNK_BYTES = 32 * 2**20  # of all arrays together
_KEY = "knc_dask_arrays"
_UNSAFE = re.compile(r"[/\\%]|^\.|^_(?=_)|^z(?=arr\.json$)")  # in the name of an array
_UNFINISHED = b'"knc score is changing this group, or was killed doing so. Run it again."'


class ZarrSink(Sink):
    def contents(self) -> Contents | None:
        check_not_file(self.url)
        metadata = read_file(f"{self.url}/{METADATA}")
        if metadata == _UNFINISHED:
            return None
        try:
            ours = {METADATA, *json.loads(metadata or b"")["attributes"][_KEY]}
        except (ValueError, KeyError, TypeError):
            ours = set()
        for name in sorted(set(names_in(self.url)) - ours):
            raise other_files(self.url, name)
        return Contents(files=None) if ours else None

    def write_part(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        write_parquet(file, schema, tables)

    def commit(self, commit: Commit, run_tasks: RunTasks) -> None:
        draft = f"{commit.work_url}/{uuid.uuid4().hex}.zarr"
        starts = [0, *itertools.accumulate(part.n_rows for part in commit.parts)]
        row_bytes = sum(part.n_bytes for part in commit.parts) // starts[-1] + 1
        chunk_rows = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // row_bytes, starts[-1]))
        schema = commit.schema.remove(commit.schema.get_field_index(VERSION_COLUMN))
        with_nulls = {name for part in commit.parts for name in part.with_nulls}
        with naming(draft):
            _create_group(draft, schema, with_nulls, starts[-1], chunk_rows, commit.version)
        calls = []
        for start in range(0, starts[-1], chunk_rows):
            first = int(np.searchsorted(starts, start, "right")) - 1
            parts = commit.parts[first : int(np.searchsorted(starts, start + chunk_rows))]
            rows = slice(start, min(start + chunk_rows, starts[-1]))
            calls.append((draft, schema, with_nulls, rows, parts, start - starts[first]))
        run_tasks(_write_chunks, calls)
        old = f"{draft}.old" if self.contents() else None
        if old:
            _move_group(self.url, old)
        try:
            _move_group(draft, self.url)
        except BaseException:
            if old:
                _move_group(old, self.url)
            raise


def _move_group(source: str, target: str) -> None:
    """Rename a folder, or copy objects. Their metadata goes first and comes last, as Zarr would
    read a missing chunk as zeros.
    """
    fs, path = locate(source)
    if is_local(fs):
        remove(target)
        move_files([source], [target])
        return
    files = [file.removeprefix(f"{path}/") for file in fs.find(path)]
    write_file(f"{target}/{METADATA}", _UNFINISHED)
    for name in set(names_in(target)) - {METADATA}:
        remove(f"{target}/{name}/{METADATA}")
        remove(f"{target}/{name}")
    chunks = [file for file in files if not file.endswith(METADATA)]
    arrays = [file for file in files if file.endswith(f"/{METADATA}")]
    for step in (chunks, arrays, [METADATA]):
        move_files([f"{source}/{f}" for f in step], [f"{target}/{f}" for f in step])


def _create_group(
    url: str, schema: pa.Schema, with_nulls: set[str], n_rows: int, chunk_rows: int, version: str
) -> None:
    import zarr

    samples = dict(_as_arrays(schema.empty_table(), with_nulls))
    attributes: dict[str, Any] = {VERSION_COLUMN: version, _KEY: list(samples)}
    group = zarr.create_group(url, attributes=attributes, zarr_format=3)
    for name, sample in samples.items():
        group.create_array(
            name, shape=(n_rows,), chunks=(chunk_rows,), dtype=sample.dtype, dimension_names=["row"]
        )


def _write_chunks(
    url: str, schema: pa.Schema, with_nulls: set[str], rows: slice, parts: Sequence[Part], skip: int
) -> None:
    """Fill `rows` of every array from the parts, after their first `skip` rows."""
    import zarr

    tables, wanted = [], rows.stop - rows.start
    for part in parts:
        with open_file(part.url, "rb") as file:
            reader = pq.ParquetFile(file)
            for i in range(reader.num_row_groups):
                size = reader.metadata.row_group(i).num_rows
                if wanted and skip < size:
                    tables.append(reader.read_row_group(i).select(schema.names).slice(skip, wanted))
                    wanted -= tables[-1].num_rows
                skip = max(0, skip - size)
    group = zarr.open_group(url, mode="r+", zarr_format=3, use_consolidated=False)
    for name, values in _as_arrays(pa.concat_tables(tables), with_nulls):
        array: Any = group[name]
        with naming(f"{url}/{name}"):
            array[rows] = values


def _as_arrays(table: pa.Table, with_nulls: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Zarr has no null: a float becomes NaN, and other columns get a mask beside them."""
    for title, column in zip(table.column_names, table.columns, strict=True):
        name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", title) or "unnamed"
        if pa.types.is_floating(column.type):
            yield name, column.to_numpy()
            continue
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            yield name, column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()
        else:
            yield name, as_text(column).fill_null("").to_numpy().astype(np.dtypes.StringDType())
        if title in with_nulls:
            yield f"{name}.is_null", column.is_null().to_numpy()
