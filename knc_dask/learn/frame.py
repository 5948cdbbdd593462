"""The space that refinement works in: scaled, centred, float32, and a typical gap of 1."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.search.index import Index
from knc_dask.search.scale import apply_scaling

_LIMIT = 1e12  # in units; squares of it still fit float32


@dataclass(frozen=True, eq=False)
class State:
    """Cliques in a frame, and the stretch that is learned on top of it."""

    centers: np.ndarray  # (m, d) float32, stretched
    radii: np.ndarray  # (m,) float32, of either sign
    codes: np.ndarray  # (m,) int32
    energies: np.ndarray  # (m,) float32 recent sums of squared gradients
    stretch: np.ndarray | None = None  # float32: (d,) feature weights or a (d, d) metric


def stretched(Z: np.ndarray, stretch: np.ndarray | None) -> np.ndarray:
    if stretch is None:
        return Z
    return Z * stretch if stretch.ndim == 1 else Z @ stretch


@dataclass(frozen=True, eq=False)
class Frame:
    """A point of the frame is `(scaled - origin) / unit`."""

    scaling: Scaling
    origin: np.ndarray  # (d,) zero unless the scaling is "none", which does not centre
    unit: float

    def rows(self, rows: Rows) -> Rows:
        """The rows in this frame, centred in float64 before they are rounded."""
        Z = apply_scaling(self._scaling(1 / self.unit), rows.X, np.float32)
        return dataclasses.replace(rows, X=np.clip(Z, -_LIMIT, _LIMIT, out=Z))

    def state(self, cliques: Cliques) -> State:
        """The cliques in this frame, with equal radii."""
        centers = np.clip((cliques.centers - self.origin) / self.unit, -_LIMIT, _LIMIT)
        zeros = np.zeros(len(cliques), np.float32)
        return State(centers.astype(np.float32), zeros, cliques.codes.astype(np.int32), zeros)

    def cliques(self, state: State) -> tuple[Cliques, Scaling]:
        """The state's cliques, not yet counted, and the scaling that they live in."""
        centers = state.centers.astype(np.float64) * self.unit
        radii = (state.radii.astype(np.float64) - state.radii.min()) * self.unit
        if state.stretch is None:
            centers, scaling = centers + self.origin, self.scaling
        elif state.stretch.ndim == 1:
            scaling = self._scaling(state.stretch)
        else:
            scaling = dataclasses.replace(self._scaling(1), metric=state.stretch.astype(np.float64))
        return Cliques(centers, radii, np.ones(len(radii)), state.codes), scaling

    def _scaling(self, factor: float | np.ndarray) -> Scaling:
        base = self.scaling
        offsets, weights = base.offsets + self.origin, base.weights * factor
        return dataclasses.replace(base, offsets=offsets, weights=weights)


def fit_frame(rows: Rows, cliques: Cliques, scaling: Scaling) -> Frame:
    """The frame whose unit is the median distance from the sample `rows` to a nearest centre."""
    distances = Index(cliques.centers, scaling=scaling).search(rows.X, 2)[0]
    # Where rows coincide with centres, the next centre gives the scale.
    apart = np.where(distances[:, 0] > 1e-3 * distances[:, -1], distances[:, 0], distances[:, -1])
    apart = apart[(apart > 1e-300) & np.isfinite(apart)]
    origin = np.median(cliques.centers, axis=0) * (scaling.kind == "none")
    return Frame(scaling, origin, float(np.median(apart)) if len(apart) else 1.0)
