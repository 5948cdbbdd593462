import numpy as np
import pytest
from scipy.special import softmax

from knc_dask.learn.frame import State
from knc_dask.learn.shortlist import shortlist
from knc_dask.learn.steps import descend
from knc_dask.search.jit import readonly
from tests import reference


def test_a_step_follows_the_gradient_of_the_stated_loss():
    rng = np.random.default_rng(0)
    Z, centers = np.zeros((1, 5), np.float32), rng.normal(size=(4, 5)).astype(np.float32)
    radii = (np.linalg.norm(centers, axis=1) - [1.0, 1.1, 0.9, 1.2]).astype(np.float32)
    own, (temperature, margin, doubt) = np.array([True, True, False, False]), (0.2, 0.1, 0.05)

    def loss(radii):
        gaps = np.linalg.norm(centers.astype(float), axis=1) - radii
        return -np.log(softmax(-(gaps + margin * own) / temperature)[own].sum() + doubt)

    slopes = np.array(
        [(loss(radii + step) - loss(radii - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    )
    moved, grown, pulls = centers.copy(), radii.copy(), np.zeros((1, 4), np.float32)
    descend(
        *(readonly(Z), np.ones(1, np.float32), np.arange(4, dtype=np.int32)[None], own[None]),
        *(np.zeros((4, 1), np.int64), moved, grown, np.zeros(4, np.float32), pulls),
        *(temperature, margin, 0.0, doubt, 0.01, 0.001),
    )
    np.testing.assert_allclose(pulls[0], -temperature * slopes, rtol=1e-3)
    assert ((np.linalg.norm(moved, axis=1) < np.linalg.norm(centers, axis=1)) == own).all()
    assert ((grown > radii) == own).all()


@pytest.mark.parametrize("n_own", [1, 3])
def test_a_list_holds_the_nearest_cliques_of_the_rows_class(n_own):
    rng = np.random.default_rng(0)
    Z, centers = (rng.normal(size=(n, 3)).astype(np.float32) for n in (200, 80))
    radii, codes = rng.normal(0, 0.1, 80).astype(np.float32), np.arange(80, dtype=np.int32) % 10
    row_codes = rng.integers(10, size=200)
    found = shortlist(
        Z, row_codes, State(centers, radii, codes, radii * 0), np.arange(80), 6, n_own
    )
    gaps = reference.gaps(Z, centers, radii)
    own_gaps = np.where(codes == row_codes[:, None], gaps, np.inf)
    for listed, nearest in zip(found.lists, own_gaps.argsort(1)[:, :n_own], strict=True):
        assert len(set(listed)) == 6
        assert set(nearest) <= set(listed)
    assert (found.lists[:, 0] == gaps.argmin(1)).all()
    np.testing.assert_allclose(found.own_gaps, own_gaps.min(1), atol=1e-5)
