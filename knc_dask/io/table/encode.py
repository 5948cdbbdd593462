"""From a batch's columns to one matrix of features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import Batch
from knc_dask.io.table.cells import (
    locate_cell,
    read_alike,
    read_numbers,
    read_text,
    read_vectors,
    to_mask,
)
from knc_dask.io.table.columns import is_list, match_columns
from knc_dask.model.errors import UserError
from knc_dask.model.schema import Column, Schema

__all__ = ["Encoded", "encode_features", "fill_missing", "match_columns", "stack"]

_STACK_ROWS = 2048  # few enough that a block stays in cache while its columns are written


@dataclass(frozen=True, eq=False)
class Encoded:
    """A batch's features."""

    X: np.ndarray  # (n, d) C-ordered uint8, float32 or float64, perhaps read-only
    n_missing: np.ndarray  # (n,) int32: missing values; a category counts as one
    unusable: np.ndarray  # (n,) bool: every value is missing
    n_unseen: int  # category values that training did not have


def encode_features(
    batch: Batch, names: Sequence[str], schema: Schema, missing: str = "fill"
) -> Encoded:
    """Encode the columns that `match_columns` gave, with at most one copy of clean numbers.

    Null, NaN and infinity are missing. They take the schema's fills, or stay if it has none;
    with `missing="error"` the first is reported. Skipping rows is up to the caller.
    """
    columns = schema.columns
    if not schema.named and not is_list(batch.table[names[0]].type):
        columns = tuple(Column(name, "number") for name in names)
    X, n_unseen = _read_columns(batch, names, columns)
    if X.dtype == np.uint8 or (finite := np.isfinite(X)).all():
        return Encoded(X, np.zeros(len(X), np.int32), np.zeros(len(X), bool), n_unseen)

    owners = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    if missing == "error":
        row, feature = np.argwhere(~finite)[0]
        raise UserError(
            f"{locate_cell(batch, names[owners[feature]], row)} is empty, NaN or infinity. "
            "Correct it, or have such values filled or their rows skipped (--missing)."
        )
    is_category = np.array([column.kind == "category" for column in columns])[owners]
    counted = ~is_category | (np.diff(owners, prepend=-1) > 0)
    n_missing = (~finite & counted).sum(axis=1, dtype=np.int32)
    return Encoded(fill_missing(X, schema.fills), n_missing, ~finite.any(axis=1), n_unseen)


def fill_missing(X: np.ndarray, fills: np.ndarray | None) -> np.ndarray:
    """`X` with each NaN or infinity replaced, widened only if a fill needs it."""
    if fills is None or (finite := np.isfinite(X)).all():
        return X
    with np.errstate(over="ignore"):
        narrow = fills.astype(X.dtype)
    return np.where(finite, X, narrow if (narrow == fills).all() else fills)


def stack(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """`(n,)` columns and `(n, w)` blocks side by side, C-ordered. A lone block is not copied."""
    blocks = [block[:, None] if block.ndim == 1 else block for block in blocks]
    if len(blocks) == 1:
        return blocks[0]
    ends = np.cumsum([block.shape[1] for block in blocks]).tolist()
    X = np.empty((len(blocks[0]), ends[-1]), np.result_type(*{block.dtype for block in blocks}))
    for start in range(0, len(X), _STACK_ROWS):
        rows = slice(start, start + _STACK_ROWS)
        np.concatenate([block[rows] for block in blocks], axis=1, out=X[rows])
    return X


def _read_columns(
    batch: Batch, names: Sequence[str], columns: Sequence[Column]
) -> tuple[np.ndarray, int]:
    """The features, missing values and all, and the number of unseen category values."""
    all_numbers = all(column.kind == "number" for column in columns)
    if all_numbers and (X := read_alike(batch, names)) is not None:
        return X, 0
    blocks, n_unseen = [], 0
    for name, column in zip(names, columns, strict=True):
        if column.kind == "number":
            blocks.append(read_numbers(batch, name))
        elif column.kind == "vector":
            blocks.append(read_vectors(batch, name, column.width))
        else:
            block, unseen = _one_hot(batch.table[name], column.categories)
            blocks.append(block)
            n_unseen += unseen
    return stack(blocks), n_unseen


def _one_hot(column: pa.ChunkedArray, categories: tuple[str, ...]) -> tuple[np.ndarray, int]:
    text = read_text(column)
    if {category.lower() for category in categories} <= {"true", "false"}:
        text, categories = pc.utf8_lower(text), tuple(map(str.lower, categories))
    positions = pc.index_in(text, pa.array(categories, text.type)).fill_null(-1).to_numpy()
    block = (positions[:, None] == np.arange(len(categories))).astype(np.float32)
    block[to_mask(text.is_null())] = np.nan
    return block, int((positions < 0).sum()) - text.null_count
