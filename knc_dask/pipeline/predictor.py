"""A model's answers for arrays and frames in memory."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from knc_dask.io.arrays import feature_blocks
from knc_dask.model.model import Model
from knc_dask.model.settings import Rule
from knc_dask.search.index import Index
from knc_dask.search.scorer import Scorer

Arrays = tuple[np.ndarray, ...]


class Predictor:
    """Packs the cliques when first asked, and pickles without that packing.

    Every method takes the rows last and returns a tuple of arrays, so Dask can map any of them.
    """

    def __init__(self, model: Model, classes: np.ndarray) -> None:
        self._model, self._classes = model, classes
        self._scorers: dict[Rule, Scorer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._model, self._classes)

    def labels(self, rule: Rule, n_threads: int, X: Any) -> Arrays:
        scorer = self._scorer(rule)
        return self._map(lambda rows: (scorer.predict(rows, n_threads, self._classes),), X)

    def probabilities(self, rule: Rule, n_threads: int, X: Any) -> Arrays:
        scorer = self._scorer(rule)
        return self._map(lambda rows: (scorer.score(rows, True, n_threads).proba,), X)

    def cliques(self, k: int, n_threads: int, X: Any) -> Arrays:
        gaps, indices = self._map(lambda rows: self._index.search(rows, k, n_threads), X)
        return np.maximum(gaps, 0, out=gaps), indices

    @cached_property
    def _index(self) -> Index:
        cliques = self._model.cliques
        return Index(cliques.centers, cliques.radii, None, self._model.scaling)

    def _scorer(self, rule: Rule) -> Scorer:
        if (scorer := self._scorers.get(rule)) is None:
            scorer = Scorer.for_model(self._model, rule)
            self._scorers = {rule: scorer}  # one at a time: each holds a copy of the centres
        return scorer

    def _map(self, function: Callable[[np.ndarray], tuple[Any, ...]], X: Any) -> Arrays:
        results = [function(rows) for rows in feature_blocks(X, self._model.schema)]
        if len(results) == 1:
            return results[0]
        return tuple(map(np.concatenate, zip(*results, strict=True)))
