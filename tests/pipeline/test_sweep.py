from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knc_dask.io.sources.memory import TablePiece, table_source
from knc_dask.model.errors import UserError
from knc_dask.model.settings import ClusterSettings, FitSettings, Rule, TableSettings
from knc_dask.model.sweep import SweepSettings
from knc_dask.pipeline import sweep, sweep_splits
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.evaluate import evaluate_model
from knc_dask.pipeline.fit import fit_model
from knc_dask.pipeline.profile import profile_source
from knc_dask.pipeline.runner import ThreadRunner

TABLE = TableSettings("label")
QUICK = FitSettings(refine=False, scale="standard")


def blobs(n, seed):
    """Three overlapping classes, and a second feature that is noise in large units."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    return np.column_stack([rng.normal(3 * y), rng.normal(0, 300, n)]), y


def source_of(X, y, piece_rows=70):
    table = pa.table({"id": np.arange(len(y)), "a": X[:, 0], "b": X[:, 1], "label": y})
    pieces = [TablePiece(table.slice(i, piece_rows), i) for i in range(0, len(y), piece_rows)]
    return replace(table_source(table), pieces=pieces)


def ids_of(source):
    batches = (batch for piece in source.pieces for batch in piece.batches(["id"]))
    return [i for batch in batches for i in batch.table["id"].to_pylist()]


def folds_of(source, n_folds, seed=0):
    with ThreadRunner(1) as runner:
        profile = profile_source(source, TABLE, runner)
    return [sweep_splits.fold_sources(source, profile, n_folds, i, seed) for i in range(n_folds)]


def run(source, test, scratch, scheduler=None, **options):
    settings = SweepSettings(**options)
    with open_runner(ClusterSettings(scheduler=scheduler), 0) as runner:
        recipes = settings.recipes(QUICK)
        return sweep.run_sweep(source, test, TABLE, recipes, settings, runner, str(scratch))


def test_folds_are_stratified_and_cover_each_row_once_however_the_table_is_cut():
    X, y = blobs(203, 0)
    folds = [(ids_of(rest), ids_of(fold)) for rest, fold in folds_of(source_of(X, y, 7), 4)]

    assert all(sorted(rest + fold) == list(range(203)) for rest, fold in folds)
    assert sorted(i for _, fold in folds for i in fold) == list(range(203))
    assert np.ptp([np.bincount(y[fold]) for _, fold in folds], axis=0).max() <= 1
    assert ids_of(folds_of(source_of(X, y, 500), 4)[0][1]) == folds[0][1]
    assert ids_of(folds_of(source_of(X, y), 4, seed=1)[0][1]) != folds[0][1]


def test_results_are_those_of_ordinary_fits_and_of_scikit_learns_nearest_neighbour(tmp_path):
    training, test = blobs(300, 0), blobs(200, 1)
    sources = source_of(*training), source_of(*test)
    found = run(*sources, tmp_path, budgets=[6, 30], rules=["center", "vote"], trials=3)

    raw = KNeighborsClassifier(1).fit(*training).score(*test)
    standard = make_pipeline(StandardScaler(), KNeighborsClassifier(1)).fit(*training).score(*test)
    assert [b.accuracy.mean for b in found.baselines] == [raw, standard]
    assert found.baseline.scale == "standard"
    assert (len(found.results), found.training_rows, found.test_rows) == (8, 300, 200)

    last = found.results[-1]
    assert (last.fit.builder, last.fit.budget, last.rule, last.runs) == ("random", 30, "vote", 3)
    with ThreadRunner(1) as runner:
        models = [fit_model(sources[0], TABLE, replace(last.fit, seed=i), runner) for i in range(3)]
        scores = [
            evaluate_model(m, sources[1], TABLE, runner, Rule("vote")).accuracy for m in models
        ]
    low, high = stats.t.interval(0.95, 2, np.mean(scores), stats.sem(scores))
    assert last.accuracy.mean == pytest.approx(np.mean(scores))
    assert last.accuracy.ci95 == pytest.approx((high - low) / 2)


def test_cross_validation_gives_the_same_figures_wherever_it_runs(
    tmp_path, cluster_address, monkeypatch
):
    X, y = blobs(240, 2)
    source, options = source_of(X, y), {"budgets": [12], "builders": ["kmeans"], "folds": 3}
    side_by_side = run(source, None, tmp_path, cluster_address, **options)
    monkeypatch.setattr(sweep, "COPIES_PER_FIT", 2**60)
    in_turn = run(source, None, tmp_path, **options)

    assert in_turn.results[0].accuracy == side_by_side.results[0].accuracy
    assert in_turn.baselines == side_by_side.baselines
    folds = [(ids_of(rest), ids_of(fold)) for rest, fold in folds_of(source, 3)]
    scores = [KNeighborsClassifier(1).fit(X[a], y[a]).score(X[b], y[b]) for a, b in folds]
    assert in_turn.baselines[0].accuracy.mean == pytest.approx(np.mean(scores))
    assert not list(tmp_path.iterdir())


def test_a_large_test_table_is_sampled_and_the_result_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep_splits, "MOST_TEST_ROWS", 100)
    found = run(source_of(*blobs(90, 0)), source_of(*blobs(1000, 1)), tmp_path, trials=1)
    assert 70 < found.test_rows < 130
    assert "10.0%" in found.notes[-1]
    assert sorted({result.fit.budget for result in found.results}) == [3, 6, 14, 30]


@pytest.mark.parametrize(
    "options", [{"trials": 0}, {"folds": 1}, {"tolerance": -1}, {"budgets": ["x"]}, {"rules": []}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(UserError):
        SweepSettings(**options)


def test_a_lone_value_is_not_read_letter_by_letter():
    assert SweepSettings("25", "merge", "vote") == SweepSettings([25], ["merge"], ["vote"])
    assert SweepSettings(25).budgets == (25,)


@pytest.mark.parametrize(
    ("settings", "name"),
    [(FitSettings, "proportion"), (FitSettings, "min_size"), (SweepSettings, "tolerance")],
)
def test_text_in_place_of_a_number_is_named(settings, name):
    with pytest.raises(UserError, match=f"{name} is '1%'"):
        settings(**{name: "1%"})
