"""Finding each row's nearest cliques."""

import numpy as np

from knc_dask.model.errors import UserError
from knc_dask.model.scaling import Scaling
from knc_dask.search.scale import apply_scaling


class Index:
    """Cliques packed once for many searches. Safe to share between threads.

    `X` is `(n, d)` of any real dtype and layout, unscaled when a `scaling` is given. NaN or
    infinity in it raises `UserError`. Equal gaps go to the lower index.
    """

    def __init__(
        self,
        centers: np.ndarray,
        radii: np.ndarray | None = None,
        codes: np.ndarray | None = None,
        scaling: Scaling | None = None,
    ) -> None:
        self._centers = np.asarray(centers, np.float64)
        self._radii = np.zeros(len(centers)) if radii is None else radii
        self._codes = np.zeros(len(centers), np.int32) if codes is None else codes
        self._scaling = scaling

    def search(self, X: np.ndarray, k: int = 1, n_threads: int = 1) -> tuple[np.ndarray, ...]:
        """Float64 gaps and int32 indices, `(n, min(k, m))`, smallest gap first."""
        k = min(k, len(self._radii))
        gaps, indices = np.empty((len(X), k)), np.empty((len(X), k), np.int32)
        for start in range(0, len(X), 512):
            block = self._gaps(X[start : start + 512])
            if k == 1:
                best = block.argmin(1)[:, None]
            else:
                best = np.sort(np.argpartition(block, k - 1, 1)[:, :k], 1)
                order = np.argsort(np.take_along_axis(block, best, 1), 1, kind="stable")
                best = np.take_along_axis(best, order, 1)
            gaps[start : start + 512] = np.take_along_axis(block, best, 1)
            indices[start : start + 512] = best
        return gaps, indices

    def search_classes(
        self, X: np.ndarray, k: int, reach: float, n_threads: int = 1
    ) -> tuple[np.ndarray, ...]:
        """The nearest clique of each of the `k` nearest classes, as `(n, k)` gaps and indices.

        A class whose gap exceeds the row's smallest by more than `reach` is left out, as gap
        infinity and index -1. That makes this nearly as cheap as `search` with `k = 1`.
        """
        gaps, indices = np.full((len(X), k), np.inf), np.full((len(X), k), -1, np.int32)
        for start in range(0, len(X), 512):
            block, at = self._gaps(X[start : start + 512]), slice(start, start + 512)
            limit = block.min(1) + reach
            for j in range(k):
                best, gap = block.argmin(1), block.min(1)
                found = (gap <= limit) & np.isfinite(gap)
                gaps[at, j], indices[at, j] = (
                    np.where(found, gap, np.inf),
                    np.where(found, best, -1),
                )
                block[self._codes[best][:, None] == self._codes] = np.inf
        return gaps, indices

    def _gaps(self, X: np.ndarray) -> np.ndarray:
        if not np.isfinite(X).all():
            raise UserError("Input X contains NaN or infinity.")
        mean = self._centers.mean(0)
        Z = (X if self._scaling is None else apply_scaling(self._scaling, X)) - mean
        C = self._centers - mean
        squares = (Z * Z).sum(1)[:, None] - 2 * Z @ C.T + (C * C).sum(1)
        return np.sqrt(np.maximum(squares, 0)) - self._radii
