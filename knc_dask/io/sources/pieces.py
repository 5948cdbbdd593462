"""From a format's parts to a source's pieces: bundled, filtered, and in one schema."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import pyarrow as pa

from knc_dask.io.sources.base import Batch, Source
from knc_dask.io.sources.files import DataFile, reading
from knc_dask.io.sources.plan import Part, Plan, Request, keep_rows, piece_bytes
from knc_dask.io.sources.predicates import Predicate
from knc_dask.model.errors import UserError


class Sized(Protocol):
    @property
    def n_bytes(self) -> int: ...


S = TypeVar("S", bound=Sized)


@dataclass(frozen=True)
class FilePiece:
    """Parts of one or more files. Memory is that of a batch, whatever their size."""

    parts: tuple[Part, ...]
    schema: pa.Schema
    where: Predicate | None

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        tested = self.where.columns(self.schema.names) if self.where else []
        needed = list(dict.fromkeys([*columns, *tested]))
        for column in set(needed) - set(self.schema.names):
            raise _missing(column, self.parts[0].file)
        schema = pa.schema([self.schema.field(column) for column in needed])
        for part in self.parts:
            with reading(part.file.name):
                for stored in part.read(needed):
                    batch = replace(stored, table=_conform(stored.table, schema, part.file))
                    mask = self.where.mask(batch.table) if self.where else None
                    if needed != list(columns):
                        batch = replace(batch, table=batch.table.select(list(columns)))
                    if mask is not None:
                        batch = keep_rows(batch, mask)
                    if batch.table.num_rows:
                        yield batch


def assemble(request: Request, plan: Plan, notes: Sequence[str]) -> Source:
    if request.where:
        request.where.mask(plan.schema.empty_table())  # a wrong name or value fails here and now
    n_bytes = sum(part.n_bytes for part in plan.parts)
    bare = plan.schema.remove_metadata()
    return Source(
        name=request.url,
        schema=plan.schema,
        pieces=[
            FilePiece(tuple(parts), bare, request.where)
            for parts in bundle(plan.parts, piece_bytes(n_bytes))
        ],
        n_bytes=n_bytes,
        files={file.name: file.token for file in plan.files},
        notes=(*notes, *plan.notes),
    )


def bundle(items: Iterable[S], limit: int) -> Iterator[list[S]]:
    """Runs of consecutive items of at most `limit` bytes; a larger item goes alone."""
    run: list[S] = []
    size = 0
    for item in items:
        if run and size + item.n_bytes > limit:
            yield run
            run, size = [], 0
        run.append(item)
        size += item.n_bytes
    if run:
        yield run


def _conform(table: pa.Table, schema: pa.Schema, file: DataFile) -> pa.Table:
    if table.schema.equals(schema):
        return table
    stored = dict(zip(table.column_names, table.columns, strict=True))
    columns = []
    for field in schema:
        if field.name in stored:
            column = stored[field.name]
        elif field.name in file.constants:
            column = pa.repeat(file.constants[field.name], table.num_rows)
        else:
            raise _missing(field.name, file)
        if column.type != field.type:
            # Rounding a huge integer is what widening to floats means; other losses are errors.
            column = column.cast(field.type, safe=not pa.types.is_floating(field.type))
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema) if columns else table.select([])


def _missing(column: str, file: DataFile) -> UserError:
    return UserError(
        f"Column {column!r} is missing from {file.name}. Add it to that file, leave the file "
        "out, or do without the column."
    )
