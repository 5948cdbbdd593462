"""Parquet files, cut at row groups. Delta and Iceberg tables read their files through this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knc_dask.io.sources.base import BATCH_BYTES, PIECE_BYTES, Batch
from knc_dask.io.sources.files import DataFile, map_files, reading
from knc_dask.io.sources.parquet_stream import stream_tables
from knc_dask.io.sources.pieces import bundle
from knc_dask.io.sources.plan import (
    Plan,
    Request,
    keep_rows,
    piece_bytes,
    plain_type,
    unify_schemas,
)
from knc_dask.io.sources.predicates import Predicate

# Given any buffer, Arrow reads a row group page by page. Pages bypass a small one, saving a copy.
_BUFFER_BYTES = 2**12
_REMOTE_BUFFERS_BYTES = 64 * 2**20  # over all columns, where each read is a request
_TEXT_BYTES = 32  # assumed of a cell at least, as a dictionary hides the decoded size


class Deletes(Protocol):
    def keep(self, n_rows: int) -> np.ndarray:
        """(n_rows,) bool: which rows of the whole file are live."""
        ...


class RowGroup(NamedTuple):
    number: int
    first_row: int
    n_bytes: int


@dataclass(frozen=True)
class Footer:
    """What planning keeps of a file's metadata."""

    file: DataFile
    schema: pa.Schema
    n_rows: int
    groups: list[RowGroup]  # those that may hold a wanted row
    stored_names: Mapping[str, str] | None = None  # by the table's name, where they differ
    deletes: Deletes | None = None


