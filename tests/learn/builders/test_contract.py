"""What every builder promises, with every shared option."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knc_dask.learn.builders import build_cliques, merge_shards, shard_budget
from knc_dask.model.settings import BUILDERS, FitSettings


@pytest.fixture(params=BUILDERS)
def builder(request):
    return request.param


def build(builder, Z, budget, weights=None, seed=0, **options):
    weights = np.ones(len(Z)) if weights is None else weights
    settings = FitSettings(builder=builder, **options)
    return build_cliques(Z, weights, budget, 3, settings, np.random.default_rng(seed))


def blobs(n=1200, d=5):
    rng = np.random.default_rng(1)
    return 6 * rng.normal(size=(8, d))[rng.integers(8, size=n)] + rng.normal(size=(n, d))


def error(Z, cliques):
    return cdist(Z, cliques.centers, "sqeuclidean").min(1).mean()


@pytest.mark.parametrize(("n", "budget"), [(1, 1), (1, 5), (2, 5), (30, 29), (700, 1), (700, 40)])
def test_budget_counts_and_types(builder, n, budget):
    Z, weights = blobs(n), np.random.default_rng(2).uniform(0.1, 3, n)
    Z.flags.writeable = weights.flags.writeable = False
    cliques = build(builder, Z, budget, weights)
    assert 1 <= len(cliques) <= min(n, budget)
    if builder not in ("ball", "peel"):
        assert len(cliques) == min(n, budget)
    assert cliques.centers.shape == (len(cliques), 5)
    assert cliques.centers.dtype == np.float64
    assert cliques.codes.tolist() == [3] * len(cliques)
    assert cliques.counts.min() > 0
    assert cliques.counts.sum() == pytest.approx(weights.sum())
    assert cliques.radii.min() >= 0
    assert np.isfinite(cliques.log_densities).all()


def test_the_seed_fixes_the_result(builder):
    first, second = build(builder, blobs(), 20), build(builder, blobs(), 20)
    np.testing.assert_array_equal(first.centers, second.centers)
    np.testing.assert_array_equal(first.radii, second.radii)


def test_never_more_cliques_than_distinct_rows(builder):
    Z = np.tile([[0.0, 0.1], [-0.0, 0.1], [7.3, 1.1], [7.3, 1.1]], (150, 1))
    cliques = build(builder, Z, 10)
    if builder != "ball":
        assert sorted(cliques.centers.tolist()) == [[0.0, 0.1], [7.3, 1.1]]
        assert cliques.counts.tolist() == [300, 300]
    assert len(build(builder, np.full((50, 3), 0.1), 10)) == 1


def test_one_common_row_does_not_waste_the_budget(builder):
    cliques = build(builder, np.concatenate([np.zeros((900, 5)), blobs(100)]), 20)
    assert len(cliques) == (1 if builder == "ball" else 20)


def test_storage_type_and_offset_do_not_matter(builder):
    Z = np.random.default_rng(3).integers(256, size=(400, 6)).astype(np.uint8)
    expected = build(builder, Z.astype(np.float64), 8)
    for stored in (Z, np.asfortranarray(Z, np.float32)):
        assert error(Z, build(builder, stored, 8)) == pytest.approx(error(Z, expected), rel=0.1)
    far = Z + 1.7e12
    assert error(far, build(builder, far, 8)) == pytest.approx(error(Z, expected), rel=0.1)


def test_cliques_go_where_the_weight_is(builder):
    Z = np.random.default_rng(4).normal(size=(600, 2))
    Z[300:] += 20
    cliques = build(builder, Z, 6, np.repeat([1e-6, 1.0], 300), proportion=0.3)
    assert (cliques.centers.min(1) > 10).all()


def test_proportion_is_covered(builder):
    Z = blobs()
    for proportion in (0.5, 1.0):
        cliques = build(builder, Z, 12, proportion=proportion)
        covered = (cdist(Z, cliques.centers) <= cliques.radii).any(1).mean()
        assert covered >= proportion
        assert builder == "peel" or covered <= proportion + 0.3


@pytest.mark.parametrize(("min_size", "rows"), [(2, 2), (25, 25), (0.05, 15), (1000, 300)])
def test_min_size_holds_and_no_class_vanishes(builder, min_size, rows):
    cliques = build(builder, blobs(300), 200, min_size=min_size)
    assert cliques.counts.min() >= rows
    assert cliques.counts.sum() == 300
    assert builder == "ball" or len(cliques) >= 300 / rows / 3


def with_radii(builder):
    """These two make points unless they are asked for balls."""
    return {"proportion": 0.9} if builder in ("kmeans", "random") else {}


def test_reduced_overlap_leaves_none(builder):
    plain = build(builder, blobs(), 30, **with_radii(builder))
    apart = build(builder, blobs(), 30, reduce_overlap=True)
    np.testing.assert_array_equal(plain.centers, apart.centers)
    room = cdist(apart.centers, apart.centers) - apart.radii - apart.radii[:, None]
    np.fill_diagonal(room, 0)
    assert room.min() > -1e-9
    assert (apart.radii <= plain.radii).all()
    assert apart.radii.sum() > 0.1 * plain.radii.sum()


def test_shared_rows_count_in_every_clique_that_contains_them(builder):
    Z = np.random.default_rng(5).normal(size=(600, 40))
    proportion = None if builder == "peel" else 1.0
    alone = build(builder, Z, 40, proportion=proportion)
    shared = build(builder, Z, 40, proportion=proportion, shared_rows=True)
    inside = (cdist(Z, shared.centers) <= shared.radii).sum(0)
    if builder == "peel":  # its stragglers count too, though they are outside
        assert (shared.counts >= np.maximum(inside, alone.counts)).all()
    else:
        np.testing.assert_array_equal(shared.counts, inside)


@pytest.mark.parametrize("builder", sorted(set(BUILDERS) - {"ball", "random"}))
def test_better_than_random(builder):
    Z = blobs(3000)
    baseline = np.mean([error(Z, build("random", Z, 24, seed=seed)) for seed in range(5)])
    assert error(Z, build(builder, Z, 24)) < 0.8 * baseline


@pytest.mark.parametrize("ordered", [False, True])
def test_merged_shards_come_close_to_one_build(builder, ordered):
    Z = blobs(3000)
    Z = Z[np.argsort(Z[:, 0])] if ordered else Z
    budget = shard_budget(40, 300, 3000)
    groups = [
        build(builder, shard, budget, seed=i, **with_radii(builder))
        for i, shard in enumerate(np.split(Z, 10))
    ]
    merged = merge_shards(
        groups, 40, FitSettings(builder=builder, **with_radii(builder)), np.random.default_rng(0)
    )
    assert len(merged) <= 40
    assert merged.counts.sum() == pytest.approx(3000)
    assert error(Z, merged) < (1.1 if builder == "kmeans" else 1.3) * error(
        Z, build(builder, Z, 40)
    )
    covered = (cdist(Z, merged.centers) <= merged.radii).any(1).mean()
    assert covered == 1 if builder == "ball" else covered > 0.8
