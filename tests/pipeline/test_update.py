"""Folding rows into a model that no longer has its own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from knc_dask import KNCClassifier, UserError
from knc_dask.io.sources.memory import array_source
from knc_dask.model.settings import BUILDERS, ClusterSettings, TableSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.runner import ThreadRunner
from knc_dask.pipeline.update import update_model


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order[:1300]], y[order[:1300]], X[order[1300:]], y[order[1300:]]


def blobs(labels, n, seed=0, shift=0.0):
    y = np.resize(labels, n)
    return np.random.default_rng(seed).normal(size=(n, 3)) + 8.0 * y[:, None] + shift, y


def classifier(**options):
    return KNCClassifier(n_jobs=1, **options)


@pytest.mark.parametrize("budget", [40, "auto"])
def test_batches_come_close_to_one_fit(digits, budget):
    X, y, X_test, y_test = digits
    model, scores = classifier(budget=budget, scale="none"), []
    for batch in np.array_split(np.arange(len(y)), 5):
        scores.append(model.partial_fit(X[batch], y[batch]).score(X_test, y_test))
    whole = classifier(budget=budget, scale="none").fit(X, y)
    assert scores[-1] > max(scores[0], whole.score(X_test, y_test) - 0.025)
    most = 72 if budget == "auto" else budget
    assert 0.8 * most <= len(model.radii_) <= most
    assert model.counts_.sum() == pytest.approx(len(y))
    assert model.model_.class_counts.tolist() == np.bincount(y).tolist()
    assert (model.kcliques(X_test, 1)[0] > 0).mean() < 0.1
    assert model.predict_proba(X_test).max(1).mean() == pytest.approx(scores[-1], abs=0.05)


def test_classes_one_at_a_time_are_not_forgotten(digits):
    X, y, X_test, y_test = digits
    model = classifier(budget=100)
    for label in (3, 9, 0, 1, 8, 2, 7, 4, 6, 5):
        model.partial_fit(X[y == label], y[y == label])
        assert len(model.radii_) <= 100
    hits = model.predict(X_test) == y_test
    assert model.classes_.tolist() == list(range(10))
    assert hits.mean() > classifier(budget=100, refine=False).fit(X, y).score(X_test, y_test) - 0.02
    assert min(hits[y_test == label].mean() for label in range(10)) > 0.85


def test_a_refined_model_takes_a_new_class(digits):
    X, y, X_test, y_test = digits
    model = classifier(budget=60, scale="none").fit(X[y != 8], y[y != 8])
    hits = model.partial_fit(X[y == 8], y[y == 8]).predict(X_test) == y_test
    assert len(model.radii_) <= 60
    assert hits[y_test == 8].mean() > 0.8
    assert hits[y_test != 8].mean() > 0.93


def test_rows_of_one_class_do_not_crowd_out_the_others(digits):
    X, y, X_test, y_test = digits
    model = classifier(budget=40, scale="none").fit(X[:600], y[:600])
    before = model.score(X_test, y_test)
    for _ in range(3):
        model.partial_fit(X[y == 8], y[y == 8])
    assert model.score(X_test, y_test) > before - 0.03


def test_a_known_class_in_a_new_place_is_learned_and_the_old_place_kept():
    X, y = blobs([0, 1], 600)
    moved, labels = blobs([0], 200, seed=1, shift=30)
    model = classifier(budget=8).fit(X, y).partial_fit(moved, labels)
    assert model.score(moved, labels) > 0.97
    assert model.score(X, y) > 0.97


def test_one_clique_is_the_weighted_mean_of_all_rows():
    X, y = blobs([0, 1], 300)
    X, weights = X + 1e9, np.random.default_rng(1).uniform(1, 5, 300)
    model = classifier(budget=2, refine=False, scale="none")
    for part in (slice(10), slice(10, 11), slice(11, None)):
        model.partial_fit(X[part], y[part], sample_weight=weights[part])
    for center, count, label in zip(
        model.centers_, model.counts_, model.clique_labels_, strict=True
    ):
        own = y == label
        np.testing.assert_allclose(center, np.average(X[own], 0, weights[own]), rtol=0, atol=1e-5)
        assert count == pytest.approx(weights[own].sum())


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("builder", BUILDERS)
def test_every_builder_updates(builder, refine):
    model = classifier(budget=9, builder=builder, refine=refine).fit(*blobs([0, 1], 200))
    model.partial_fit(*blobs([2, 1, 0], 150, seed=1))
    assert len(model.radii_) <= (3 if builder == "ball" else 9)
    assert model.counts_.sum() == pytest.approx(350)
    assert model.radii_.min() >= 0
    assert model.score(*blobs([0, 1, 2], 150, seed=2)) > 0.95


def test_the_same_points_again_make_no_more_cliques():
    X, y = np.tile([[0.0], [5.0]], (50, 1)), np.tile([0, 1], 50)
    model = classifier(budget=10, refine=False).fit(X, y).partial_fit(X, y)
    assert model.counts_.tolist() == [100, 100]


def test_columns_are_read_as_the_model_has_them():
    rows = pd.DataFrame({"size": np.tile([1.0, 9.0], 20), "hue": ["red", "blue"] * 20})
    model = classifier(refine=False, scale="none").fit(rows, ["b", "c"] * 20)
    model.partial_fit(pd.DataFrame({"hue": ["green"], "size": [30.0]}), ["a"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.centers_[model.clique_labels_ == "a"].tolist() == [[30, 0, 0]]
    assert model.predict(rows[:2]).tolist() == ["b", "c"]


def test_mistakes_leave_the_model_as_it_was():
    model = classifier(budget=2, refine=False).fit(*blobs([0, 1], 40))
    X, y = blobs([2], 10)
    with pytest.raises(UserError, match=r"2 cliques.*3 classes"):
        model.partial_fit(X, y)
    with pytest.raises(UserError, match="'cat'"):
        model.partial_fit(X, ["cat"] * 10)
    assert model.counts_.sum() == 40


def test_a_cluster_gives_the_same_model(cluster_address):
    model = classifier(budget=12).fit(*blobs([0, 1], 400)).model_
    source, table = array_source(*blobs([1, 2, 0], 300, seed=1)), TableSettings("label")
    with ThreadRunner(1) as runner:
        local = update_model(model, source, table, runner)
    with open_runner(ClusterSettings(scheduler=cluster_address), 0) as runner:
        remote = update_model(model, source, table, runner)
    np.testing.assert_array_equal(local.cliques.centers, remote.cliques.centers)
    np.testing.assert_array_equal(local.cliques.radii, remote.cliques.radii)
