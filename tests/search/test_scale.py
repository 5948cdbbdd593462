import numpy as np
import pytest

from knc_dask.model.scaling import Scaling
from knc_dask.search.scale import apply_scaling, invert_scaling
from tests import reference

D = 7


@pytest.fixture(params=["standard", "log", "rank", "metric"])
def scaling(request):
    rng = np.random.default_rng(0)
    terms = rng.uniform(0.5, 2, (3, D))
    if request.param == "rank":
        return Scaling("rank", *terms, *np.sort(rng.normal(size=(2, D, 12))))
    if request.param == "metric":
        return Scaling("standard", *terms, metric=rng.normal(size=(D, D)))
    return Scaling(request.param, *terms)


@pytest.fixture
def X():
    return np.random.default_rng(1).normal(size=(5003, D)) * 5


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8", "bool"])
def test_scaling_matches_the_reference(scaling, X, dtype):
    X = X.astype(dtype)
    expected = reference.scaled(scaling, X)
    np.testing.assert_allclose(apply_scaling(scaling, X), expected, rtol=1e-13, atol=1e-13)


def test_a_row_does_not_depend_on_its_batch(scaling, X):
    parts = [apply_scaling(scaling, part) for part in np.split(X, [0, 1, 6, 4700])]
    np.testing.assert_array_equal(np.concatenate(parts), apply_scaling(scaling, X))


def test_inverting_gives_the_rows_back(scaling, X):
    np.testing.assert_allclose(invert_scaling(scaling, apply_scaling(scaling, X)), X, atol=1e-9)


def test_the_logarithm_is_accurate_at_every_magnitude():
    sizes = np.concatenate([[0], np.logspace(-300, 300, 20_001), np.linspace(0, 9, 20_001)])
    X = np.concatenate([sizes, -sizes])[:, None]
    scaling = Scaling("log", np.zeros(1), np.ones(1), np.ones(1))
    np.testing.assert_allclose(apply_scaling(scaling, X), reference.scaled(scaling, X), rtol=1e-15)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_so(scaling, X, bad):
    X[3, 2] = bad
    assert np.flatnonzero(~np.isfinite(apply_scaling(scaling, X)).all(axis=1)).tolist() == [3]
