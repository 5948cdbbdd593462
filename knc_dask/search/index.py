"""Finding each row's nearest cliques."""

from collections.abc import Callable
from functools import partial

import numpy as np

from knc_dask.model.errors import UserError
from knc_dask.model.scaling import Scaling
from knc_dask.search.jit import readonly
from knc_dask.search.kernels.estimates import shorten
from knc_dask.search.kernels.exact import Balls, all_gaps
from knc_dask.search.kernels.frame import UNBOUNDED, Frame
from knc_dask.search.kernels.lanes import ROWS
from knc_dask.search.kernels.layout import Layout, pack
from knc_dask.search.kernels.query import MOST_K, Query, Scratch, new_scratch
from knc_dask.search.kernels.rows import Rows
from knc_dask.search.kernels.scan import scan
from knc_dask.search.kernels.settle import Tally, new_tally
from knc_dask.search.kernels.tree import sort_rows
from knc_dask.search.planner import Planner, Work
from knc_dask.search.scale import (
    NATIVE_DTYPES,
    affine_terms,
    apply_scaling,
    blocks,
    is_affine,
    native,
)
from knc_dask.search.threads import for_each

_BLOCK_ROWS = 2**17
_BLOCK_CELLS = 2**19  # of a block that has to be copied
_THREAD_WORK = 2**23  # multiplications, roughly, that repay waking a thread
_NO_ROWS = {dtype: readonly(np.empty((0, 0), dtype)) for dtype in NATIVE_DTYPES}
_NOT_FINITE = "Input X contains NaN, infinity or a value too large to scale. Fill or drop it."


