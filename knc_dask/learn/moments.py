"""Feature statistics that are gathered block by block, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from knc_dask.search.jit import fast_kernel, readonly

DTYPES = ("uint8", "float32", "float64")


@dataclass(frozen=True, eq=False)
class Moments:
    """`(d,)` statistics of each feature's finite values."""

    counts: np.ndarray
    means: np.ndarray
    sq_deviations: np.ndarray  # summed
    minima: np.ndarray
    maxima: np.ndarray
    widths: np.ndarray  # position in DTYPES of the narrowest type that holds the values

    @staticmethod
    def of(X: np.ndarray) -> "Moments":
        """Of at least one row of uint8, float32 or float64."""
        # Sums are taken about one of the column's own values, so a large offset cancels nothing.
        shifts = X[0].astype(np.float64)
        for j in np.flatnonzero(~np.isfinite(shifts)):
            finite = X[np.isfinite(X[:, j]), j]
            shifts[j] = finite[0] if len(finite) else 0
        counts, sums, squares, fractional, wide = np.zeros((5, X.shape[1]))
        minima, maxima = np.full_like(shifts, np.inf), np.full_like(shifts, -np.inf)
        _accumulate(readonly(X), shifts, counts, sums, squares, minima, maxima, fractional, wide)
        means = sums / np.maximum(counts, 1)
        widths = np.where(wide > 0, 2, (fractional > 0) | (minima < 0) | (maxima > 255))
        with np.errstate(over="ignore", invalid="ignore"):
            sq_deviations = np.maximum(squares - sums * means, 0)
        return Moments(counts, shifts + means, sq_deviations, minima, maxima, widths)

    @staticmethod
    def of_indicators(hits: np.ndarray) -> "Moments":
        """Of one-hot features, from the number of rows in each category."""
        counts = np.full(len(hits), float(hits.sum()))
        shares = hits / counts
        minima, maxima = np.floor(shares), np.ceil(shares)
        return Moments(counts, shares, hits * (1 - shares), minima, maxima, np.zeros(len(hits)))

    @staticmethod
    def pool(blocks: Sequence["Moments"]) -> "Moments":
        """Of the same features over the rows of several blocks."""
        counts, means, squares, minima, maxima, widths = map(np.array, _by_field(blocks))
        total = counts.sum(axis=0)
        base = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
        mean = base + (counts / np.maximum(total, 1) * (means - base)).sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            pooled = (squares + counts * (means - mean) ** 2).sum(axis=0)
        return Moments(total, mean, pooled, minima.min(0), maxima.max(0), widths.max(0))

    @staticmethod
    def join(groups: Sequence["Moments"]) -> "Moments":
        """Of several groups of features, side by side."""
        return Moments(*map(np.concatenate, _by_field(groups)))

    def take(self, features: slice) -> "Moments":
        return Moments(*(values[features] for values in vars(self).values()))

    def rounded(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and standard deviations, without the last digits, which vary with the blocks."""
        spans = self.maxima - self.minima
        deviations = np.sqrt(self.sq_deviations / np.maximum(self.counts, 1))
        # Squares overflow or vanish in extreme units; the range is then a fair stand-in.
        deviations = np.where((deviations > 0) & (deviations <= spans), deviations, spans / 4)
        grid = np.ldexp(1.0, np.frexp(deviations)[1] - 20)
        means = np.where(spans > 0, np.round(self.means / grid) * grid, self.minima)
        return means, np.round(deviations / grid) * grid


def _by_field(items: Sequence[Moments]) -> list[list[np.ndarray]]:
    return [[getattr(item, field.name) for item in items] for field in fields(Moments)]


@fast_kernel
def _accumulate(
    X: np.ndarray,
    shifts: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
    fractional: np.ndarray,
    wide: np.ndarray,
) -> None:
    # Three short loops, since LLVM does not vectorise one that writes to seven arrays.
    for i in range(len(X)):
        row = X[i]
        for j in range(len(row)):
            finite = abs(np.float64(row[j])) < np.inf
            step = np.float64(row[j]) - shifts[j] if finite else 0.0
            counts[j] += 1.0 if finite else 0.0
            sums[j] += step
            squares[j] += step * step
        for j in range(len(row)):
            value = np.float64(row[j]) if abs(np.float64(row[j])) < np.inf else np.nan
            minima[j] = value if value < minima[j] else minima[j]
            maxima[j] = value if value > maxima[j] else maxima[j]
        for j in range(len(row)):
            value = np.float64(row[j]) if abs(np.float64(row[j])) < np.inf else 0.0
            fractional[j] += 1.0 if np.floor(value) != value else 0.0
            wide[j] += 1.0 if np.float64(np.float32(value)) != value else 0.0
