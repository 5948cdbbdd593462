"""What every source is: a schema, and pieces that workers read on their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

BATCH_BYTES = 16 * 2**20  # decoded size that a batch aims to stay below
PIECE_BYTES = 64 * 2**20  # decoded size that a piece aims at, where the format can be cut


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file."""

    table: pa.Table
    file: str  # for messages; holds no credentials
    first_row: int  # within the file, from 0

    def row(self, index: int) -> int:
        """Where the batch's row `index` stands in the file, from 0."""
        return self.first_row + index


class Piece(Protocol):
    """One task's share of a source. It pickles, and holds no credentials."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Stream those columns in input order, in the types of the source's schema.

        A column that a file lacks raises `UserError`, naming both.
        """
        ...


@dataclass(frozen=True)
class Source:
    """A table as planned on the driver. The plan depends on the data alone, not on the cluster."""

    name: str  # for messages and provenance; holds no credentials
    schema: pa.Schema
    pieces: Sequence[Piece]  # in input order
    n_bytes: int  # an estimate of the decoded size
    files: dict[str, str]  # each file read, with a token that changes when its content does
    notes: tuple[str, ...] = ()  # for the summary: what was decided about the format
