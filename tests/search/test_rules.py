import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from knc_dask import KNCClassifier
from knc_dask.learn.calibration import calibrate
from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import Rule, choose_rule
from knc_dask.search import scorer
from knc_dask.search.rules import Evidence


def on_a_line(centers, labels, row, **options):
    model = KNCClassifier.from_cliques(np.array(centers, float)[:, None], labels, **options)
    predicted = model.predict([[row]])[0]
    assert model.classes_[model.predict_proba([[row]]).argmax()] == predicted
    return predicted


def test_a_large_ball_is_nearest_although_its_centre_is_not():
    assert on_a_line([0, 10], ["a", "b"], 8, radii=[9, 0.5]) == "a"
    assert on_a_line([0, 10], ["a", "b"], 8, radii=[9, 0.5], rule="center") == "b"


def test_k_is_capped_without_padding():
    assert on_a_line([0, 1, 100], ["a", "a", "b"], 0, rule="vote", k=7) == "a"
    assert on_a_line([0, 1, 100], ["b", "b", "a"], 100, rule="vote", k=7) == "b"


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
@pytest.mark.parametrize("options", [{}, {"rule": "potential", "radii": [5, 5]}])
def test_a_tie_goes_to_the_nearest_clique_whatever_the_labels(labels, options):
    assert on_a_line([0, 3], labels, 1, **{"rule": "vote", "k": 2} | options) == labels[0]


def test_votes_weighted_by_count_and_density():
    cliques = {"radii": [1, 1, 0.1], "counts": [1, 1, 3], "rule": "vote", "k": 3}
    assert on_a_line([0, 1, 5], [*"aab"], 0, **cliques) == "a"
    assert on_a_line([0, 1, 5], [*"aab"], 0, **cliques, weighting="count") == "b"
    cliques["counts"] = [4, 4, 1]
    assert on_a_line([0, 1, 5], [*"aab"], 0, **cliques, weighting="count") == "a"
    assert on_a_line([0, 1, 5], [*"aab"], 0, **cliques, weighting="density") == "b"


def test_densities_are_usable_with_many_features_and_zero_radii():
    centers = np.eye(3, 784)
    model = KNCClassifier.from_cliques(
        centers, [0, 1, 2], radii=[0, 1e-3, 1e3], rule="vote", weighting="density"
    )
    assert np.isfinite(model.log_densities_).all()
    assert (np.diff(model.log_densities_) < 0).all()
    np.testing.assert_allclose(model.predict_proba(centers), [[1, 0, 0]] * 3, atol=1e-9)


def test_potential_sums_inverse_squares():
    model = KNCClassifier.from_cliques([[2], [-2.5], [2.5]], [*"abb"], rule="potential", k=0)
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25 / 0.57, 0.32 / 0.57]])
    assert model.set_params(k=2).predict([[0]]) == ["a"]


def test_inside_a_clique_only_those_that_contain_the_row_count():
    options = {"radii": [1, 0.9, 0.9], "counts": [1, 99, 99], "weighting": "count"}
    assert on_a_line([0, 1.5, -0.5], [*"abb"], 0.5, rule="potential", **options) == "a"


def test_heavily_overlapping_cliques_count_once():
    centers, labels = [3] + [-3.5 - i / 1e3 for i in range(20)], ["a"] + ["b"] * 20
    assert on_a_line(centers, labels, 0, radii=[1] * 21, rule="potential", k=0) == "a"
    assert on_a_line(centers, labels, 0, radii=[0] * 21, rule="potential", k=0) == "b"


@pytest.mark.parametrize("k", [1, 5, 25])
def test_one_point_clique_per_row_is_k_nearest_neighbours(k):
    rng = np.random.default_rng(0)
    X, y, rows = rng.normal(size=(300, 6)), rng.integers(2, size=300), rng.normal(size=(200, 6))
    ours = KNCClassifier.from_cliques(X, y, rule="vote", k=k)
    theirs = KNeighborsClassifier(k).fit(X, y)
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-8)
    distances, indices = ours.kcliques(rows, k)
    np.testing.assert_allclose(distances, theirs.kneighbors(rows)[0])
    np.testing.assert_array_equal(indices, theirs.kneighbors(rows)[1])


@pytest.mark.parametrize("name", ["center", "nearest", "vote", "potential"])
def test_scores_agree_with_predictions_in_any_blocks(name, monkeypatch):
    rng = np.random.default_rng(1)
    codes = rng.integers(7, size=60).astype(np.int32)
    cliques = Cliques(rng.normal(size=(60, 4)), rng.random(60), np.ones(60), codes)
    ready, X = scorer.Scorer(cliques, 7, Rule(name)), rng.normal(size=(500, 4))
    whole = ready.score(X, proba=True)
    monkeypatch.setattr(scorer, "BLOCK_NEIGHBORS", 100)
    np.testing.assert_array_equal(ready.score(X, proba=True).proba, whole.proba)
    np.testing.assert_array_equal(ready.predict(X), whole.codes)
    np.testing.assert_array_equal(whole.proba.argmax(axis=1), whole.codes)
    np.testing.assert_array_equal(whole.proba.max(axis=1), whole.confidence)
    np.testing.assert_allclose(whole.proba.sum(axis=1), 1)
    gaps = np.linalg.norm(X - cliques.centers[whole.clique], axis=1) - cliques.radii[whole.clique]
    np.testing.assert_allclose(whole.distance, np.maximum(gaps, 0), atol=1e-12)


def test_calibration_recovers_the_temperature_and_floor():
    rng, n = np.random.default_rng(2), 20_000
    deficits = np.column_stack([np.zeros(n), rng.exponential(3, n)])
    truth = (rng.random(n) > 0.05 + 0.9 / (1 + np.exp(-deficits[:, 1] / 0.5))).astype(np.int32)
    evidence = Evidence(np.tile([0, 1], (n, 1)), deficits, np.zeros(n), np.zeros(n))
    found = calibrate(evidence, truth, np.ones(n), 2)
    assert found.temperature == pytest.approx(0.5, rel=0.2)
    assert found.floor == pytest.approx(0.1, rel=0.2)


def test_choosing_a_rule_keeps_what_is_not_asked_for():
    vote = Rule("vote", 9, "count")
    assert choose_rule(vote) == vote
    assert choose_rule(vote, k=3) == Rule("vote", 3, "count")
    assert choose_rule(vote, "center") == Rule("center")
    assert choose_rule(Rule("nearest"), k=3) == Rule("vote", 3)
    assert choose_rule(Rule("nearest"), "vote") == Rule("vote", 5)
