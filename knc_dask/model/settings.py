"""Every option, declared and checked once. Standard library only, so that `knc --help` is quick."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from knc_dask.model.errors import UserError

BUILDERS = ("kmeans", "random", "ball", "peel", "merge", "birth-death", "neighbors")
SCALES = ("auto", "none", "standard", "log", "rank")
RULES = ("center", "nearest", "vote", "potential")
WEIGHTINGS = ("uniform", "count", "density")
MISSING = ("fill", "skip", "error")

MAX_FEATURES = 65_536
MAX_CLASSES = 100_000
MAX_CLIQUES = 10_000_000

Budget = int | float | str | Mapping[Any, int]


@dataclass(frozen=True)
class Rule:
    """How cliques decide a label. `k = 0` lets every clique take part."""

    name: str = "nearest"
    k: int = 5
    weighting: str = "uniform"

    def __post_init__(self) -> None:
        _check_choice("rule", self.name, RULES)
        _check_choice("weighting", self.weighting, WEIGHTINGS)
        check_whole("k", self.k, 0 if self.name == "potential" else 1)
        # Rules that ignore k and the weighting must compare equal whatever those are.
        single = self.name in ("center", "nearest")
        object.__setattr__(self, "k", 1 if single else int(self.k))
        object.__setattr__(self, "weighting", "uniform" if single else self.weighting)


def choose_rule(
    default: Rule, name: str | None = None, k: int | None = None, weighting: str | None = None
) -> Rule:
    """A model's own rule, with whatever the caller asks for instead.

    Asking for a `k` or a weighting of a rule that has none means a vote.
    """
    if name is None or name == "auto":
        asks_for_vote = k not in (None, 1) or weighting not in (None, "uniform")
        name = "vote" if asks_for_vote and default.name in ("center", "nearest") else default.name
    base = default if name == default.name else Rule(name)
    return Rule(name, base.k if k is None else k, weighting or base.weighting)


@dataclass(frozen=True)
class TableSettings:
    """How to read a table. Scoring ignores the choice of label, features and weight."""

    label: str | None = None
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    weight: str | None = None
    missing: str = "fill"
    where: str | None = None  # a row filter
    snapshot: str | None = None  # of a Delta or Iceberg table
    encoding: str = "utf-8"  # of CSV

    def __post_init__(self) -> None:
        _check_choice("missing", self.missing, MISSING)
        for name in ("features", "exclude"):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))


@dataclass(frozen=True)
class FitSettings:
    """How to turn rows into a model. With the rows, these alone determine it."""

    budget: Budget = "auto"  # cliques, a share of the rows, "auto", or cliques by label
    builder: str = "kmeans"
    refine: bool = True
    scale: str = "auto"
    rule: str = "auto"
    k: int = 5
    weighting: str = "uniform"
    seed: int = 0
    class_weight: str | Mapping[Any, float] | None = None
    proportion: float | None = None  # of the rows that a ball holds; None is the builder's own
    min_size: int | float = 1  # of a clique: rows, or below 1 a share of its class
    reduce_overlap: bool = False
    shared_rows: bool = False  # count a row in every clique of its class that contains it

    def __post_init__(self) -> None:
        object.__setattr__(self, "budget", _parse_budget(self.budget))
        _check_choice("builder", self.builder, BUILDERS)
        _check_choice("scale", self.scale, SCALES)
        _check_choice("rule", self.rule, ("auto", *RULES))
        Rule("potential" if self.rule == "auto" else self.rule, self.k, self.weighting)
        check_whole("seed", self.seed, 0)
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                if not 0 < _number(weight) < math.inf:
                    raise UserError(f"The weight of class {label!r} is {weight}; it must be > 0.")
        elif self.class_weight not in (None, "balanced"):
            raise UserError(
                f"class_weight is {self.class_weight!r}; give 'balanced' or a weight per label."
            )
        if self.proportion is not None and not 0 < _number(self.proportion) <= 1:
            raise UserError(f"proportion is {self.proportion!r}; give a share above 0, at most 1.")
        if not 0 < _number(self.min_size) < math.inf:
            raise UserError(f"min_size is {self.min_size!r}; give rows, or a share below 1.")


@dataclass(frozen=True)
class ScoreSettings:
    """What to predict and write. Without a rule, k or weighting, the model's own hold."""

    keep: Sequence[str] = ()  # input columns to copy into the output
    rule: str | None = None
    k: int | None = None
    weighting: str | None = None
    proba: bool = False
    overwrite: bool = False
    version: str | None = None  # of the model; None is the current one
    incremental: bool = False  # add the predictions for files that the output lacks

    def __post_init__(self) -> None:
        object.__setattr__(self, "keep", as_tuple(self.keep))
        if self.overwrite and self.incremental:
            raise UserError(
                "overwrite replaces the output and incremental adds to it. Give one or the other."
            )


