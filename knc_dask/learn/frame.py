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
_UNIT_ROWS = 1000
_LEADS = 12  # the unit is at most this many typical leads of one class over the next
_WIDE, _MOST_AXES = 256, 192
_KEPT, _LEAST_KEPT = 0.95, 0.92  # of the variance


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
    """A point of the frame is `(scaled - origin) @ basis / unit`."""

    scaling: Scaling
    origin: np.ndarray  # (d,) zero unless the scaling is "none", which does not centre
    unit: float
    basis: np.ndarray | None = None  # (d, r) orthonormal, float32; None keeps every feature
    rest: np.ndarray | None = None  # (d,) the part of the rows' mean that the basis leaves out

    @property
    def width(self) -> int:
        return len(self.origin) if self.basis is None else self.basis.shape[1]

    def rows(self, rows: Rows) -> Rows:
        """The rows in this frame, centred in float64 before they are rounded."""
        with np.errstate(over="ignore"):
            Z = apply_scaling(self._scaling(1 / self.unit), rows.X, np.float32)
        return dataclasses.replace(rows, X=stretched(Z.clip(-_LIMIT, _LIMIT, out=Z), self.basis))

    def state(self, cliques: Cliques) -> State:
        """The cliques in this frame, with equal radii."""
        centers = np.clip((cliques.centers - self.origin) / self.unit, -_LIMIT, _LIMIT)
        centers = stretched(centers.astype(np.float32), self.basis)
        zeros = np.zeros(len(cliques), np.float32)
        return State(centers, zeros, cliques.codes.astype(np.int32), zeros)

    def cliques(self, state: State) -> tuple[Cliques, Scaling]:
        """The state's cliques, not yet counted, and the scaling that they live in.

        Without a stretch that is the frame's own scaling: centres found in a subspace go back to
        the full space, where equal radii rank them just the same.
        """
        centers = state.centers.astype(np.float64) * self.unit
        radii = (state.radii.astype(np.float64) - state.radii.min()) * self.unit
        if state.stretch is None:
            if self.basis is not None:
                centers = centers @ self.basis.T + self.rest
            centers, scaling = centers + self.origin, self.scaling
        elif state.stretch.ndim == 1 and self.basis is None:
            scaling = self._scaling(state.stretch)
        else:
            metric = state.stretch if self.basis is None else stretched(self.basis, state.stretch)
            scaling = dataclasses.replace(self._scaling(1), metric=metric.astype(np.float64))
        return Cliques(centers, radii, np.ones(len(radii)), state.codes), scaling

    def _scaling(self, factor: float | np.ndarray) -> Scaling:
        base = self.scaling
        offsets, weights = base.offsets + self.origin, base.weights * factor
        return dataclasses.replace(base, offsets=offsets, weights=weights)


def fit_frame(rows: Rows, cliques: Cliques, scaling: Scaling) -> Frame:
    """A frame for rows like the sample `rows`.

    Wide rows that lie close to a much smaller subspace are projected onto it.
    """
    few = rows.take(slice(_UNIT_ROWS))
    unit = _unit(Index(cliques.centers, None, cliques.codes, scaling), few.X)
    frame = Frame(scaling, np.median(cliques.centers, axis=0) * (scaling.kind == "none"), unit)
    if frame.width < _WIDE or len(rows) < 2 * _MOST_AXES:
        return frame
    Z = frame.rows(rows).X
    mean = Z.mean(0)
    if (basis := _principal_axes(Z - mean)) is None:
        return frame
    rest = (mean - basis @ (mean @ basis)).astype(np.float64) * unit
    frame = dataclasses.replace(frame, basis=basis, rest=rest)
    shrink = _unit(Index(frame.state(cliques).centers, None, cliques.codes), frame.rows(few).X)
    return dataclasses.replace(frame, unit=unit * shrink)


def _unit(index: Index, X: np.ndarray) -> float:
    """The median distance to a centre, or less if that dwarfs what sets the classes apart.

    It does when many features are noise, and then no margin in proportion to it could be met.
    """
    first, second = index.search(X, 2)[0].T
    # Where rows coincide with centres, the next centre gives the scale.
    apart = np.where(first > 1e-3 * second, first, second)
    winner, runner_up = index.search_classes(X, 2, np.inf)[0].T
    both = np.array([apart, _LEADS * (runner_up - winner)])
    lengths = [x[(x > 1e-300) & np.isfinite(x)] for x in both]
    return min((float(np.median(x)) for x in lengths if len(x)), default=1.0)


def _principal_axes(Z: np.ndarray) -> np.ndarray | None:
    """Axes that keep nearly all the variance of rows they were not fitted to, if a third as many
    as the features can. Found by a randomised range finder.
    """
    checked, fitted = np.split(Z, [len(Z) // 8])
    most = min(_MOST_AXES, Z.shape[1] // 3)
    sketch = fitted.T @ (fitted @ fitted[:most].T / np.abs(fitted).max(initial=1) ** 2)
    axes = np.linalg.qr(sketch)[0]
    reduced = (fitted @ axes).astype(np.float64)
    axes = axes @ np.linalg.eigh(reduced.T @ reduced)[1][:, ::-1].astype(np.float32)
    kept = np.cumsum(np.square(checked @ axes, dtype=np.float64).sum(0))
    total = np.square(checked, dtype=np.float64).sum()
    if not kept[-1] > _LEAST_KEPT * total:
        return None
    # Whole vector registers cost no more than part of one.
    return np.ascontiguousarray(axes[:, : (np.searchsorted(kept, _KEPT * total) // 32 + 1) * 32])
