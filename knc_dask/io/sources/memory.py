"""Tables and arrays that are already in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import BATCH_BYTES, Batch, Source
from knc_dask.model.rows import row_major

NAME = "the input"
VECTOR, LABEL, WEIGHT = "x", "label", "weight"


@dataclass(frozen=True)
class TablePiece:
    """Rows of an Arrow table."""

    table: pa.Table
    first_row: int = 0

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for piece in TablePiece(self.table.select(columns), self.first_row).split():
            yield Batch(piece.table, NAME, piece.first_row)

    def split(self) -> list["TablePiece"]:
        step = max(1, BATCH_BYTES * len(self.table) // max(self.table.nbytes, 1))
        return [
            TablePiece(self.table.slice(start, step), self.first_row + start)
            for start in range(0, len(self.table), step)
        ]


def table_source(table: pa.Table) -> Source:
    return Source(NAME, table.schema, TablePiece(table).split(), table.nbytes, {})


def array_source(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Source:
    """A source with the columns `VECTOR`, `LABEL` and, given weights, `WEIGHT`."""
    columns = {VECTOR: vector_column(X), LABEL: y} | ({} if weights is None else {WEIGHT: weights})
    return table_source(pa.table(columns))


def vector_column(X: np.ndarray) -> pa.Array:
    """The rows of a matrix as a list column, uncopied if it is C-ordered."""
    values = row_major(X, np.uint8 if X.dtype == bool else X.dtype.newbyteorder("="))
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), X.shape[1])
