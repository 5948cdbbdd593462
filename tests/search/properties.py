"""Seeded random searches, held to the reference. Run as a module, it checks the active path."""

from collections.abc import Callable

import numpy as np

from knc_dask.model.scaling import Scaling
from knc_dask.search.index import Index
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.planner import Plan
from tests import reference

PLANS = [
    Plan(quantised, leaf_size)
    for quantised in ([True, False] if PATH.dot else [False])
    for leaf_size in (None, 20)
]

Shape = tuple[int, int]
KINDS: dict[str, Callable[[np.random.Generator, Shape], np.ndarray]] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "pixels": lambda rng, shape: rng.integers(0, 256, shape) * (rng.random(shape) < 0.3) * 1.0,
    # Equal magnitudes and shared signs make the integer sums as large as they can be.
    "corners": lambda rng, shape: (
        rng.choice([-1.0, 1.0], (shape[0], 1)) * rng.choice([1.0, 0.97], shape)
    ),
    "spikes": lambda rng, shape: rng.normal(size=shape) * np.where(np.arange(shape[1]) < 2, 1e3, 1),
    "quiet": lambda rng, shape: (
        rng.normal(size=shape) * np.where(np.arange(shape[1]) % 24 < 8, 1, 0.02)
    ),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "far groups": lambda rng, shape: rng.normal(size=shape) + rng.choice([0, 1e7], (shape[0], 1)),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1.7e12,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-100,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e100,
    "near twins": lambda rng, shape: (
        rng.normal(size=(5, shape[1]))[rng.integers(0, 5, shape[0])]
        + rng.normal(size=shape) * 10 ** rng.uniform(-9, -3)
    ),
    "sphere": lambda rng, shape: (
        (points := rng.normal(size=shape))
        / np.linalg.norm(points, axis=1, keepdims=True)
        * rng.choice([1, 1e-4], (shape[0], 1), p=[0.9, 0.1])
    ),
}


def with_plan(index: Index, plan: Plan) -> Index:
    """Leave the planner no choice."""
    index._planner._first_plan, index._planner._hopes = plan, {}
    return index


def assert_same(found: tuple, expected: tuple, every: np.ndarray, distances: np.ndarray) -> None:
    """Up to 128 features, sums go in NumPy's order. Beyond, gaps a rounding apart may swap."""
    (gaps, indices), (true_gaps, true_indices) = found, expected
    tolerance = np.take_along_axis(distances, true_indices, 1) * 1e-14
    listed = true_indices >= 0
    np.testing.assert_array_equal(indices >= 0, listed)
    assert np.isinf(gaps[~listed]).all()
    for claimed in gaps, np.take_along_axis(every, indices, 1):
        assert (np.abs(claimed[listed] - true_gaps[listed]) <= tolerance[listed]).all()
    if not distances.any() or (gaps == true_gaps).all():
        np.testing.assert_array_equal(indices, true_indices)


def check(kind: str, seed: int) -> None:
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    d = int(rng.choice([1, 2, 3, 7, 16, 54, 64, 65, 128, 131, 301]))
    m = int(rng.choice([1, 2, 7, 60, 400, 1100, 2100] if d < 100 else [3, 60, 400]))
    points = KINDS[kind](rng, (m + int(rng.integers(1, 70)), d))
    centers, X = points[:m], points[m:]
    X[0] = centers[-1]
    if kind in ("ties", "pixels"):
        X = X.astype(rng.choice(["uint8", "float32", "int64", "float16"]))
    elif kind not in ("tiny", "huge") and rng.random() < 0.5:
        X = X.astype(np.float32)
    scaling = Scaling.identity(d)
    if rng.random() < 0.4:
        scaling = Scaling("standard", centers.mean(0), *rng.uniform(0.5, 2, (2, d)))
        centers = reference.scaled(scaling, centers)
    Z = reference.scaled(scaling, X)
    typical = np.median(reference.gaps(Z, centers).min(1))
    radii = rng.choice([0, 0.1, 3]) * typical * rng.choice(rng.random(rng.choice([2, m])), m)
    radii += rng.choice([0, 1e3]) * typical
    codes = rng.integers(0, rng.choice([1, 3, 12, 3000]), m)
    every = reference.gaps(Z, centers, radii)
    distances = (every + 2 * radii) * (d > 128)
    for plan in PLANS:
        index = with_plan(Index(centers, radii, codes, scaling), plan)
        for k in 1, int(rng.choice([2, 5, 25, 90])):
            found = index.search(X, k)
            assert_same(found, reference.top_k(every, k), every, distances)
            np.testing.assert_array_equal(index.rank(X, k), found[1])
        k, reach = int(rng.integers(1, 6)), rng.choice([0, 0.3 * typical, np.inf])
        expected = reference.top_classes(every, codes, k, reach)
        assert_same(index.search_classes(X, k, reach), expected, every, distances)


if __name__ == "__main__":
    for kind in KINDS:
        for seed in range(8):
            check(kind, seed)
    print(PATH.name)
