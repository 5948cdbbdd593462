"""The pipeline with scikit-learn's face."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_random_state

from knc_dask.io.arrays import check_width, column_names, table_settings, to_labels, training_table
from knc_dask.io.sources.base import Source
from knc_dask.io.sources.memory import LABEL, VECTOR, table_source
from knc_dask.io.storage import Url
from knc_dask.io.store import read_model, write_model
from knc_dask.model.cliques import Cliques
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.scaling import Scaling
from knc_dask.model.schema import Column, Schema
from knc_dask.model.settings import Budget, FitSettings, Rule, TableSettings
from knc_dask.pipeline.cluster import count_cpus
from knc_dask.pipeline.fit import fit_model, recorded_settings
from knc_dask.pipeline.predictor import Arrays, Predictor
from knc_dask.pipeline.runner import Runner, ThreadRunner
from knc_dask.search.scale import invert_scaling


class KNCClassifier(ClassifierMixin, BaseEstimator):
    """Reduces labelled rows to a few cliques, and classifies by the nearest of them.

    `X` is a NumPy array, a pandas or Polars frame, or a Dask array or frame. Every column is a
    feature, and a frame's columns are matched by name. NaN and infinity raise `ValueError`.

    Parameters
    ----------
    budget : int, float, "auto" or dict
        The most cliques in all, a share of the rows, about 1% of them, or cliques by label.
    builder : str
        "kmeans", "random", "ball", "peel", "merge", "birth-death" or "neighbors".
    refine : bool
        Tune centres and radii across classes.
    scale : str
        "auto" learns a scaling; "none", "standard", "log" and "rank" fix one.
    rule : str
        "center", "nearest", "vote" or "potential"; "auto" chooses on held-out rows.
        `rule`, `k` and `weighting` can be changed after fitting.
    k : int
        Cliques that take part in "vote" or "potential". For "potential", 0 means all.
    n_jobs : int or None
        Threads; -1 is every core. Results do not depend on it.
    random_state : int, RandomState or None
    weighting : str
        Of a clique's vote or potential: "uniform", "count" or "density".
    class_weight : "balanced", dict or None
    proportion, min_size, reduce_overlap, shared_rows
        Options of the builders; see docs/builders.md.

    Attributes
    ----------
    centers_ : (m, d) array, in the input's units
    radii_, counts_, log_densities_, clique_labels_ : (m,) arrays; radii are in scaled units
    classes_ : the sorted labels
    model_ : all of the above, with the scaling, rule and provenance
    """

    def __init__(
        self,
        budget: Budget = "auto",
        builder: str = "kmeans",
        refine: bool = True,
        scale: str = "auto",
        rule: str = "auto",
        k: int = 5,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        *,
        weighting: str = "uniform",
        class_weight: Any = None,
        proportion: float | None = None,
        min_size: int | float = 1,
        reduce_overlap: bool = False,
        shared_rows: bool = False,
    ) -> None:
        self.budget = budget
        self.builder = builder
        self.refine = refine
        self.scale = scale
        self.rule = rule
        self.k = k
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.weighting = weighting
        self.class_weight = class_weight
        self.proportion = proportion
        self.min_size = min_size
        self.reduce_overlap = reduce_overlap
        self.shared_rows = shared_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on threads or, for Dask input, on the current Dask client if there is one."""
        settings = self._settings()
        source, table, runner = self._open(X, y, sample_weight)
        with runner:
            model = fit_model(source, table, settings, runner)
        schema = replace(model.schema, named=column_names(X) is not None)
        return self._adopt(replace(model, schema=schema), y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Fold new rows into the model. New classes may come at any time: `classes` is not used."""
        from knc_dask.pipeline.update import update_model

        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight)
        check_width(X, self.model_.schema)
        settings = self._settings()
        source, table, runner = self._open(X, y, sample_weight)
        with runner:
            return self._adopt(update_model(self.model_, source, table, runner, settings), y)

    def predict(self, X: Any) -> Any:
        """The label of each row. Dask input gives a lazy Dask array, here and below."""
        return self._answer(X, self._fitted().labels, self._rule())[0]

    def predict_proba(self, X: Any) -> Any:
        """Calibrated probabilities, in the order of `classes_`. The largest is the prediction."""
        return self._answer(X, self._fitted().probabilities, self._rule())[0]

    def kcliques(self, X: Any, k: int | None = None) -> tuple[Any, Any]:
        """Distances (zero inside) and indices of each row's `k` nearest cliques, nearest first.

        Both are `(n, min(k, m))`. Of cliques that contain a row, the one it is deepest in leads.
        """
        rule = Rule("vote", (self.k or 1) if k is None else k)
        distances, indices = self._answer(X, self._fitted().cliques, rule.k)
        return distances, indices

    def save(self, url: Url) -> str:
        """Store the model as the current version at a path or URL, and return that version."""
        self._fitted()
        return write_model(replace(self.model_, rule=self._rule()), url)

    @classmethod
    def load(cls, url: Url, version: str | None = None) -> Self:
        """The model that `save`, `knc fit` or a flow stored."""
        model = read_model(url, version)
        params = vars(recorded_settings(model)).copy()
        if params["rule"] != "auto":
            params |= {"rule": model.rule.name, "weighting": model.rule.weighting}
            params |= {"k": model.rule.k} if model.rule.name in ("vote", "potential") else {}
        return cls(random_state=params.pop("seed"), **params)._adopt(model, None)

    @classmethod
    def from_cliques(
        cls,
        centers: Any,
        labels: Any,
        radii: Any = None,
        counts: Any = None,
        rule: str = "nearest",
        k: int = 5,
        weighting: str = "uniform",
    ) -> Self:
        """A classifier of exactly these cliques, unscaled. Radii default to 0 and counts to 1."""
        names = column_names(centers)
        centers = check_array(centers, dtype=np.float64, order="C", copy=True, input_name="centers")
        values, (m, d) = to_labels(labels), centers.shape
        if len(values) != m:
            raise UserError(f"There are {m} centers, but {len(values)} labels.")
        classes = pc.unique(values).sort()
        codes = np.array(pc.index_in(values, classes))
        cliques = Cliques(
            centers, _sizes("radii", radii, 0, m), _sizes("counts", counts, 1, m), codes
        )
        columns = [Column(name, "number") for name in names or ()] or [Column(VECTOR, "vector", d)]
        fills = np.median(centers[:: m // 1024 + 1], axis=0)
        model = Model(
            cliques,
            classes,
            np.bincount(codes, cliques.counts).round().astype(np.int64),
            Schema(tuple(columns), LABEL, named=bool(names), fills=fills),
            Scaling.identity(d),
            Rule(rule, k, weighting),
        )
        made = cls(budget=m, scale="none", rule=rule, k=k, weighting=weighting)
        return made._adopt(model, labels)

    @property
    def centers_(self) -> np.ndarray:
        return invert_scaling(self.model_.scaling, self.model_.cliques.centers)

    @property
    def radii_(self) -> np.ndarray:
        return self.model_.cliques.radii.copy()

    @property
    def counts_(self) -> np.ndarray:
        return self.model_.cliques.counts.copy()

    @property
    def log_densities_(self) -> np.ndarray:
        return self.model_.cliques.log_densities

    @property
    def clique_labels_(self) -> np.ndarray:
        return self.classes_[self.model_.cliques.codes]

    def _settings(self) -> FitSettings:
        params = self.get_params(deep=False)
        seed = params.pop("random_state")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        return FitSettings(seed=seed, **{k: v for k, v in params.items() if k != "n_jobs"})

    def _rule(self) -> Rule:
        return self.model_.rule if self.rule == "auto" else _rule(self.rule, self.k, self.weighting)

    def _n_threads(self) -> int:
        n_jobs = 1 if self.n_jobs is None else self.n_jobs
        if not isinstance(n_jobs, int | np.integer) or not n_jobs:
            raise UserError(f"n_jobs is {n_jobs!r}; give a number of threads, or -1 for all cores.")
        return n_jobs if n_jobs > 0 else max(count_cpus() + 1 + n_jobs, 1)

    def _open(self, X: Any, y: Any, weights: Any) -> tuple[Source, TableSettings, Runner]:
        table, n_threads = table_settings(X, y, weights is not None), self._n_threads()
        if not _is_lazy(X):
            source = table_source(training_table(X, y, weights, table))
            return source, table, ThreadRunner(n_threads)
        from knc_dask.pipeline.lazy import lazy_runner, lazy_source

        return lazy_source(X, y, weights, table), table, lazy_runner(n_threads)

    def _adopt(self, model: Model, y: Any) -> Self:
        self.model_: Model = model
        self.classes_ = model.classes.to_numpy(zero_copy_only=False, writable=True)
        if isinstance(y, list | tuple) or getattr(getattr(y, "dtype", None), "kind", "") in (
            "U",
            "S",
        ):
            self.classes_ = np.array(self.classes_.tolist())  # text as NumPy holds it, not objects
        schema = model.schema
        vectors = any(column.kind == "vector" for column in schema.columns)
        self.n_features_in_ = schema.n_features if vectors else len(schema.columns)
        if schema.named and not vectors:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._predictor = Predictor(model, self.classes_)
        return self

    def _fitted(self) -> Predictor:
        if not hasattr(self, "_predictor"):
            raise NotFittedError("This KNCClassifier is not fitted yet. Call 'fit' first.")
        return self._predictor

    def _answer(self, X: Any, method: Callable[..., Arrays], argument: Any) -> Any:
        if not _is_lazy(X):
            return method(argument, self._n_threads(), X)
        from knc_dask.pipeline.lazy import map_rows

        function = partial(method, argument, 1)  # Dask supplies the threads
        return map_rows(function, X, function(np.empty((0, self.model_.schema.n_features))))


_rule = cache(Rule)  # checking a rule would take a tenth of a one-row prediction


def _is_lazy(X: Any) -> bool:
    return hasattr(X, "to_delayed")


def _sizes(name: str, values: Any, default: float, m: int) -> np.ndarray:
    sizes = np.array(default if values is None else values, np.float64)
    if sizes.shape not in ((), (m,)) or not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise UserError(f"{name} must be {m} finite numbers, each zero or more.")
    return np.broadcast_to(sizes, m).copy()
