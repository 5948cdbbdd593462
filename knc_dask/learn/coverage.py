"""What finished cliques stand for: their radii as a whole, and the rows in each."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.budget import places
from knc_dask.learn.builders.measure import shared_counts
from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.search.index import Index
from knc_dask.search.scale import apply_scaling

COVERAGE = 0.98  # of the training rows lie inside some clique


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over some rows."""

    sizes: np.ndarray  # (m,) rows in each clique
    counts: np.ndarray  # (m,) their weight
    inside: np.ndarray  # (c,) weight of the rows that a clique of their own class contains
    totals: np.ndarray  # (c,) weight of all rows


def row_gaps(rows: Rows, cliques: Cliques, scaling: Scaling) -> np.ndarray:
    """Each row's smallest gap."""
    return Index(cliques.centers, cliques.radii, scaling=scaling).search(rows.X)[0][:, 0]


def cover(cliques: Cliques, gaps: np.ndarray) -> tuple[Cliques, float]:
    """Add the constant to all radii that puts `COVERAGE` of the `gaps` inside, or the least that
    keeps radii non-negative. No ranking changes. Also returns the share left outside.
    """
    shift = max(float(np.quantile(gaps, COVERAGE, method="higher")), -cliques.radii.min())
    shift += abs(shift) * 1e-9  # so that rounding does not put the last row outside
    return dataclasses.replace(cliques, radii=cliques.radii + shift), float((gaps > shift).mean())


def tally(rows: Rows, cliques: Cliques, scaling: Scaling, n_classes: int, shared: bool) -> Tally:
    """Give each row to the nearest clique of its class and, if `shared`, to all that contain it."""
    m = len(cliques)
    result = Tally(np.zeros(m), np.zeros(m), np.zeros(n_classes), np.zeros(n_classes))
    for code, own, members in _by_class(rows, cliques):
        index = Index(cliques.centers[members], cliques.radii[members], scaling=scaling)
        gaps, owners = (found[:, 0] for found in index.search(own.X))
        result.sizes[members] = np.bincount(owners, minlength=len(members))
        result.counts[members] = np.bincount(owners, own.weights, len(members))
        if shared:
            Z, balls = apply_scaling(scaling, own.X), cliques.take(members)
            result.counts[members] += shared_counts(
                Z, own.weights, balls.centers, balls.radii, owners
            )
        result.inside[code] = own.weights[gaps <= 0].sum()
        result.totals[code] = own.weights.sum()
    return result


def add_tallies(tallies: list[Tally]) -> Tally:
    fields = dataclasses.fields(Tally)
    return Tally(
        *(np.sum([getattr(part, field.name) for part in tallies], axis=0) for field in fields)
    )


def large_enough(cliques: Cliques, sizes: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A mask of the cliques with at least `least[code]` rows, and the largest of each class."""
    keep = sizes >= least[cliques.codes]
    order = np.argsort(-sizes, kind="stable")
    keep[order[places(cliques.codes[order]) == 0]] = True
    return keep


def _by_class(rows: Rows, cliques: Cliques) -> Iterator[tuple[int, Rows, np.ndarray]]:
    """Each class's code, rows and clique indices. Rows sorted by class are not copied."""
    if (np.diff(rows.codes) < 0).any():
        rows = rows.take(np.argsort(rows.codes, kind="stable"))
    order = np.argsort(cliques.codes, kind="stable")
    ordered = cliques.codes[order]
    for code in np.unique(rows.codes):
        own = slice(*np.searchsorted(rows.codes, [code, code + 1]))
        yield code, rows.take(own), order[slice(*np.searchsorted(ordered, [code, code + 1]))]
