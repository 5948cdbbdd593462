"""A sweep's options and results. Standard library only, so that `knc --help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knc_dask.model.errors import UserError
from knc_dask.model.settings import Budget, FitSettings, Rule, as_tuple, check_points, check_whole


@dataclass(frozen=True)
class SweepSettings:
    """What to compare, and how."""

    budgets: Sequence[Budget] = ()  # none: four that suit the number of rows
    builders: Sequence[str] = ("kmeans", "random")
    rules: Sequence[str] = ("auto",)  # "auto" is the rule that each model stores
    trials: int | None = None  # seeds; None is 5 on a test table and 1 per fold
    folds: int = 5  # of the cross-validation, when there is no test table
    tolerance: float = 0.5  # percentage points below the baseline that are still acceptable

    def __post_init__(self) -> None:
        budgets = [FitSettings(budget=budget).budget for budget in as_tuple(self.budgets)]
        builders = [FitSettings(builder=builder).builder for builder in as_tuple(self.builders)]
        rules = [FitSettings(rule=rule).rule for rule in as_tuple(self.rules)]
        if not (builders and rules):
            raise UserError("A sweep needs at least one builder and one rule.")
        for name, values in (("budgets", budgets), ("builders", builders), ("rules", rules)):
            once = tuple(value for i, value in enumerate(values) if value not in values[:i])
            object.__setattr__(self, name, once)
        if self.trials is not None:
            check_whole("trials", self.trials, 1)
        check_whole("folds", self.folds, 2)
        check_points("tolerance", self.tolerance)

    def recipes(self, fit: FitSettings) -> list[FitSettings]:
        """`fit` with each builder. A lone rule is fitted for; several share one fit."""
        rule = self.rules[0] if len(self.rules) == 1 else "auto"
        return [replace(fit, builder=builder, rule=rule) for builder in self.builders]


@dataclass(frozen=True)
class Estimate:
    """A mean, and the half-width of its 95% Student-t interval: NaN for a single value."""

    mean: float
    ci95: float = math.nan


@dataclass(frozen=True)
class Result:
    """One builder, budget and rule, over all its runs. Sizes are means and times are medians."""

    fit: FitSettings
    rule: str  # as asked for
    used_rule: Rule  # the commonest over the runs
    accuracy: Estimate
    balanced_accuracy: float
    cliques: int
    model_bytes: int
    fit_seconds: float
    score_seconds: float
    runs: int


@dataclass(frozen=True)
class Baseline:
    """1-NN on all training rows."""

    scale: str  # "none" or "standard"
    accuracy: Estimate


@dataclass(frozen=True)
class Sweep:
    """Every result, and what it was measured on."""

    results: tuple[Result, ...]
    baselines: tuple[Baseline, ...]
    tolerance: float  # percentage points
    data: str
    test: str | None  # None for cross-validation
    folds: int  # 1 on a test table
    trials: int
    training_rows: int  # of one fit
    test_rows: int  # of one run
    fit_threads: int
    notes: tuple[str, ...] = ()

    @property
    def baseline(self) -> Baseline:
        """The stronger baseline, which is the one to beat."""
        return max(self.baselines, key=lambda baseline: baseline.accuracy.mean)

    @property
    def best(self) -> Result:
        return max(self.results, key=lambda result: (result.accuracy.mean, -result.cliques))

    @property
    def smallest(self) -> Result | None:
        """The fewest cliques within the tolerance of the baseline; then the most accurate."""
        least = self.baseline.accuracy.mean - self.tolerance / 100 - 1e-12
        good = [result for result in self.results if result.accuracy.mean >= least]
        return min(good, key=lambda result: (result.cliques, -result.accuracy.mean), default=None)
