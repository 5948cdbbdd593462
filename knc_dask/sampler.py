"""Reduction for other classifiers, by imbalanced-learn's sampler protocol."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from knc_dask.estimator import KNCClassifier
from knc_dask.model.errors import UserError
from knc_dask.model.settings import Budget


class KNCSampler(BaseEstimator):
    """Replaces labelled rows by a few points that suit a plain Euclidean 1-NN.

    The points are clique centres, tuned with no radii and no scaling, so scale the features
    first if their units differ. The parameters are those of `KNCClassifier`.
    """

    def __init__(
        self,
        budget: Budget = "auto",
        builder: str = "kmeans",
        refine: bool = True,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        *,
        class_weight: Any = None,
    ) -> None:
        self.budget = budget
        self.builder = builder
        self.refine = refine
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "KNCSampler":
        """Find the points. `classifier_.counts_` says how many rows each stands for."""
        classifier = KNCClassifier(scale="none", rule="center", **self.get_params(deep=False))
        for column in classifier.fit(X, y, sample_weight).model_.schema.columns:
            if column.kind == "category":
                raise UserError(f"Column {column.name!r} is not numeric; encode it first.")
        self.classifier_, self.n_features_in_ = classifier, classifier.n_features_in_
        return self

    def fit_resample(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Any]:
        """At most `budget` points and their labels: pandas for a named frame, or else NumPy."""
        classifier = self.fit(X, y, sample_weight).classifier_
        points, labels = classifier.centers_, classifier.clique_labels_
        if hasattr(classifier, "feature_names_in_"):
            points = pd.DataFrame(points, columns=classifier.feature_names_in_)
        elif getattr(X, "dtype", None) == np.float32:
            points = points.astype(np.float32)
        if isinstance(y, pd.Series):
            labels = pd.Series(labels, dtype=y.dtype, name=y.name)
        return points, labels
