"""Dask arrays and frames: as a source to fit on, and as lazy input and output of predictions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import get_client

from knc_dask.io.arrays import training_table
from knc_dask.io.sources.base import Source
from knc_dask.io.sources.memory import NAME, TablePiece
from knc_dask.model.errors import UserError
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.cluster import DaskRunner
from knc_dask.pipeline.runner import Runner, ThreadRunner


def lazy_runner(n_threads: int) -> Runner:
    """The caller's Dask cluster if there is one, or else threads."""
    try:
        client = get_client()
    except ValueError:
        return ThreadRunner(n_threads)
    return DaskRunner(client)


def lazy_source(X: Any, y: Any, weights: Any, table: TableSettings) -> Source:
    """A piece for each block of `X`, with the labels and weights cut to match, by position."""
    lengths = _lengths(X)
    columns = [_blocks_like(values, lengths) for values in (y, weights)]
    starts = np.cumsum([0, *lengths]).tolist()
    pieces = [
        dask.delayed(_make_piece)(*blocks, dask.delayed(table, traverse=False), start)
        for *blocks, start, length in zip(_blocks(X), *columns, starts, lengths, strict=False)
        if length
    ]
    if not pieces:
        raise UserError("X has no rows.")
    schema = pieces[0].table.schema.compute()
    return Source(NAME, schema, pieces, starts[-1] * 8 * X.shape[1], {})


def map_rows(function: Callable[[Any], Any], X: Any, like: Sequence[np.ndarray]) -> list[da.Array]:
    """Lazily, what `function` returns for each block: arrays shaped `like` those, but for rows."""
    shared = dask.delayed(function, traverse=False)  # in the graph once, not once for each block
    results = [dask.delayed(_call)(shared, block) for block in _blocks(X)]
    lengths = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(results)
    outputs = []
    for place, example in enumerate(like):
        blocks = [
            da.from_delayed(result[place], (length, *example.shape[1:]), meta=example)
            for result, length in zip(results, lengths, strict=True)
        ]
        outputs.append(da.concatenate(blocks, allow_unknown_chunksizes=True))
    return outputs


def _call(function: Callable[[Any], Any], block: Any) -> Any:
    return function(block)


def _make_piece(X: Any, y: Any, weights: Any, table: TableSettings, start: int) -> TablePiece:
    return TablePiece(training_table(X, y, weights, table), start)


def _blocks(values: Any) -> list[Any]:
    """Delayed blocks of whole rows."""
    if not isinstance(values, da.Array):
        return values.to_delayed()
    if values.npartitions > values.numblocks[0]:
        values = values.rechunk({1: -1})
    return values.to_delayed().ravel().tolist()


def _lengths(values: Any) -> tuple[int, ...]:
    if isinstance(values, da.Array) and not math.isnan(values.shape[0]):
        return values.chunks[0]
    return dask.compute(*map(dask.delayed(len), _blocks(values)))


def _blocks_like(values: Any, lengths: tuple[int, ...]) -> list[Any]:
    if values is None:
        return [None] * len(lengths)
    if not dask.is_dask_collection(values):
        values = da.from_array(np.asarray(values), chunks=-1, name=False)
    own, blocks = _lengths(values), _blocks(values)
    if own == lengths:
        return blocks
    if sum(own) != sum(lengths):
        raise UserError(f"X has {sum(lengths):,} rows, but y or the weights have {sum(own):,}.")
    own_ends, ends, cut = np.cumsum(own), np.cumsum(lengths).tolist(), []
    for end, length in zip(ends, lengths, strict=True):
        first, last = np.searchsorted(own_ends, [end - length + 1, end])
        skip = end - length - int(own_ends[:first].max(initial=0))
        cut.append(dask.delayed(_cut)(blocks[first : last + 1], skip, length))
    return cut


def _cut(blocks: list[Any], skip: int, length: int) -> np.ndarray:
    """`length` values of consecutive blocks, after the first `skip`."""
    arrays = [np.asarray(block) for block in blocks]
    arrays[0] = arrays[0][skip:]
    arrays[-1] = arrays[-1][: length - sum(map(len, arrays[:-1]))]
    return np.concatenate([array for array in arrays if len(array)])