class Index:
    """Cliques packed once for many searches. Safe to share between threads.

    `X` is `(n, d)` of any real dtype and layout, unscaled when a `scaling` is given. NaN or
    infinity in it raises `UserError`. Equal gaps go to the lower index. Results are those of a
    float64 loop, whatever the batch and the threads. Scratch memory does not grow with `n`.

    Float64 centres and radii are not copied, and must not change while the index is in use.
    """

    def __init__(
        self,
        centers: np.ndarray,
        radii: np.ndarray | None = None,
        codes: np.ndarray | None = None,
        scaling: Scaling | None = None,
    ) -> None:
        centers = readonly(np.asarray(centers, np.float64))
        n_cliques, width = centers.shape
        radii = readonly(np.zeros(n_cliques) if radii is None else np.asarray(radii, np.float64))
        codes = readonly(np.asarray(np.zeros(n_cliques) if codes is None else codes, np.int32))
        if not (centers.size and radii.shape == codes.shape == (n_cliques,) and codes.min() >= 0):
            raise ValueError("An index needs centres, with a radius and a code >= 0 for each.")
        self._scaling = scaling = scaling or Scaling.identity(width)
        if width != (len(scaling.offsets) if scaling.metric is None else scaling.metric.shape[1]):
            raise ValueError(f"The scaling does not lead to the centres' {width} features.")
        self._frame = frame = Frame(centers, radii)
        self._balls = Balls(centers, radii, codes, frame.least_radius, frame.unit)
        self._shorts = shorten(centers, frame)
        self._n_classes = int(codes.max()) + 1
        self._terms = affine_terms(scaling if is_affine(scaling) else Scaling.identity(width))
        self._placing = frame.placing(self._terms)
        self._planner = Planner(n_cliques, width, partial(pack, centers, frame))
        self._idle_memory: list[tuple[Scratch, Tally]] = []

    def __reduce__(self) -> tuple[type, tuple]:
        """Packed centres suit one CPU only, so they are packed afresh wherever they arrive."""
        return Index, (*self._balls[:3], self._scaling)

    def nearest(self, X: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """The int32 index of each row's nearest clique. Most rows need no float64 work for it."""
        return self.rank(X, 1, n_threads)[:, 0]

    def rank(self, X: np.ndarray, k: int, n_threads: int = 1) -> np.ndarray:
        """The indices that `search` gives, found faster for want of the gaps."""
        k = min(int(k), len(self._balls.radii))
        return self._answer(X, Query(k, 0, np.inf, False), n_threads)[1]

    def search(self, X: np.ndarray, k: int = 1, n_threads: int = 1) -> tuple[np.ndarray, ...]:
        """Float64 gaps and int32 indices, `(n, min(k, m))`, smallest gap first."""
        k = min(int(k), len(self._balls.radii))
        return self._answer(X, Query(k, 0, np.inf, True), n_threads)

    def search_classes(
        self, X: np.ndarray, k: int, reach: float, n_threads: int = 1
    ) -> tuple[np.ndarray, ...]:
        """The nearest clique of each of the `k` nearest classes, as `(n, k)` gaps and indices.

        A class whose gap exceeds the row's smallest by more than `reach` is left out, as gap
        infinity and index -1. That makes this nearly as cheap as `search` with `k = 1`.
        """
        return self._answer(X, Query(int(k), self._n_classes, float(reach), True), n_threads)

    def for_blocks(
        self, work: Callable[[slice], None], n_rows: int, size: int, n_threads: int
    ) -> None:
        """Call `work` on blocks of at most `size` rows, on the threads that searching repays."""
        n_cliques, width = self._balls.centers.shape
        n_threads = min(n_threads, n_rows * (n_cliques + 64) * (width + 16) // _THREAD_WORK)
        if n_threads > 1:
            n_blocks = n_threads * max(-(-n_rows // (n_threads * max(size, 1))), 2)
            size = min(size, -(-n_rows // (n_blocks * ROWS)) * ROWS)
            for_each(work, list(blocks(n_rows, size)), n_threads)
        else:
            for block in blocks(n_rows, size):
                work(block)

    def _answer(self, X: np.ndarray, query: Query, n_threads: int) -> tuple[np.ndarray, ...]:
        X, n_features = np.asarray(X), len(self._scaling.offsets)
        if X.shape[1:] != (n_features,):
            raise UserError(f"X has the shape {X.shape}, but needs rows of {n_features} features.")
        if not (query.k >= 1 and query.reach >= 0):
            raise UserError(f"k is {query.k} and reach {query.reach}; the least are 1 and 0.")
        gaps = np.empty((len(X), query.k * query.wants_gaps))
        indices = np.empty((len(X), query.k), np.int32)
        n_cliques = len(self._balls.radii)
        if not query.n_classes and query.k > min(MOST_K, max(16, n_cliques // 4)):
            size, search = _BLOCK_CELLS // 4 // max(n_cliques, n_features), self._sort_all_gaps
        else:
            size, search = self._block_rows(X), partial(self._search_block, query, len(X))
        self.for_blocks(lambda at: search(X[at], gaps[at], indices[at]), len(X), size, n_threads)
        return gaps, indices

    def _block_rows(self, X: np.ndarray) -> int:
        """Large blocks sort into tighter strips, but a copy stays small beside the model."""
        is_native = X.dtype in NATIVE_DTYPES and X.flags.c_contiguous and X.flags.aligned
        if is_native and is_affine(self._scaling) and not self._needs_float64(X):
            return _BLOCK_ROWS
        width = self._frame.width
        return min(_BLOCK_ROWS, max(ROWS, _BLOCK_CELLS // width, len(self._balls.radii) // 2))

    def _needs_float64(self, X: np.ndarray) -> bool:
        """Whether the model's units are beyond the float32 arithmetic that would place `X`."""
        return self._placing.narrow_error == UNBOUNDED and X.dtype != np.float64

    def _search_block(
        self, query: Query, n_rows: int, X: np.ndarray, gaps: np.ndarray, indices: np.ndarray
    ) -> None:
        """Answer for one block of a call with `n_rows` rows in all."""
        if not is_affine(self._scaling):
            X = apply_scaling(self._scaling, X)
        X = native(X.astype(np.float64) if self._needs_float64(X) else X)
        as_bytes, as_floats, as_doubles = (_NO_ROWS | {X.dtype: X}).values()
        rows = Rows(as_bytes, as_floats, as_doubles, self._terms, self._placing)
        try:
            memory = self._idle_memory.pop()
        except IndexError:
            scratch = new_scratch(len(self._balls.radii), self._frame.width)
            memory = scratch, new_tally(self._balls, self._shorts)

        def arrange(layout: Layout) -> np.ndarray:
            if len(layout.tree.lows) and len(X) > ROWS:
                return sort_rows(layout.tree, X, self._placing.wide, self._placing.slots)
            return np.arange(len(X), dtype=np.int32)

        def run(layout: Layout, order: np.ndarray) -> Work:
            counts = np.zeros(len(Work._fields), np.int64)
            cliques = self._balls, self._shorts, layout
            if not scan(rows, order, *cliques, query, *memory, gaps, indices, counts):
                raise UserError(_NOT_FINITE)
            return Work(*counts.tolist())

        self._planner.search((query.k, query.n_classes), len(X), n_rows, arrange, run)
        self._idle_memory.append(memory)

    def _sort_all_gaps(self, X: np.ndarray, gaps: np.ndarray, indices: np.ndarray) -> None:
        """When `k` is much of the model, screening would rule out too little."""
        Z = apply_scaling(self._scaling, X)
        if not np.isfinite(Z).all():
            raise UserError(_NOT_FINITE)
        every = np.empty((len(Z), len(self._balls.radii)))
        all_gaps(Z, self._balls, every)
        order = every.argsort(axis=1)
        ranked = np.take_along_axis(every, order[:, : indices.shape[1] + 1], axis=1)
        tied = (ranked[:, 1:] == ranked[:, :-1]).any(axis=1)
        order[tied] = every[tied].argsort(axis=1, kind="stable")  # several times slower
        gaps[:], indices[:] = ranked[:, : gaps.shape[1]], order[:, : indices.shape[1]]
