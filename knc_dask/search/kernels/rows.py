"""The input rows, whatever their dtype, behind one compiled signature."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import ROUNDING
from knc_dask.search.kernels.estimates import place_row
from knc_dask.search.kernels.frame import UNBOUNDED, WILD, Placing
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    address_of,
    at_most,
    fma,
    inlined,
    load,
    prefetch,
    root,
    store,
    where_at_most,
)
from knc_dask.search.kernels.strips import fill_strip, sq_norms
from knc_dask.search.kernels.warps import scale_row

ALL_LANES = 2**ROWS - 1


class Rows(NamedTuple):
    """The input in one of three arrays, the others empty, so that one compilation serves all."""

    bytes: np.ndarray
    floats: np.ndarray
    doubles: np.ndarray
    terms: np.ndarray  # the affine scaling, for `scale_row`
    placing: Placing


@inlined
def read_strip(rows: Rows, starts: np.ndarray, strip: np.ndarray) -> tuple[Lanes, int]:
    """Fill the strip. Returns the errors of placing it, and the lanes too wild to screen."""
    placing = rows.placing
    if len(rows.floats):
        fill_strip(rows.floats, starts, placing.narrow, placing.slots, strip)
    elif len(rows.bytes):
        fill_strip(rows.bytes, starts, placing.narrow, placing.slots, strip)
    else:
        fill_strip(rows.doubles, starts, placing.wide, placing.slots, strip)
    norms = root(sq_norms(strip))
    errors = fma(norms, ROUNDING, placing.wide_error if len(rows.doubles) else placing.narrow_error)
    wild = ALL_LANES ^ at_most(norms, WILD)  # NaN and infinity too, which spares a pass over X
    if wild:
        for j in range(len(strip)):
            store(strip, j, where_at_most(norms, WILD, load(strip, j), 0.0))
    return where_at_most(norms, WILD, errors, UNBOUNDED), wild


@inlined
def look_ahead(rows: Rows, order: np.ndarray, first: int, is_sorted: bool) -> tuple[int, int]:
    """The address and size of the next strip's rows. If they are scattered, fetch them now."""
    if len(rows.floats):
        start, size = address_of(rows.floats, 0), rows.floats.strides[0]
    elif len(rows.bytes):
        start, size = address_of(rows.bytes, 0), rows.bytes.strides[0]
    else:
        start, size = address_of(rows.doubles, 0), rows.doubles.strides[0]
    if first < len(order) and not is_sorted:
        return start + order[first] * size, ROWS * size
    for at in range(first, min(first + ROWS, len(order))):
        for offset in range(0, min(size + 63, 512), 64):
            prefetch(start + order[np.uint64(at)] * size + offset)
    return start, 0


@inlined
def scale(rows: Rows, i: int, z: np.ndarray) -> None:
    if len(rows.floats):
        scale_row(rows.floats, i, rows.terms, z)
    elif len(rows.bytes):
        scale_row(rows.bytes, i, rows.terms, z)
    else:
        scale_row(rows.doubles, i, rows.terms, z)


@inlined
def place(rows: Rows, i: int, y: np.ndarray) -> None:
    if len(rows.floats):
        place_row(rows.floats, i, rows.placing.narrow, y)
    elif len(rows.bytes):
        place_row(rows.bytes, i, rows.placing.narrow, y)
    else:
        place_row(rows.doubles, i, rows.placing.wide, y)
