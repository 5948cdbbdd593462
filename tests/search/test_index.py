import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knc_dask.model.errors import UserError
from knc_dask.model.scaling import Scaling
from knc_dask.search import planner
from knc_dask.search.index import Index
from tests import reference
from tests.search.properties import KINDS, PLANS, check, with_plan


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kind", KINDS)
def test_every_plan_matches_the_reference(kind):
    for seed in range(20):
        check(kind, seed)


@pytest.mark.parametrize("repeats", [1, 40_000])
def test_float32_far_from_the_origin(repeats):
    a = np.array([1e6, 1e6], np.float32)
    steps = np.array([[0, 0], [4, 0], [1, 0], [3, 0]], np.float32)
    found = Index(a + steps[:2]).nearest(np.tile(a + steps[2:], (repeats, 1)))
    assert found.tolist() == [0, 1] * repeats


def test_float64_timestamps():
    gaps, indices = Index(1.7e12 + np.array([[0], [4]])).search(1.7e12 + np.array([[1], [3]]))
    assert (gaps.tolist(), indices.tolist()) == ([[1], [1]], [[0], [1]])


def test_uint8_does_not_wrap():
    assert Index(np.array([[0], [20]], np.uint8)).nearest(np.array([[16]], np.uint8)) == [1]


def test_a_large_ball_is_nearest_although_its_centre_is_not():
    gaps, indices = Index(np.array([[0], [10]]), np.array([9, 0.5])).search(np.array([[8]]), 2)
    assert (gaps.tolist(), indices.tolist()) == ([[-1, 1.5]], [[0, 1]])


def test_k_is_capped_with_no_padding():
    assert Index(np.array([[0], [1], [100]])).rank(np.array([[0]]), 7).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("beyond", [1e3, 1e9, 1e30, 1e150])
def test_a_constant_column_and_rows_far_beyond_the_range(rng, plan, beyond):
    centers, X = rng.normal(size=(200, 9)), rng.normal(size=(40, 9))
    centers[:, 3] = 5
    X[::3] *= beyond
    found = with_plan(Index(centers), plan).search(X, 3)
    np.testing.assert_array_equal(found, reference.top_k(reference.gaps(X, centers), 3))


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_units_whose_squares_leave_float64(rng, unit):
    centers, radii, X = rng.normal(size=(300, 20)), rng.random(300), rng.normal(size=(50, 20))
    true_gaps, true_indices = reference.top_k(reference.gaps(X, centers, radii), 2)
    gaps, indices = Index(centers * unit, radii * unit).search(X * unit, 2)
    np.testing.assert_array_equal(indices, true_indices)
    np.testing.assert_allclose(gaps / unit, true_gaps, rtol=1e-14)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_float32_rows_against_centres_beyond_float32(rng, size):
    centers, X = rng.normal(size=(50, 5)) * size, rng.normal(size=(20, 5)).astype(np.float32)
    X[0] = 0
    expected = reference.top_k(reference.gaps(X, centers), 2)
    np.testing.assert_array_equal(Index(centers).search(X, 2), expected)


@pytest.mark.parametrize("k", [100, 299, 300])
def test_k_near_the_size_of_the_model(rng, k):
    centers, X = rng.integers(0, 4, (300, 5)), rng.integers(0, 4, (30, 5))
    expected = reference.top_k(reference.gaps(X, centers), k)
    np.testing.assert_array_equal(Index(centers).search(X, k), expected)
    np.testing.assert_array_equal(Index(centers).rank(X, k), expected[1])


@pytest.mark.parametrize("k", [1, 3])
def test_equal_cliques_go_by_index(rng, k):
    centers = np.tile(rng.normal(size=(1, 200)), (1500, 1))
    for plan in PLANS:
        found = with_plan(Index(centers), plan).rank(rng.normal(size=(20, 200)), k)
        assert (found == np.arange(k)).all()


def test_batches_threads_and_layouts_change_nothing(rng):
    centers, radii = rng.normal(size=(600, 140)), rng.random(600)
    scaling = Scaling("log", *rng.uniform(0.5, 2, (3, 150)), metric=rng.normal(size=(150, 140)) / 9)
    X = rng.normal(size=(3000, 150)).astype(np.float32)
    index = Index(centers, radii, scaling=scaling)
    whole = index.search(X, 4)
    np.testing.assert_array_equal(index.search(X, 4, n_threads=3), whole)
    np.testing.assert_array_equal(index.search(np.asfortranarray(X), 4), whole)
    np.testing.assert_array_equal(index.search(X[::-7], 4), [part[::-7] for part in whole])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(index)).search(X, 4), whole)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda rows: index.search(rows, 4), np.split(X, [1, 2, 19, 1000])))
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)


def _nearest_in_threads():
    points = np.random.default_rng(0).normal(size=(3000, 40))
    assert (Index(points).nearest(points, n_threads=2) == np.arange(3000)).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_after_a_fork():
    _nearest_in_threads()
    child = multiprocessing.get_context("fork").Process(target=_nearest_in_threads, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "k"), [(1, 1), (900, 1), (900, 5), (40, 40)])
def test_values_that_are_not_finite_are_refused(rng, bad, dtype, m, k):
    X = rng.normal(size=(5000, 7)).astype(dtype)
    X[4321, 6] = bad
    with pytest.raises(UserError, match="NaN"):
        Index(rng.normal(size=(m, 7))).rank(X, k, n_threads=2)


def test_bad_shapes_and_cliques_are_refused():
    with pytest.raises(UserError, match=r"\(4, 2\).*3 features"):
        Index(np.zeros((5, 3))).nearest(np.zeros((4, 2)))
    with pytest.raises(UserError, match="NaN"):
        Index(np.array([[0], [np.nan]]))


def test_no_rows():
    assert Index(np.eye(3)).search(np.empty((0, 3)), 2)[1].shape == (0, 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_memory_does_not_grow_with_the_rows(rng, dtype):
    X, index = rng.integers(0, 200, (200_000, 64), np.uint8).astype(dtype), Index(np.eye(64))
    index.nearest(X[:1])
    tracemalloc.start()
    found = index.nearest(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.nbytes + 4e6


def _outcomes(centers, X):
    index = Index(centers)
    index.nearest(X)
    (known,) = index._planner._outcomes.values()
    return known


def test_pruning_makes_cost_grow_far_more_slowly_than_the_model(rng):
    t = rng.random((60_000, 2))
    points = np.sin(t @ rng.normal(size=(2, 24)) * 3)
    small, large = (min(_outcomes(points[:m], points[-20_000:]).values()) for m in (2000, 32_000))
    assert large.cycles < 4 * small.cycles
    assert large.share < 0.05


def test_input_that_quantises_badly_costs_no_more_than_float32(rng):
    points = rng.normal(size=(21_000, 54))
    points[:, 0] *= 300
    centers, X = points[:1000], points[1000:]
    forced = with_plan(Index(centers), planner.FLOAT_LIST)
    forced.nearest(X)
    (known,) = forced._planner._outcomes.values()
    assert min(_outcomes(centers, X).values()) <= known[planner.FLOAT_LIST]


def test_a_small_search_builds_no_tree(rng):
    assert not any(plan.leaf_size for plan in _outcomes(*rng.normal(size=(2, 600, 20))))