@dataclass(frozen=True)
class ClusterSettings:
    """Where to run. With nothing set: in process for small input, a local cluster for large."""

    workers: int | None = None
    memory_limit: str | None = None  # per local worker, such as "1GiB"
    scheduler: str | None = None
    scratch: str | None = None  # a URL for rows that do not fit in memory

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_whole("workers", self.workers, 1)
        if self.scheduler and (self.workers or self.memory_limit):
            raise UserError(
                "workers and memory-limit size a local cluster, so they cannot go with a "
                "scheduler. Give one or the other."
            )


@dataclass(frozen=True)
class PublishSettings:
    """When a fit is needed, whether its version becomes current, and which versions stay."""

    gate: bool | None = False  # None: whenever there is a current version to compare with
    validation: str | None = None  # a table for the gate, instead of held-out rows; implies it
    holdout: float = 0.05  # the share of the rows that a gated fit leaves out
    max_drop: float = 0.0  # percentage points of accuracy that the gate lets go
    skip_unchanged: bool = False
    keep_versions: int | None = None  # None keeps them all

    def __post_init__(self) -> None:
        if not 0 < _number(self.holdout) <= 0.25:
            raise UserError(f"holdout is {self.holdout!r}; give a share above 0, at most 0.25.")
        check_points("max_drop", self.max_drop)
        if self.keep_versions is not None:
            check_whole("keep_versions", self.keep_versions, 1)


def _parse_budget(budget: Any) -> Budget:
    """An int, a float share, "auto" or a dict, from those or from text such as "600" or "1%"."""
    if isinstance(budget, Mapping):
        for label, cliques in budget.items():
            check_whole(f"The budget of class {label!r}", cliques, 1)
        return {label: int(cliques) for label, cliques in budget.items()}
    value = budget
    if isinstance(budget, str):
        text = budget.strip().lower()
        if text == "auto":
            return text
        try:
            value = int(text) if text.isdigit() else float(text.removesuffix("%"))
            value = value / 100 if text.endswith("%") else value
        except ValueError:
            value = None
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        if int(value) > MAX_CLIQUES:
            raise UserError(f"The budget is {int(value):,} cliques; the limit is {MAX_CLIQUES:,}.")
        return int(value)
    if 0 < _number(value) < 1:
        return float(value)
    raise UserError(
        f"The budget is {budget!r}. Give a whole number of cliques (600), a share of the rows "
        "below 1 (0.01 or 1%), or 'auto'."
    )


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"{name} is {value!r}; choose one of {', '.join(choices)}.")


def check_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} is {value!r}; it must be a whole number, at least {least}.")


def check_points(name: str, value: Any) -> None:
    if not 0 <= _number(value) <= 100:
        raise UserError(f"{name} is {value!r}; give percentage points, 0 to 100.")


def as_tuple(values: Any) -> tuple[Any, ...]:
    """The values of an option that can be repeated. A lone one need not be in a list."""
    return (values,) if isinstance(values, str | Real | Mapping) else tuple(values)


def _number(value: Any) -> float:
    """NaN, which is in no range, for anything but a number."""
    return float(value) if isinstance(value, Real) else math.nan
