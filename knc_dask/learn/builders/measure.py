"""From a builder's draft to cliques: owners, minimum size, radii, overlap and counts."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_distances, own_quantiles
from knc_dask.learn.builders.sampling import plant
from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import FitSettings
from knc_dask.search.index import Index

_POINT_BUILDERS = ("kmeans", "random")
_SLACK = 1 + 1e-12  # keeps a row on the surface inside, however its distance is rounded
_SEARCH_CELLS = 2**20  # gaps held at once


def has_radii(settings: FitSettings) -> bool:
    """Whether built cliques are sized to their rows. Otherwise they are points, until finished."""
    asked = settings.proportion is not None or settings.reduce_overlap or settings.shared_rows
    return asked or settings.builder not in _POINT_BUILDERS


def measure(
    job: Job, draft: Draft, code: int, settings: FitSettings, extents: np.ndarray | None = None
) -> Cliques:
    """The draft's balls as cliques, none of them empty.

    With `extents`, the job's rows are themselves the centres of balls of those radii.
    """
    centers, m = draft.centers, len(draft.centers)
    owners = nearest(centers, job.Z) if draft.owners is None else draft.owners
    radii = draft.radii
    if radii is None:
        _replant_empty(job, centers, owners)
    if settings.min_size != 1:
        _dissolve_small(job, settings.min_size, centers, owners)
    if not has_radii(settings):
        radii = np.zeros(m)
    elif radii is None or extents is not None:
        distances = own_distances(job.Z, centers, owners)
        if extents is not None:
            # The sum bounds a distance; at right angles, which is typical, it is the hypotenuse.
            distances = distances + extents if job.cover == 1 else np.hypot(distances, extents)
        radii = own_quantiles(distances, job.weights, owners, m, job.cover)

    counts = np.bincount(owners, job.weights, m)
    used = counts > 0
    if not used.all():
        centers, radii, counts = centers[used], radii[used], counts[used]
        owners = (np.cumsum(used) - 1)[owners]
    radii = radii * _SLACK
    if settings.reduce_overlap:
        radii = separate(centers, radii)
    if settings.shared_rows and extents is None:
        counts = counts + shared_counts(job.Z, job.weights, centers, radii, owners)
    return Cliques(centers, radii, counts, np.full(len(counts), code, np.int32))


def separate(centers: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Radii shrunk until no two of the balls overlap.

    Each gives up half of its deepest overlap, then whatever its neighbour was too small to give.
    """
    if len(radii) == 1:
        return radii
    for share in (0.5, 1.0):
        gaps, found = Index(centers, radii).search(centers, 2)
        room = np.where(found[:, 0] == np.arange(len(radii)), gaps[:, 1], gaps[:, 0])
        radii = np.clip(radii - share * (radii - room), 0, radii)
    return radii


def shared_counts(
    Z: np.ndarray, weights: np.ndarray, centers: np.ndarray, radii: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """For each ball, the weight of the rows inside it that another ball owns."""
    index, m = Index(centers, radii), len(radii)
    counts = np.zeros(m)
    pending, k = np.arange(len(Z)), min(8, m)
    while len(pending):
        deeper, step = [], max(1, _SEARCH_CELLS // k)
        for start in range(0, len(pending), step):
            rows = pending[start : start + step]
            gaps, found = index.search(Z[rows], k)
            complete = (gaps[:, -1] > 0) | (k == m)
            guests = (gaps <= 0) & (found != owners[rows, None]) & complete[:, None]
            counts += np.bincount(found[guests], weights[rows][np.nonzero(guests)[0]], m)
            deeper.append(rows[~complete])
        pending, k = np.concatenate(deeper), min(4 * k, m)
    return counts


def _replant_empty(job: Job, centers: np.ndarray, owners: np.ndarray) -> None:
    """Move centres that own no row onto rows, in place. A planted one keeps its row: this ends."""
    while len(empty := np.flatnonzero(np.bincount(owners, minlength=len(centers)) == 0)):
        if not plant(job, empty, centers, owners, own_distances(job.Z, centers, owners)):
            return


def _dissolve_small(job: Job, min_size: float, centers: np.ndarray, owners: np.ndarray) -> None:
    """Hand the rows of undersized balls to the nearest that remain, in place. One always does."""
    by_share = job.weights / job.weights.sum() if min_size < 1 else None
    while True:
        sizes = np.bincount(owners, by_share, len(centers))
        kept = sizes > 0
        small = np.flatnonzero(kept & (sizes < min_size * (1 - 1e-9)))
        if len(small) == 0 or kept.sum() == 1:
            return
        # Only the smallest go at once, since their rows may be enough for the others.
        kept[small[np.argsort(sizes[small], kind="stable")[: 1 + len(small) // 4]]] = False
        orphans = ~kept[owners]
        owners[orphans] = np.flatnonzero(kept)[nearest(centers[kept], job.Z[orphans])]
