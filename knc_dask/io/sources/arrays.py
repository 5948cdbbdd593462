"""Named arrays as a table: a 1-D array is a column, and any other a column of vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.memory import vector_column
from knc_dask.io.sources.names import find_name
from knc_dask.model.errors import UserError
from knc_dask.model.settings import TableSettings

_TEXT_BYTES = 64  # assumed of a string of no fixed length


@dataclass(frozen=True)
class ArrayInfo:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        width = _TEXT_BYTES if self.dtype.kind == "T" else self.dtype.itemsize
        return max(1, math.prod(self.shape[1:]) * width)

    @property
    def problem(self) -> str | None:
        """Why it cannot be a column."""
        if not self.shape or 0 in self.shape[1:]:
            return "it has no rows of values"
        for dtype in [self.dtype[name].base for name in self.dtype.names or ()] or [self.dtype]:
            if dtype.kind == "O":
                return "it holds pickled objects, which are never loaded; save it with astype(str)"
            if dtype.kind not in "biufmMSUT" or (dtype.kind == "f" and dtype.itemsize > 8):
                return f"its type is {dtype}"
        return None


def choose_arrays(
    arrays: Mapping[str, ArrayInfo], table: TableSettings, place: str
) -> tuple[dict[str, ArrayInfo], list[str]]:
    """The arrays as long as the label, or else the largest array, and notes on the others."""
    asked = [table.label, table.weight, *table.features]
    named = [found for name in asked if name and (found := find_name(name, list(arrays)))]
    usable = {name: array for name, array in arrays.items() if not array.problem}
    for name in named if usable else list(arrays):
        if name not in usable:
            raise UserError(f"Cannot read {name!r} in {place}: {arrays[name].problem}.")
    if not usable:
        raise UserError(f"{place} holds no arrays.")
    leader = named[0] if named else max(usable, key=lambda name: math.prod(arrays[name].shape))
    n_rows = arrays[leader].shape[0]
    chosen = {name: array for name, array in usable.items() if array.shape[0] == n_rows}
    # A label with nothing beside it means that the features are out of step with it.
    for name in named if len(chosen) > 1 or not named else usable:
        if name not in chosen:
            raise UserError(
                f"In {place}, {name!r} has {arrays[name].shape[0]:,} rows, but {leader!r} has "
                f"{n_rows:,}. They must be equally long."
            )
    notes = [
        f"Left out {name!r}: {array.problem or f'it has {array.shape[0]:,} rows, not {n_rows:,}'}."
        for name, array in arrays.items()
        if name not in chosen
    ]
    return chosen, notes


def columns_of(name: str, rows: np.ndarray, label: str | None = None) -> dict[str, pa.Array]:
    """An array's rows as one column, or one per field. The `label` may have shape (n, 1)."""
    if rows.dtype.names:
        return {f: columns_of(f, rows[f], label)[f] for f in rows.dtype.names}
    if rows.ndim > 1:
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        if rows.shape[1] > 1 or not (
            rows.dtype.kind in "SUT" or (label and find_name(label, [name]))
        ):
            if rows.dtype.kind in "SUT":
                cells = columns_of(name, rows.reshape(-1))[name]
                return {name: pa.FixedSizeListArray.from_arrays(cells, rows.shape[1])}
            return {name: vector_column(rows)}
        rows = rows[:, 0]
    if rows.dtype.kind in "SUT":
        return {name: pa.array(rows.tolist(), pa.string())}
    return {name: pa.array(np.ascontiguousarray(rows, rows.dtype.newbyteorder("=")))}


def schema_of(arrays: Mapping[str, ArrayInfo], label: str | None) -> pa.Schema:
    empty = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
    return pa.schema(
        (column, cells.type)
        for name, rows in empty.items()
        for column, cells in columns_of(name, rows, label).items()
    )


def wanted_arrays(arrays: Mapping[str, ArrayInfo], columns: set[str]) -> list[str]:
    """The arrays that hold any of the columns."""
    return [name for name, array in arrays.items() if columns & set(array.dtype.names or [name])]


def spans(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    return [(first, min(first + step, stop)) for first in range(start, stop, max(step, 1))]
