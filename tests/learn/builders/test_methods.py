"""Each builder against an independent answer."""

from itertools import combinations

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from knc_dask.learn.builders import build_cliques, shard_budget
from knc_dask.model.settings import FitSettings


def build(builder, Z, budget, weights=None, **options):
    weights = np.ones(len(Z)) if weights is None else weights
    settings = FitSettings(builder=builder, **options)
    return build_cliques(Z, weights, budget, 0, settings, np.random.default_rng(0))


def exact_radius(Z, held):
    """The smallest ball round `held` rows is the circumsphere of at most d + 1 of them."""
    best = np.inf
    for size in range(2, Z.shape[1] + 2):
        points = Z[np.array(list(combinations(range(len(Z)), size)))]
        edges = points[:, 1:] - points[:, :1]
        shares = np.linalg.solve(edges @ edges.mT, (edges**2).sum(2)[..., None] / 2)
        centers = points[:, 0] + (shares * edges).sum(1)
        best = min(best, np.sort(cdist(centers, Z), 1)[:, held - 1].min())
    return best


def test_kmeans_sums_in_float64():
    Z = np.full((2_000_000, 1), 1000.1, np.float32)
    assert build("kmeans", Z, 1).centers[0, 0] == Z[0, 0]


def test_kmeans_of_integers_is_not_rounded():
    assert build("kmeans", np.array([[0], [1], [1], [1]], np.uint8), 1).centers[0, 0] == 0.75
    assert build("kmeans", np.array([[0.0], [1.0]]), 1, np.array([1.0, 3])).centers[0, 0] == 0.75


def test_kmeans_finds_separate_groups():
    rng = np.random.default_rng(0)
    truth = 1000.0 * np.arange(12)[:, None]
    Z = np.repeat(truth, np.arange(1, 13) * 10, 0) + rng.normal(size=(780, 1))
    np.testing.assert_allclose(np.sort(build("kmeans", Z, 12).centers, 0), truth, atol=1)


def test_large_kmeans_is_close_to_scikit_learns():
    rng = np.random.default_rng(0)
    Z = (rng.normal(size=(6000, 8)) @ rng.normal(size=(8, 128))).astype(np.float32)
    ours = cdist(Z, build("kmeans", Z, 200).centers, "sqeuclidean").min(1).sum()
    assert (
        ours
        < 1.04 * KMeans(200, init="random", n_init=1, max_iter=10, random_state=0).fit(Z).inertia_
    )


def test_random_keeps_rows():
    Z = np.random.default_rng(0).normal(size=(100, 3))
    assert (cdist(build("random", Z, 10).centers, Z).min(1) == 0).all()


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_enclosing_ball_is_exact(d, seed):
    Z = np.random.default_rng(seed).normal(size=(18, d))
    assert build("ball", Z, 1).radii[0] == pytest.approx(exact_radius(Z, 18), rel=1e-8)


@pytest.mark.parametrize("d", [2, 784])
def test_enclosing_ball_of_rows_that_crowd_its_surface(d):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, d))
    Z *= rng.uniform(0.99, 1, (2000, 1)) / np.linalg.norm(Z, axis=1, keepdims=True)
    corners = np.eye(min(d, 300), d)
    Z[: len(corners)] = corners - corners.mean(0)  # a regular simplex, which fixes the answer
    Z[: len(corners)] /= np.linalg.norm(Z[0])
    cliques = build("ball", rng.permutation(Z) + 50, 1)
    assert cliques.radii[0] == pytest.approx(1, rel=1e-8)
    np.testing.assert_allclose(cliques.centers, 50, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_partial_ball_is_nearly_smallest(seed):
    Z = np.random.default_rng(seed).standard_t(3, size=(40, 2))
    cliques = build("ball", Z, 1, proportion=0.6)
    assert (cdist(Z, cliques.centers) <= cliques.radii).sum() >= 24
    assert cliques.radii[0] < 1.08 * exact_radius(Z, 24)


def test_peel_takes_the_densest_first():
    rng = np.random.default_rng(0)
    places, spreads = np.array([[0, 0], [30, 0], [0, 30]]), np.array([[2.0], [0.1], [1.0]])
    Z = np.repeat(places, 400, 0) + np.repeat(spreads, 400, 0) * rng.normal(size=(1200, 2))
    cliques = build("peel", Z, 30, proportion=0.3)
    np.testing.assert_allclose(cliques.centers[:2], places[[1, 2]], atol=0.5)
    assert cliques.counts[:3].tolist() == [360, 252, 177]


def test_merge_is_wards_method():
    Z = np.random.default_rng(0).normal(size=(200, 4))
    groups = fcluster(linkage(Z, "ward"), 9, "maxclust")
    expected = np.array([Z[groups == group].mean(0) for group in range(1, 10)])
    assert cdist(expected, build("merge", Z, 9).centers).min(1).max() < 1e-9


def test_neighbors_are_a_row_and_its_closest():
    Z = np.random.default_rng(0).normal(size=(100, 3))
    possible = Z[np.argsort(cdist(Z, Z), 1)[:, :10]].mean(1)
    assert cdist(build("neighbors", Z, 10).centers, possible).min(1).max() < 1e-9


def test_birth_death_is_denser_than_its_random_start():
    Z = np.random.default_rng(0).normal(size=(2000, 3))
    start, end = build("random", Z, 30), build("birth-death", Z, 30)
    assert np.average(end.log_densities, weights=end.counts) > 0.2 + np.average(
        start.log_densities, weights=start.counts
    )


def test_shard_budgets_stay_bounded_however_many_shards():
    assert shard_budget(100, 5000, 5000) == 100
    for shards in (2, 50, 5000):
        each = shard_budget(1000, 10_000, 10_000 * shards)
        assert 1000 <= each * shards <= 10_000 + shards