@dataclass(frozen=True)
class ParquetPart:
    file: DataFile
    groups: tuple[RowGroup, ...]  # consecutive
    stored_names: Mapping[str, str] | None
    deletes: Deletes | None

    @property
    def n_bytes(self) -> int:
        return sum(group.n_bytes for group in self.groups)

    def read(self, columns: Sequence[str]) -> Iterator[Batch]:
        stored = self.stored_names
        names = {
            c if stored is None else stored[c]: c for c in columns if stored is None or c in stored
        }
        with self.file.open_arrow() as stream:
            # Fetching a part's ranges ahead saves requests, but holds all of them in memory.
            fetch_ahead = not self.file.is_local and self.n_bytes <= 2 * PIECE_BYTES
            remote_buffer = max(_BUFFER_BYTES, _REMOTE_BUFFERS_BYTES // max(len(names), 8))
            reader = pq.ParquetFile(
                stream,
                metadata=_cached_metadata(self.file),
                pre_buffer=fetch_ahead,
                buffer_size=_BUFFER_BYTES if self.file.is_local else remote_buffer,
                page_checksum_verification=True,
            )
            keep = self.deletes.keep(reader.metadata.num_rows) if self.deletes else None
            row_bytes = max(
                group.n_bytes / reader.metadata.row_group(group.number).num_rows
                for group in self.groups
            )
            row = self.groups[0].first_row
            numbers = [group.number for group in self.groups]
            batch_rows = max(1, int(BATCH_BYTES / row_bytes))
            for table in stream_tables(reader, numbers, list(names), batch_rows):
                if stored is not None and table.num_columns:
                    table = table.rename_columns([names[name] for name in table.column_names])
                batch = Batch(table, self.file.name, row)
                row += table.num_rows
                yield (
                    batch
                    if keep is None
                    else keep_rows(batch, pa.array(keep[batch.first_row : row]))
                )


def plan(request: Request) -> Plan:
    files = request.wanted(request.files)
    footers = read_footers(files or request.files[:1], request.where)
    # An empty file's types are often a writer's guess, so they count only when there is no other.
    schemas = {id(f.schema): f for f in reversed([f for f in footers if f.n_rows] or footers)}
    named = {f.file.name: f.schema for f in footers if schemas.get(id(f.schema)) is f}
    return Plan(unify_schemas(named, request.files), cut(footers) if files else [], files)


def read_footers(
    files: Sequence[DataFile],
    where: Predicate | None,
    stored_names: Callable[[pa.Schema], Mapping[str, str]] | None = None,
) -> list[Footer]:
    """Size each file's row groups, and drop those whose statistics fail the filter.

    `stored_names` maps a table's column names to those in a file with the given schema.
    """
    layouts: dict[bytes, _Layout] = {}  # thousands of files share a few

    def read(file: DataFile) -> Footer:
        with reading(file.name):
            metadata = _metadata(file)
            schema = metadata.schema.to_arrow_schema()
            key = schema.remove_metadata().serialize().to_pybytes()
            if key not in layouts:
                layouts[key] = _Layout(schema, stored_names(schema) if stored_names else None)
            layout = layouts[key]
            groups, row = [], 0
            for number in range(metadata.num_row_groups):
                group = metadata.row_group(number)
                if group.num_rows and (where is None or layout.may_match(where, group)):
                    groups.append(RowGroup(number, row, layout.decoded_bytes(group)))
                row += group.num_rows
        return Footer(file, layout.schema, row, groups, layout.stored_names)

    return list(map_files(read, files))


def cut(footers: Sequence[Footer]) -> list[ParquetPart]:
    """Parts of about a piece's size. Arrow cannot start within a row group, so those stay whole."""
    limit = piece_bytes(sum(group.n_bytes for footer in footers for group in footer.groups))
    return [
        ParquetPart(footer.file, tuple(groups), footer.stored_names, footer.deletes)
        for footer in footers
        for run in _consecutive(footer.groups)
        for groups in bundle(run, limit)
    ]


def _consecutive(groups: list[RowGroup]) -> list[list[RowGroup]]:
    runs: list[list[RowGroup]] = []
    for group in groups:
        if not runs or runs[-1][-1].number != group.number - 1:
            runs.append([])
        runs[-1].append(group)
    return runs


def _metadata(file: DataFile) -> pq.FileMetaData:
    with file.open_arrow() as stream:
        return pq.read_metadata(stream)


# A huge file has many pieces and a long footer. The key includes the file's token.
_cached_metadata = lru_cache(maxsize=1)(_metadata)


class _Layout:
    """Where a schema's columns lie among Parquet's leaf columns, and how wide they decode."""

    def __init__(self, schema: pa.Schema, stored_names: Mapping[str, str] | None) -> None:
        self.schema = schema
        self.stored_names = stored_names
        self.row_bytes = 0
        self.varying: list[tuple[int, int | None]] = []  # leaf, bytes per value if that is fixed
        flat: dict[str, tuple[int, pa.DataType]] = {}
        leaf = 0
        for field in schema:
            type = plain_type(field.type)
            if type.num_fields == 0:
                flat[field.name] = leaf, type
            for width in _leaf_widths(type):
                if width and type.num_fields == 0:
                    self.row_bytes += width
                else:
                    self.varying.append((leaf, width))
                leaf += 1
        names = {name: name for name in flat} if stored_names is None else stored_names
        self.flat = {name: flat[stored] for name, stored in names.items() if stored in flat}

    def decoded_bytes(self, group: pq.RowGroupMetaData) -> int:
        total = group.num_rows * self.row_bytes
        for leaf, width in self.varying:
            chunk = group.column(leaf)
            least = chunk.num_values * (width or _TEXT_BYTES)
            total += least if width else max(least, chunk.total_uncompressed_size)
        return max(total, 1)

    def may_match(self, where: Predicate, group: pq.RowGroupMetaData) -> bool:
        def bounds(name: str) -> pa.Array | None:
            leaf, type = self.flat[name]
            statistics = group.column(leaf).statistics
            if statistics is None or not statistics.has_min_max:
                return None
            try:
                ends = pa.array([statistics.min, statistics.max], type, from_pandas=True)
            except (ValueError, TypeError, OverflowError):  # such as half floats, given as bytes
                return None
            return None if ends.null_count else ends  # some writers let NaN into the bounds

        return where.may_match(bounds, list(self.flat))


def _leaf_widths(type: pa.DataType) -> Iterator[int | None]:
    type = plain_type(getattr(type, "storage_type", type))
    if type.num_fields:
        for child in range(type.num_fields):
            yield from _leaf_widths(type.field(child).type)
    elif pa.types.is_primitive(type) or pa.types.is_decimal(type):
        yield 1 if pa.types.is_null(type) else max(1, type.bit_width // 8)
    else:
        yield None
