"""The float32 space that screening works in.

A point `z` of the cliques' space is at `y = (z - origin) * unit` there. The origin lies among the
centres, and the unit is a power of two that puts the farthest of them near `2**30`, so data of any
offset and magnitude fits float32. Features are reordered in fours, which spreads the energy of
neighbouring features over the chunks of a byte panel. Those in which the centres hardly vary,
such as the borders of images, go first: a byte panel may round them to zero and leave them out.
"""

import math
from typing import NamedTuple

import numpy as np

from knc_dask.model.errors import UserError
from knc_dask.search.kernels.lanes import entry
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.tiles import chunk_words

WILD = 2.0**50  # rows of a greater norm are not screened
UNBOUNDED = 2.0**60  # as an error: more than any gap in the frame
_ORIGIN_SAMPLE = 64
_QUIET_SAMPLE = 256
_QUIET_SHARE = 5e-4  # of the centres' variance


class Placing(NamedTuple):
    """Input rows to the frame: `y = (x - table[0]) * table[1] + table[2]`, scaling included."""

    narrow: np.ndarray  # (3, d) float32, for uint8 and float32 rows
    wide: np.ndarray  # (3, d) float64
    narrow_error: float  # what placing adds to the error of any gap, beyond 2**-20 * |y|
    wide_error: float
    slots: np.ndarray  # (d,) each feature's position in the frame


class Frame:
    def __init__(self, centers: np.ndarray, radii: np.ndarray) -> None:
        # The mean of the nearer three quarters: a wild centre must not drag the origin away.
        sample = centers[:: -(-len(centers) // _ORIGIN_SAMPLE)]
        with np.errstate(all="ignore"):
            spans = np.abs(sample - sample.mean(0)).max(1)
            self.origin = sample[spans.argsort()[: len(sample) - len(sample) // 4]].mean(0)
            self.least_radius = float(radii.min())
            sides = [centers.max(0) - self.origin, self.origin - centers.min(0)]
            extent = np.maximum(np.max(sides), radii.max() - self.least_radius)
        if not np.isfinite(extent):
            raise UserError("The cliques hold NaN, infinity or nearly 1e308. Rescale the data.")
        self.unit = 2.0 ** min(30 - math.frexp(extent or 2.0**30)[1], 1000)
        # A radius that all cliques share changes no ranking.
        self.radii = (radii - self.least_radius) * self.unit
        n_features = centers.shape[1]
        quiet = self._quiet_fours(centers)
        others = np.setdiff1d(np.arange(n_features // 4), quiet, assume_unique=True)
        n_chunks = -(-(n_features - 4 * len(quiet)) // (4 * chunk_words(PATH)))
        dealt = others[np.argsort(np.arange(len(others)) % n_chunks, kind="stable")]
        quads = np.concatenate([quiet, dealt]).argsort()
        self.n_quiet_words = len(quiet)
        self.slots = np.arange(n_features)
        self.slots[: 4 * len(quads)] = (4 * quads[:, None] + np.arange(4)).ravel()
        self.width = -(-n_features // 4) * 4
        self.table = np.zeros((3, n_features))  # places centres, as a `Placing` does rows
        self.table[0], self.table[1] = self.origin, self.unit

    def _quiet_fours(self, centers: np.ndarray) -> np.ndarray:
        """The fours of features in which the centres hardly vary, in whole chunks of 16."""
        n_fours = centers.shape[1] // 4
        if n_fours < 32:
            return np.arange(0)
        sample = centers[:: -(-len(centers) // _QUIET_SAMPLE)] - self.origin
        sample *= self.unit
        energies = np.einsum("ij,ij->j", sample, sample)[: 4 * n_fours].reshape(-1, 4).sum(axis=1)
        order = energies.argsort()
        count = np.count_nonzero(energies[order].cumsum() < _QUIET_SHARE * energies.sum())
        return order[: count - count % 16]

    def place(self, centers: np.ndarray) -> np.ndarray:
        """Centres in the frame, as `(m, width)` float32."""
        points = np.zeros((len(centers), self.width), np.float32)
        _place(centers, self.table, self.slots, points)
        return points

    def placing(self, terms: np.ndarray) -> Placing:
        """The map for rows that are still to be scaled by the affine `terms`."""
        offsets, factors, weights = terms
        with np.errstate(all="ignore"):
            slopes = factors * weights * self.unit
            middles = offsets + self.origin / weights / factors
            wide = np.array([middles, slopes, np.zeros_like(slopes)])
            narrow = wide.astype(np.float32)
            narrow[2] = (narrow[0] - middles) * slopes
            # The float64 loop that defines the answer rounds too, by amounts that scale with these.
            sizes = (np.abs(offsets * slopes) + np.abs(middles * slopes)).sum()
            error = 2.0**-49 * (sizes + abs(self.least_radius) * self.unit) + 2.0**-45 * len(slopes)
            narrow_error = error + 2.0**-20 * np.abs(narrow[2]).sum(dtype=np.float64)
        if not (slopes.min() > 2.0**-120 and np.isfinite(narrow).all()):
            narrow_error = UNBOUNDED
        errors = np.fmin([narrow_error, error], UNBOUNDED).tolist()
        return Placing(narrow, wide, errors[0], errors[1], self.slots)


@entry
def _place(centers: np.ndarray, table: np.ndarray, slots: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(centers)):
        for j in range(len(slots)):
            points[i, np.uint64(slots[j])] = (centers[i, j] - table[0, j]) * table[1, j]
