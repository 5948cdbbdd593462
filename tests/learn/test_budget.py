import numpy as np
import pytest

from knc_dask.learn.budget import AUTO_CAP, label_budgets, note_distinct, share_budget, total_budget
from knc_dask.model.errors import UserError
from knc_dask.model.rows import Rows


@pytest.mark.parametrize(
    ("budget", "n_rows", "expected"),
    [
        ("auto", 60_000, 600),
        ("auto", 400, 40),
        ("auto", 10**9, AUTO_CAP),
        ("auto", 4, 4),
        (0.07, 100, 7),
        (0.001, 100, 3),
        (50, 10, 50),
    ],
)
def test_the_total(budget, n_rows, expected):
    assert total_budget(budget, n_rows, 3) == expected


def test_a_budget_below_the_classes_gives_both_numbers():
    with pytest.raises(UserError, match=r"7 cliques.* 26 classes"):
        total_budget(7, 1000, 26)


@pytest.mark.parametrize(
    ("budget", "named"), [({"a": 1}, "'b'"), ({"a": 1, "b": 1, "c": 1}, "'c'")]
)
def test_a_budget_by_label_must_match_the_labels(budget, named):
    with pytest.raises(UserError, match=named):
        label_budgets(budget, ["a", "b"])


@pytest.mark.parametrize("seed", range(20))
def test_shares_use_the_whole_budget_within_the_caps(seed):
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rng.lognormal(3, 3, 30)).astype(int)
    caps, total = rng.integers(1, sizes + 1), int(rng.integers(30, 500))
    shares = share_budget(total, sizes, caps)
    assert shares.sum() == min(total, caps.sum())
    assert ((shares >= 1) & (shares <= caps)).all()


def test_a_rare_class_gets_more_than_its_share_of_the_rows():
    sizes = np.array([9900, 100])
    assert share_budget(200, sizes, sizes)[1] >= 6


def test_distinct_rows_are_found_behind_any_number_of_repeats():
    X = np.array([0.0] * 500 + [-0.0, 1, 2] + list(range(100)))[:, None]
    codes = np.repeat([0, 1], [503, 100]).astype(np.int32)
    seen = note_distinct(Rows(X, codes, np.ones(603), np.arange(603)), np.array([10, 7]))
    assert np.bincount(seen[:, 0]).tolist() == [3, 7]
