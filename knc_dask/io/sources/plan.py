"""What a format is asked, and what it answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import PIECE_BYTES, Batch
from knc_dask.io.sources.files import DataFile
from knc_dask.io.sources.predicates import Predicate
from knc_dask.model.errors import UserError
from knc_dask.model.settings import TableSettings

_PIECES = 16  # that a mid-sized table is cut into, so that workers share it
_LEAST_PIECE_BYTES = 4 * 2**20  # below this, a task costs more than its work


class Part(Protocol):
    """Consecutive rows of one file. Small parts are bundled into one piece."""

    @property
    def file(self) -> DataFile: ...

    @property
    def n_bytes(self) -> int:
        """An estimate of the decoded size."""
        ...

    def read(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Stream those of the columns that the file has, in its own types."""
        ...


@dataclass(frozen=True)
class Plan:
    schema: pa.Schema
    parts: Sequence[Part]
    files: Sequence[DataFile]  # including those that gave no part
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    url: str  # absolute
    files: Sequence[DataFile]  # as listed
    table: TableSettings
    where: Predicate | None
    skip: frozenset[str]

    def wanted(self, files: Iterable[DataFile]) -> list[DataFile]:
        """Without the files to skip, and those whose partition the row filter rules out."""
        return [file for file in files if file.name not in self.skip and self._may_match(file)]

    def _may_match(self, file: DataFile) -> bool:
        return self.where is None or self.where.may_match(
            lambda name: pa.array([file.constants[name]] * 2), list(file.constants)
        )


@dataclass(frozen=True)
class ScatteredBatch(Batch):
    """A batch whose rows' places in the file are worked out only when a message needs one."""

    place: Callable[[int], int]

    def row(self, index: int) -> int:
        return self.place(index)


def keep_rows(batch: Batch, mask: pa.Array | pa.ChunkedArray) -> Batch:
    """The rows where the mask is true, still knowing their places in the file."""
    table = batch.table.filter(mask) if batch.table.num_columns else _no_columns(mask)
    return ScatteredBatch(
        table,
        batch.file,
        batch.first_row,
        lambda index: batch.row(pc.indices_nonzero(mask)[index].as_py()),
    )


def _no_columns(mask: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows_only(pc.sum(mask, min_count=0).as_py())


def rows_only(n_rows: int) -> pa.Table:
    """A table with rows but no columns."""
    return pa.table({"": pa.nulls(n_rows)}).select([])


def piece_bytes(total_bytes: int) -> int:
    """The size to cut or bundle a table of this decoded size to."""
    return min(PIECE_BYTES, max(total_bytes // _PIECES, _LEAST_PIECE_BYTES))


def unify_schemas(schemas: Mapping[str, pa.Schema], files: Sequence[DataFile]) -> pa.Schema:
    """Every column of the named files, in a type wide enough for all, then the partition columns.

    The first schema's metadata is kept, as it tells which columns are a saved pandas index.
    """
    columns: dict[str, tuple[pa.DataType, str]] = {}
    for name, schema in schemas.items():
        if len(set(schema.names)) < len(schema):
            twice = next(c for c in schema.names if schema.names.count(c) > 1)
            raise UserError(f"{name} has two columns called {twice!r}. Rename one.")
        for column in schema:
            own = plain_type(column.type)
            known, origin = columns.setdefault(column.name, (own, name))
            if own != known:
                try:
                    columns[column.name] = _wider(known, own), origin
                except (pa.ArrowTypeError, pa.ArrowInvalid):
                    raise UserError(
                        f"Column {column.name!r} is {known} in {origin}, but {own} in {name}. "
                        "Write it in one type, or read those files apart."
                    ) from None
    types = {column: type for column, (type, _) in columns.items()}
    for file in files:
        for column, value in file.constants.items():
            if types.get(column, pa.null()) == pa.null():
                types[column] = pa.scalar(value).type
    return pa.schema(types, metadata=next(iter(schemas.values())).metadata)


def plain_type(type: pa.DataType) -> pa.DataType:
    """The type without its encoding. Dictionaries differ from file to file, so they are undone."""
    if pa.types.is_dictionary(type):
        return plain_type(type.value_type)
    if isinstance(type, pa.FixedShapeTensorType):
        return type.storage_type
    return pa.string() if pa.types.is_string_view(type) else type


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if len({type.list_size for type in (first, second) if pa.types.is_fixed_size_list(type)}) > 1:
        # The first row of the wrong length will be named when it is read.
        first, second = pa.list_(first.value_type), pa.list_(second.value_type)
    for text, other in ((first, second), (second, first)):
        # As when pandas saves a text column with no values as floats.
        if text in (pa.string(), pa.large_string()) and pa.types.is_primitive(other):
            return text
    pair = [pa.schema({"": first}), pa.schema({"": second})]
    return pa.unify_schemas(pair, promote_options="permissive").field(0).type
