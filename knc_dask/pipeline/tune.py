"""The choices that come before building: scaling, budgets and the rows to hold out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knc_dask.learn.budget import (
    join_distinct,
    label_budgets,
    note_distinct,
    share_budget,
    total_budget,
)
from knc_dask.learn.scaling import (
    KINDS,
    choose_kind,
    fit_scaling,
    has_long_tails,
    probe,
    probe_size,
)
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.pipeline.partition import Training, class_factors
from knc_dask.pipeline.runner import Future

_HELD_SHARE = 0.2
_HELD_ROWS = 8000
_HELD_CELLS = 2**22
_LEAST_HELD_ROWS = 10
_TELLING_ROWS, _FOLDS = 200, 5  # fewer held-out rows than that cannot tell recipes apart
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Plan:
    """What the builders work to."""

    scaling: Scaling
    budgets: np.ndarray  # (c,) int64 cliques to build, at least 1
    held_shares: np.ndarray  # (c,) of each class's rows
    rival: Scaling | None = None  # for refinement to try as well
    folds: int = 1  # of cross-validation, each holding out other rows
    fold: int = 0

    def held_out(self, rows: Rows) -> np.ndarray:
        """A mask of the rows kept back to judge the model; never the first of a class.

        Multiples of the golden ratio spread them evenly, whatever period the input has.
        """
        turns = rows.ranks * _GOLDEN + rows.codes * 2**0.5 + self.fold * _HELD_SHARE
        return (turns % 1 < self.held_shares[rows.codes]) & (rows.ranks > 0)


def tune(training: Training) -> Plan:
    """Plan the fit. An impossible budget raises `UserError`."""
    budgets = _share_budget(training)
    scaling, held_shares = _choose_scaling(training), _held_shares(training, budgets)
    open_ = training.settings.scale == "auto" and scaling.kind != "log" and held_shares.any()
    rival = _fit_kind(training, "log") if open_ and has_long_tails(training.profile) else None
    few = 0 < held_shares @ training.profile.class_counts < _TELLING_ROWS
    return Plan(scaling, budgets, held_shares, rival, _FOLDS if few else 1)


def head(rows: Rows, size: int) -> Rows:
    """The first rows of a stripe, which are a random sample."""
    return rows.take(np.arange(min(size, len(rows))))


def sample_rows(training: Training, size: int) -> Future:
    """About `size` rows. Without refinement they come from the shards, to spare a shuffle."""
    if training.settings.refine:
        return training.stripes.submit(0, head, size)
    shards, profile = training.shards, training.profile
    share = min(size, max(_HELD_CELLS // len(profile.means), 200)) / profile.n_rows
    starts = training.layout.shard_starts
    parts = [shards.submit(i, _spread, int(starts[i]), share) for i in range(len(shards))]
    return training.runner.reduce(Rows.concat, parts)


def held_out_rows(training: Training, plan: Future) -> Future:
    """The held-out rows of all stripes, of which there are a few thousand at most."""
    stripes = training.stripes
    parts = [stripes.submit(stripe, _held_out, plan) for stripe in range(len(stripes))]
    return training.runner.submit(Rows.concat, parts)


def _spread(rows: Rows, start: int, share: float) -> Rows:
    return rows.take((start + np.arange(len(rows))) * _GOLDEN % 1 < share)


def _held_out(rows: Rows, plan: Plan) -> Rows:
    return rows.take(plan.held_out(rows))


def _share_budget(training: Training) -> np.ndarray:
    """Cliques per class. What a class has too few distinct rows to use goes to the others."""
    profile, budget = training.profile, training.settings.budget
    caps = profile.class_counts
    if isinstance(budget, Mapping):
        wanted = np.minimum(label_budgets(budget, profile.classes.to_pylist()), caps)
        return _count_distinct(training, wanted)
    total = total_budget(budget, profile.n_rows, len(caps))
    sizes = profile.class_weights * class_factors(profile, training.settings)
    while True:
        wanted = share_budget(total, sizes, caps)
        found = _count_distinct(training, wanted)
        if (found == wanted).all():
            return wanted
        caps = np.where(found < wanted, found, caps)


def _count_distinct(training: Training, wanted: np.ndarray) -> np.ndarray:
    """The distinct rows of each class, up to `wanted`. Its first shard usually settles it."""
    shards, found = training.shards, np.ones_like(wanted)
    classes = [training.layout.classes_in(shard) for shard in range(len(shards))]
    firsts = [i for i, codes in enumerate(classes) if i == 0 or codes[0] not in classes[i - 1]]
    for wave in (firsts, range(len(shards))):
        short = np.where(found < wanted, wanted, 0)
        tasks = [shards.submit(i, note_distinct, short) for i in wave if short[classes[i]].any()]
        if tasks:
            seen = training.runner.reduce(partial(join_distinct, wanted=short), tasks).result()
            found = np.maximum(found, np.bincount(seen[:, 0], minlength=len(wanted)))
    return found


def _choose_scaling(training: Training) -> Scaling:
    profile, runner, kind = training.profile, training.runner, training.settings.scale
    if kind == "none":
        return Scaling.identity(len(profile.means))
    if kind != "auto":
        return _fit_kind(training, kind)
    statistics = runner.share(replace(profile, piece_counts=[]))
    sample = training.stripes.submit(0, head, probe_size(len(profile.means)))
    scalings = [runner.submit(fit_scaling, sample, kind, statistics) for kind in KINDS]
    agreements = [runner.submit(probe, scaling, sample) for scaling in scalings]
    best = runner.submit(choose_kind, sample, agreements, profile.maxima - profile.minima)
    return scalings[runner.gather([*agreements, best], "Scaling")[-1]].result()


def _fit_kind(training: Training, kind: str) -> Scaling:
    statistics = replace(training.profile, piece_counts=[])
    return training.stripes.submit(0, fit_scaling, kind, statistics).result()


def _held_shares(training: Training, budgets: np.ndarray) -> np.ndarray:
    """Only refinement holds rows out, and only of classes with rows to spare."""
    counts, n_features = training.profile.class_counts, len(training.profile.means)
    if not training.settings.refine or len(counts) == 1:
        return np.zeros(len(counts))
    most = min(_HELD_ROWS, max(_HELD_CELLS // n_features, 200))
    share = min(_HELD_SHARE, most / sum(training.stripes.sizes))
    shares = np.where((counts >= 4) & (budgets <= counts * (1 - share) - 1), share, 0.0)
    return shares if shares @ counts >= _LEAST_HELD_ROWS else np.zeros(len(counts))
