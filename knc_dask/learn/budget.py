"""How many cliques a model gets, and how its classes share them at the start."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

from knc_dask.model.errors import UserError
from knc_dask.model.rows import Rows
from knc_dask.model.settings import MAX_CLIQUES, Budget

AUTO_CAP = 10_000
# Below 1, so that a rare class gets more than its share of the rows would give it.
_SIZE_POWER = 0.7


def total_budget(budget: Budget, n_rows: int, n_classes: int) -> int:
    """The most cliques in all.

    "auto" is 1% of the rows, or twice their square root if that is more, up to `AUTO_CAP`.
    Neither it nor a share falls below one clique a class.
    """
    if isinstance(budget, Mapping):
        return sum(budget.values())
    if isinstance(budget, str):
        wanted = min(max(n_rows / 100, 2 * math.sqrt(n_rows)), AUTO_CAP)
        return max(round(wanted), n_classes)
    if isinstance(budget, float):
        return max(min(math.floor(budget * n_rows + 1e-6), MAX_CLIQUES), n_classes)
    if budget < n_classes:
        raise UserError(
            f"The budget is {budget} cliques, but there are {n_classes} classes and each needs "
            f"one. Give a budget of at least {n_classes}."
        )
    return budget


def label_budgets(budget: Mapping, labels: list) -> np.ndarray:
    """The cliques of each class, from a mapping that must name every label and no other."""
    for label in labels:
        if label not in budget:
            raise UserError(f"The budget has no entry for class {label!r}; give one per label.")
    for label in set(budget).difference(labels):
        raise UserError(f"The budget names {label!r}, which labels no training row; remove it.")
    return np.array([budget[label] for label in labels], np.int64)


def share_budget(total: int, sizes: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Cliques per class: from 1 to its cap, `total` in all unless the caps allow only fewer."""
    if caps.sum() <= total:
        return caps.astype(np.int64)
    claims = np.maximum(sizes / sizes.max(), 1e-12) ** _SIZE_POWER
    low, high = 0.0, float((caps / claims).max())
    for _ in range(100):
        middle = (low + high) / 2
        fits = np.clip(middle * claims, 1, caps).sum() <= total
        low, high = (middle, high) if fits else (low, middle)
    exact = np.clip(low * claims, 1, caps)
    shares = exact.astype(np.int64)
    remainders = np.where(shares < caps, exact - shares, -1)
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares


def note_distinct(rows: Rows, wanted: np.ndarray) -> np.ndarray:
    """An `(s, 2)` array of (code, row hash): up to `wanted[code]` different rows of each class.

    Most classes have enough among their first few rows, so only those are hashed.
    """
    seen, place, reach = np.empty((0, 2), np.int64), places(rows.codes), wanted
    unread = np.ones(len(rows), bool)
    while True:
        unread &= (np.bincount(seen[:, 0], minlength=len(wanted)) < wanted)[rows.codes]
        if not unread.any():
            return seen
        fresh = rows.take(unread & (place < reach[rows.codes]))
        seen = join_distinct([seen, np.column_stack([fresh.codes, _hash(fresh.X)])], wanted)
        unread &= place >= reach[rows.codes]
        reach = 4 * reach


def join_distinct(groups: list[np.ndarray], wanted: np.ndarray) -> np.ndarray:
    """The union of several results of `note_distinct`, cut down in the same way."""
    pairs = np.concatenate(groups)
    pairs = pairs[np.lexsort(pairs.T)]
    pairs = pairs[np.diff(pairs, axis=0, prepend=-1).any(1)]
    return pairs[places(pairs[:, 0]) < wanted[pairs[:, 0]]]


def places(codes: np.ndarray) -> np.ndarray:
    """For each entry, how many equal ones come before it."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    result = np.empty(len(codes), np.int64)
    result[order] = np.arange(len(codes)) - np.searchsorted(ordered, ordered)
    return result


def _hash(X: np.ndarray) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0. Python's own hash of bytes differs between processes.
    return np.array([_digest(row) for row in X + 0], np.int64)


def _digest(row: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha1(row.data, usedforsecurity=False).digest()[:7])
