"""Classifying rows by a rule."""

from dataclasses import dataclass

import numpy as np

from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration, Model
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import Rule
from knc_dask.search.index import Index
from knc_dask.search.rules import Ballot, Evidence, fill_probabilities

RIVALS = 4  # classes that share a row's probability under `center` and `nearest`
REACH = 6.0  # in temperatures: a class further behind, at odds below 1 in 400, gets the floor
BLOCK_NEIGHBORS = 2**19  # rows x k searched at a time, which bounds the scratch memory


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry per row."""

    codes: np.ndarray  # int32
    confidence: np.ndarray  # the predicted class's probability
    distance: np.ndarray  # to the nearest clique; zero inside it
    clique: np.ndarray  # that clique's index, int32
    proba: np.ndarray | None  # (n, n_classes), when asked for


class Scorer:
    """Cliques made ready for one rule. Safe to share between threads."""

    def __init__(
        self,
        cliques: Cliques,
        n_classes: int,
        rule: Rule,
        scaling: Scaling | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.rule = rule
        self._cliques, self._n_classes = cliques, n_classes
        self._codes = np.append(cliques.codes, -1).astype(np.int32)  # index -1 is code -1
        radii = None if rule.name == "center" else cliques.radii
        self._index = Index(cliques.centers, radii, cliques.codes, scaling)
        if rule.name in ("center", "nearest"):
            self._ballot, self._k = None, min(RIVALS, n_classes)
            self._calibration = calibration or Calibration(_typical_deficit(cliques.centers))
        else:
            self._ballot = Ballot(cliques, n_classes, rule)
            self._k = min(rule.k or len(cliques), len(cliques))
            self._calibration = calibration or Calibration()
        self._block_rows = max(BLOCK_NEIGHBORS // max(self._k, RIVALS), 8)

    @staticmethod
    def for_model(model: Model, rule: Rule | None = None) -> "Scorer":
        """For the model's own rule or another, with the calibration of the most similar rule."""
        rule = rule or model.rule
        kin = [
            known
            for known in model.calibrations
            if (known.name, known.weighting) == (rule.name, rule.weighting)
        ]
        nearest = min(kin, key=lambda known: abs(known.k - rule.k), default=None)
        calibration = model.calibrations[nearest] if nearest else None
        return Scorer(model.cliques, len(model.classes), rule, model.scaling, calibration)

    def predict(
        self, X: np.ndarray, n_threads: int = 1, classes: np.ndarray | None = None
    ) -> np.ndarray:
        """The predicted class codes or, given the `classes` that they index, labels."""
        out = np.empty(len(X), np.int32 if classes is None else classes.dtype)

        def work(rows: slice) -> None:
            codes = self._winners(X[rows])
            out[rows] = codes if classes is None else classes.take(codes)

        self._index.for_blocks(work, len(X), self._block_rows, n_threads)
        return out

    def score(self, X: np.ndarray, proba: bool = False, n_threads: int = 1) -> Scores:
        """Predictions, with their confidence and the nearest clique."""
        n, temperature, floor = len(X), self._calibration.temperature, self._calibration.floor
        codes, clique = np.empty(n, np.int32), np.empty(n, np.int32)
        confidence, distance = np.empty(n), np.empty(n)
        table = np.empty((n, self._n_classes if proba else 0))

        def work(rows: slice) -> None:
            found = self.evidence(X[rows], REACH * temperature)
            codes[rows], clique[rows] = found.codes[:, 0], found.clique
            distance[rows] = found.distance
            calibration = float(temperature), float(floor), self._n_classes
            fill_probabilities(
                found.codes, found.deficits, *calibration, confidence[rows], table[rows]
            )

        self._index.for_blocks(work, n, self._block_rows, n_threads)
        return Scores(codes, confidence, distance, clique, table if proba else None)

    def evidence(self, X: np.ndarray, reach: float = np.inf) -> Evidence:
        """What the rule sees, before calibration. Memory grows with rows x k."""
        if self._ballot is None:
            gaps, indices = self._index.search_classes(X, self._k, reach)
            codes, deficits = self._codes.take(indices), gaps - gaps[:, :1]
        else:
            gaps, indices = self._index.search(X, self._k)
            codes, deficits = self._ballot.count(gaps, indices)
        gap, clique = gaps[:, 0], indices[:, 0]
        if self.rule.name == "center":
            gap = gap - self._cliques.radii[clique]
        return Evidence(codes, deficits, np.maximum(gap, 0), clique)

    def _winners(self, X: np.ndarray) -> np.ndarray:
        if self._ballot is None:
            return self._codes.take(self._index.nearest(X))
        if self.rule.name == "vote":  # ranks alone need far less float64 work than gaps
            return self._ballot.count(np.empty((0, 0)), self._index.rank(X, self._k))[0][:, 0]
        return self.evidence(X).codes[:, 0]


def _typical_deficit(centers: np.ndarray) -> float:
    """A temperature for cliques that were never calibrated: a small share of their spread."""
    sample = centers[:: len(centers) // 256 + 1]
    spread = float(np.abs(sample - sample.mean(axis=0)).mean()) * centers.shape[1] ** 0.5
    return spread / 50 or 1.0
