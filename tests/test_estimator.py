import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knc_dask import KNCClassifier, KNCSampler

X, Y = load_wine(return_X_y=True)
FRAME = pd.DataFrame(X).add_prefix("f")
QUICK = {"budget": 9, "refine": False, "scale": "standard", "rule": "center"}
RANDOM_START = "Weighting a row and repeating it give different random starts, as in k-means."


@pytest.fixture(scope="module")
def fitted():
    return KNCClassifier(**QUICK).fit(X, Y)


@parametrize_with_checks(
    [KNCClassifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": RANDOM_START
    },
    xfail_strict=False,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_sums_are_taken_in_float64():
    many = KNCClassifier(budget=1).fit(np.full((2_000_000, 1), 1000.1, "f4"), np.zeros(2_000_000))
    assert many.centers_[0, 0] == pytest.approx(1000.1, abs=1e-4)
    few = KNCClassifier(budget=1, refine=False).fit([[0], [1], [1], [1]], [0] * 4)
    assert few.centers_[0, 0] == pytest.approx(0.75)


def test_no_class_vanishes_or_has_more_cliques_than_distinct_rows():
    rng = np.random.default_rng(0)
    model = KNCClassifier(budget=15).fit(rng.normal(size=(103, 3)), [0] * 100 + [1, 1, 2])
    sizes = np.bincount(model.clique_labels_)
    assert sizes.min() >= 1
    assert (sizes <= [13, 2, 1]).all()
    assert len(KNCClassifier(budget=10).fit([[0], [1]] * 100, [0, 1] * 100).centers_) == 2
    with pytest.raises(ValueError, match=r"budget is 2 .* 3 classes"):
        KNCClassifier(budget=2).fit(X, Y)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "ab", "abc", "a/b", "NA", "None", "é", "yes", "no"]),
        np.array([True, False]),
        np.array([2**53, 2**53 + 1]),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([-1, 1], np.int8),
        np.array([1.0, 2.0]),
        np.array(["2026-01-01", "2026-01-02"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_unchanged(labels, tmp_path):
    y, rows = labels.repeat(3), np.arange(len(labels)).repeat(3)[:, None]
    model = KNCClassifier(refine=False).fit(rows, y)
    assert model.predict(rows).dtype == y.dtype
    model.save(tmp_path / "model")
    for each in (model, KNCClassifier.load(tmp_path / "model")):
        assert each.predict(rows).tolist() == y.tolist()


@pytest.mark.parametrize(
    "convert",
    [
        lambda: (np.asfortranarray(X), Y.tolist()),
        lambda: (X.astype(">f8"), Y.astype("i1")),
        lambda: (FRAME.set_axis(FRAME.index[::-1]), pd.Series(Y).astype("category")),
        lambda: (pl.from_pandas(FRAME), pl.Series(Y)),
        lambda: (da.from_array(X, chunks=((2, 100, 76), 5)), da.from_array(Y, chunks=50)),
        lambda: (dd.from_pandas(FRAME, 3), dd.from_pandas(pd.Series(Y), 4)),
        lambda: (dd.from_pandas(FRAME, 3).to_dask_array(), Y),
    ],
    ids=["fortran", "big-endian", "pandas", "polars", "dask", "dask-frame", "unknown-chunks"],
)
def test_every_kind_of_input_gives_the_same_model(fitted, convert):
    rows, labels = convert()
    model = KNCClassifier(**QUICK).fit(rows, labels)
    np.testing.assert_array_equal(model.centers_, fitted.centers_)
    np.testing.assert_array_equal(np.asarray(model.predict(rows)), fitted.predict(X))


def test_dask_input_is_fitted_on_the_current_cluster(fitted, cluster_address):
    with Client(cluster_address) as client:
        rows = da.from_array(X, chunks=(60, -1))
        model = KNCClassifier(**QUICK).fit(rows, da.from_array(Y, chunks=70))
        assert client.status == "running"
        np.testing.assert_array_equal(model.predict(rows).compute(), fitted.predict(X))
    np.testing.assert_array_equal(model.centers_, fitted.centers_)


def test_dask_output_is_lazy_and_in_order_with_empty_blocks(fitted):
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    rows = da.from_array(X[::40], chunks=((0, 3, 0, 2), -1))
    with dask.config.set(scheduler=refuse):
        lazy = fitted.predict(rows), fitted.predict_proba(rows), *fitted.kcliques(rows, 2)
    eager = fitted.predict(X[::40]), fitted.predict_proba(X[::40]), *fitted.kcliques(X[::40], 2)
    for found, expected in zip(lazy, eager, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(found.compute(), expected)


def test_a_frame_is_matched_by_name_and_its_text_encoded():
    frame = FRAME.assign(colour=np.array(["red", "rosé", "white"])[Y])
    model = KNCClassifier(**QUICK).fit(frame, Y)
    assert model.feature_names_in_.tolist() == list(frame.columns)
    shuffled = frame[frame.columns[::-1]].assign(other=object())
    np.testing.assert_array_equal(model.predict(shuffled), Y)
    with pytest.raises(ValueError, match="'f3' is missing"):
        model.predict(frame.drop(columns="f3"))
    with pytest.raises(ValueError, match="'f0' in row 1 of the input is empty, NaN"):
        model.predict(frame.assign(f0=np.nan))


def test_a_constant_column_and_far_rows_get_the_exact_answer():
    rows = np.column_stack([np.arange(40.0), np.full(40, 7)])
    for scale in ("auto", "standard", "log", "rank"):
        model = KNCClassifier(budget=2, scale=scale).fit(rows, rows[:, 0] > 19)
        far = [[-40_000, 7], [40_000, 7], [80_000, 7]]
        assert model.predict(far).tolist() == [False, True, True]
        distances = model.kcliques(far, 1)[0][:, 0]
        assert 0 < distances[1] < distances[2] < np.inf


def test_rows_may_carry_several_labels():
    model = KNCClassifier(budget=2, refine=False).fit([[0], [4], [6]], [["a"], ["a", "b"], ["b"]])
    np.testing.assert_allclose(model.centers_, [[2], [5]])


def test_weights_move_centres_and_counts():
    model = KNCClassifier(budget=2, refine=False, class_weight={"b": 10})
    model.fit([[0], [4], [9], [50]], [*"aaba"], sample_weight=[3, 1, 1, 0])
    np.testing.assert_allclose(model.centers_, [[1], [9]])
    np.testing.assert_allclose(model.counts_, [4, 10])


def test_it_pickles_saves_and_clones(tmp_path):
    model = KNCClassifier(budget={0: 2, 1: 3, 2: 2}, rule="vote", k=3).fit(FRAME, Y)
    expected = model.predict_proba(FRAME)
    version = model.save(tmp_path / "model")
    loaded = KNCClassifier.load(tmp_path / "model", version)
    assert loaded.get_params() == model.get_params()
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(FRAME, Y)):
        np.testing.assert_array_equal(copy.predict_proba(FRAME), expected)


def test_it_works_in_searches_and_under_parallel_post_fit():
    import dask_ml.model_selection
    import dask_ml.wrappers

    pipeline = make_pipeline(StandardScaler(), KNCClassifier(**QUICK))
    grid, names = {"kncclassifier__budget": [3, 9]}, np.array(["a", "bb", "ccc"])[Y]
    ours = dask_ml.model_selection.GridSearchCV(pipeline, grid, cv=3).fit(X, names)
    assert ours.best_score_ == pytest.approx(
        GridSearchCV(pipeline, grid, cv=3).fit(X, names).best_score_, abs=0.01
    )
    assert ours.best_score_ > 0.9
    wrapped = dask_ml.wrappers.ParallelPostFit(KNCClassifier(**QUICK)).fit(FRAME, names)
    for lazy in (da.from_array(X, chunks=(50, -1)), dd.from_pandas(FRAME, 3)):
        np.testing.assert_array_equal(wrapped.predict(lazy).compute(), wrapped.predict(X))
        np.testing.assert_array_equal(
            wrapped.predict_proba(lazy).compute(), wrapped.predict_proba(X)
        )


def test_the_sampler_works_in_an_imbalanced_learn_pipeline():
    from imblearn.pipeline import make_pipeline

    pipeline = make_pipeline(StandardScaler(), KNCSampler(budget=6), KNeighborsClassifier(1))
    assert pipeline.fit(X[::2], Y[::2]).score(X[1::2], Y[1::2]) > 0.9
    assert pipeline[-1].n_samples_fit_ <= 6
    points, labels = KNCSampler(budget=6).fit_resample(FRAME, pd.Series(Y, name="wine"))
    assert (list(points.columns), labels.name, set(labels)) == (list(FRAME), "wine", {0, 1, 2})


@pytest.mark.parametrize(
    "params",
    [
        {"budget": 0},
        {"budget": 1.5},
        {"budget": "many"},
        {"rule": "x"},
        {"k": -1},
        {"k": 0, "rule": "vote"},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        KNCClassifier(**params).fit(X, Y)
