"""Judging models on rows that they were not fitted to."""

from dataclasses import dataclass

import numpy as np

from knc_dask.learn.calibration import calibrate
from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import Rule
from knc_dask.search.rules import fill_probabilities
from knc_dask.search.scorer import Scorer


@dataclass(frozen=True, eq=False)
class Verdict:
    """How one model and rule do on `n` rows."""

    hits: np.ndarray  # (n,) bool
    codes: np.ndarray  # (n,) the true classes
    weights: np.ndarray  # (n,)
    calibration: Calibration
    surprise: float  # the mean squared difference between confidence and hit

    @property
    def accuracy(self) -> float:
        return float(np.average(self.hits, weights=self.weights))

    @property
    def merit(self) -> float:
        """Ranks close models more steadily than accuracy alone, which few rows decide."""
        return self.accuracy - 2 * self.surprise

    def class_accuracy(self, n_classes: int) -> list[float | None]:
        """By code; None for a class without rows."""
        right = np.bincount(self.codes, self.weights * self.hits, n_classes)
        return shares(right, np.bincount(self.codes, self.weights, n_classes))


def judge(
    rows: Rows, cliques: Cliques, scaling: Scaling | None, rule: Rule, n_classes: int
) -> Verdict:
    """Classify the rows, and calibrate the rule on them."""
    found = Scorer(cliques, n_classes, rule, scaling).evidence(rows.X)
    calibration = calibrate(found, rows.codes, rows.weights, n_classes)
    hits, confidence = found.codes[:, 0] == rows.codes, np.empty(len(rows))
    odds = found.codes, found.deficits, float(calibration.temperature), float(calibration.floor)
    fill_probabilities(*odds, n_classes, confidence, np.empty((len(rows), 0)))
    surprise = float(np.average((confidence - hits) ** 2, weights=rows.weights))
    return Verdict(hits, rows.codes, rows.weights, calibration, surprise)


def clearly_better(scores: np.ndarray, rivals: np.ndarray, weights: np.ndarray) -> bool:
    """Whether per-row `scores` beat `rivals` by two standard errors of the paired difference."""
    gains = weights / weights.max() * (scores.astype(float) - rivals)
    return bool(gains.sum() > 2 * np.sqrt((gains * gains).sum()))


def shares(parts: np.ndarray, totals: np.ndarray) -> list[float | None]:
    """Each part over its total, or None where that is zero."""
    return [float(p / t) if t else None for p, t in zip(parts, totals, strict=True)]
