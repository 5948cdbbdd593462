"""Rows set aside by their content, so that every fit of a changing table sets aside the same ones.

A row is held out if the hash of its features falls in a fixed share of the range. The hash ignores
the row's place, its label, the order of the columns and the width of their types.
"""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import Batch, Piece, Source
from knc_dask.io.sources.plan import keep_rows
from knc_dask.io.table import cells
from knc_dask.io.table.columns import assign_roles
from knc_dask.io.table.labels import read_examples
from knc_dask.learn.layout import scramble
from knc_dask.model.settings import MAX_CLASSES, TableSettings
from knc_dask.pipeline.evaluate import add_counts, label_texts
from knc_dask.pipeline.runner import Runner

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class Holdout:
    """Which rows are set aside."""

    share: float
    columns: dict[str, str]  # those hashed, each with its kind
    label: str
    spared: tuple[str, ...] = ()  # classes, as text, whose rows all stay in training

    def mask(self, batch: Batch) -> np.ndarray:
        """`(n,)` bool: whether each row is held out."""
        held = _hash_rows(batch, self.columns) < np.uint64(self.share * 2**64)
        if self.spared:
            examples = read_examples(batch, self.label, None)
            classes = examples.labels.unique()
            is_spared = pc.is_in(pa.array(label_texts(classes), pa.string()), pa.array(self.spared))
            spared = pc.is_in(examples.labels, classes.filter(is_spared))
            held[examples.rows[cells.to_mask(spared)]] = False
        return held

    def split(self, source: Source, held: bool) -> Source:
        """The source's held-out rows, or all its others."""
        return replace(source, pieces=[_Side(piece, self, held) for piece in source.pieces])

    def record(self) -> dict[str, Any]:
        """What a model must remember, for a later gate to know which rows it has not seen."""
        key = hashlib.sha256(repr(sorted(self.columns)).encode()).hexdigest()[:16]
        return {"share": self.share, "key": key, "spared": list(self.spared)}

    def shared_with(self, record: dict[str, Any] | None) -> "Holdout | None":
        """The rows that an earlier fit held out too, or None if it may have seen them all."""
        if record is None or record["key"] != self.record()["key"]:
            return None
        spared = tuple(sorted({*self.spared, *record["spared"]}))
        return replace(self, share=min(self.share, record["share"]), spared=spared)


def plan_holdout(source: Source, table: TableSettings, share: float, runner: Runner) -> Holdout:
    """In one pass. A class that would lose half its rows or more is spared, so none vanishes."""
    roles = assign_roles(source, table)
    holdout = Holdout(share, roles.candidates, roles.label)
    shared = runner.share(holdout)
    tasks = [runner.submit(_count_sides, piece, shared) for piece in source.pieces]
    total = runner.reduce(add_counts, tasks)
    runner.wait(tasks, "Holding out")
    counts = total.result()
    spared = [label for (label, held), n in counts.items() if held and n >= counts[label, False]]
    return replace(holdout, spared=tuple(sorted(spared)))


@dataclass(frozen=True)
class _Side:
    piece: Piece
    holdout: Holdout
    held: bool

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        needed = list(dict.fromkeys([*columns, *self.holdout.columns, self.holdout.label]))
        for batch in self.piece.batches(needed):
            keep = self.holdout.mask(batch) == self.held
            if keep.any():
                yield keep_rows(replace(batch, table=batch.table.select(columns)), pa.array(keep))


def _count_sides(piece: Piece, holdout: Holdout) -> Counter[tuple[str, bool]]:
    counts: Counter[tuple[str, bool]] = Counter()
    for batch in piece.batches([*holdout.columns, holdout.label]):
        examples = read_examples(batch, holdout.label, None)
        held = holdout.mask(batch)[examples.rows]
        for side in (False, True):
            labels, sizes = pc.value_counts(examples.labels.filter(held == side)).flatten()
            for label, size in zip(label_texts(labels), sizes, strict=True):
                counts[label, side] += size.as_py()
        if len(counts) > 2 * MAX_CLASSES:
            break  # the profile will refuse this label
    return counts


def _hash_rows(batch: Batch, columns: dict[str, str]) -> np.ndarray:
    """`(n,)` uint64: a sum over the columns, so that their order has no effect."""
    total = np.zeros(len(batch.table), np.uint64)
    for name, kind in columns.items():
        salt = zlib.crc32(name.encode())
        if kind == "text":
            text = cells.read_text(batch.table[name]).fill_null("").dictionary_encode()
            codes = [zlib.crc32(value.encode()) for value in text.dictionary.to_pylist()]
            keys = np.array(codes, np.uint64)[text.indices.to_numpy()]
        elif kind != "vector":
            keys = _bits(cells.read_numbers(batch, name))
        elif found := cells.vector_width(batch, name):
            keys = _hash_vectors(cells.read_vectors(batch, name, found[0]))
        else:
            keys = np.zeros_like(total)
        total += scramble(keys, salt)
    return total


def _hash_vectors(vectors: np.ndarray) -> np.ndarray:
    factors = scramble(np.arange(vectors.shape[1]), 0) | np.uint64(1)
    step = max(_BLOCK_CELLS // max(len(factors), 1), 1)
    blocks = [_bits(vectors[i : i + step]) @ factors for i in range(0, len(vectors), step)]
    return np.concatenate(blocks)


def _bits(values: np.ndarray) -> np.ndarray:
    """Equal numbers get equal bits whatever their type. Missing values count as zero."""
    floats = np.add(values, 0.0, dtype=np.float64)  # adding turns -0.0 into 0.0
    if values.dtype.kind == "f":
        floats[np.isnan(floats)] = 0
    bits = floats.view(np.uint64)
    return bits ^ (bits >> np.uint64(32))  # round numbers differ only in their high bits
