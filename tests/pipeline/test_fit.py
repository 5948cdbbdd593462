from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import make_classification

from knc_dask.io.sources.memory import TablePiece, array_source, table_source
from knc_dask.io.workspace import Workspace
from knc_dask.learn import layout
from knc_dask.model.errors import UserError
from knc_dask.model.rows import Rows
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.pipeline import fit, partition
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.fit import FitJob, fit_model
from knc_dask.pipeline.runner import ThreadRunner

TABLE = TableSettings("label")
X, Y = make_classification(
    3000, 8, n_informative=6, n_classes=4, weights=[0.9, 0.05, 0.04], random_state=0
)


def source_in(piece_rows, X=X, y=Y):
    source = array_source(X, y)
    table = source.pieces[0].table
    starts = range(0, len(table), piece_rows)
    return replace(source, pieces=[TablePiece(table.slice(i, piece_rows), i) for i in starts])


@pytest.fixture
def runner():
    with ThreadRunner(2) as runner:
        yield runner


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(layout, "SHARD_ROWS", 250)
    monkeypatch.setattr(layout, "STRIPE_ROWS", 800)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(partition, "fits_in_memory", lambda *_: False)


def assert_same(first, second):
    for name in ("centers", "radii", "counts", "codes"):
        np.testing.assert_array_equal(getattr(first.cliques, name), getattr(second.cliques, name))
    assert first.calibrations == second.calibrations


def all_rows(parts):
    return [parts.submit(i, lambda rows: rows).result() for i in range(len(parts))]


@pytest.mark.usefixtures("small_parts")
def test_the_model_does_not_depend_on_pieces_workers_or_scratch(
    cluster_address, tmp_path, monkeypatch
):
    settings = FitSettings(budget=24)
    with ThreadRunner(1) as runner:
        expected = fit_model(source_in(3000), TABLE, settings, runner)
    with open_runner(ClusterSettings(scheduler=cluster_address), 0) as runner:
        with Workspace(tmp_path, "job") as workspace:
            assert_same(fit_model(source_in(700), TABLE, settings, runner, workspace), expected)
            assert not list(tmp_path.rglob("*.rows"))
        monkeypatch.setattr(partition, "fits_in_memory", lambda *_: False)
        with Workspace(tmp_path, "job") as workspace:
            assert_same(fit_model(source_in(1100), TABLE, settings, runner, workspace), expected)
            assert list(tmp_path.rglob("*.rows"))
    assert not list(tmp_path.rglob("*.rows"))
    assert expected.cliques.counts.sum() == len(X)


@pytest.mark.usefixtures("small_parts", "little_memory")
def test_scratch_files_work_on_object_storage(s3_url, runner):
    settings = FitSettings(budget=24, refine=False)
    with Workspace(f"{s3_url}/scratch", "job") as workspace:
        stored = fit_model(source_in(700), TABLE, settings, runner, workspace)
    assert_same(stored, fit_model(source_in(700), TABLE, settings, runner))


def test_the_model_does_not_depend_on_how_labels_are_spelled(runner):
    names = np.array(["z", "a", "m", "b"])
    first = fit_model(source_in(3000), TABLE, FitSettings(budget=24), runner)
    second = fit_model(source_in(3000, y=names[Y]), TABLE, FitSettings(budget=24), runner)
    np.testing.assert_array_equal(first.cliques.centers, second.cliques.centers)
    spelled = second.classes.take(second.cliques.codes).to_pylist()
    assert names[first.cliques.codes].tolist() == spelled
    assert second.class_counts.tolist() == np.bincount(Y)[np.argsort(names)].tolist()


@pytest.mark.usefixtures("small_parts")
def test_shards_and_stripes_hold_every_row_once_in_bounded_parts(runner):
    training = FitJob(source_in(700), TABLE, FitSettings(), runner).partition()
    shards, stripes = all_rows(training.shards), all_rows(training.stripes)
    assert max(map(len, shards)) <= 250
    assert max(map(len, stripes)) <= 800
    for parts in (shards, stripes):
        rows = Rows.concat(parts)
        order, labels = np.argsort(rows.X[:, 0]), training.profile.classes.to_numpy()
        np.testing.assert_array_equal(rows.X[order], X[np.argsort(X[:, 0])])
        np.testing.assert_array_equal(labels[rows.codes[order]], Y[np.argsort(X[:, 0])])
    per_stripe = np.array([np.bincount(stripe.codes) for stripe in stripes])
    assert np.ptp(per_stripe, axis=0).max() <= 2


@pytest.mark.usefixtures("small_parts")
def test_a_sample_for_refining_keeps_rare_classes_and_the_class_balance(runner, monkeypatch):
    monkeypatch.setattr(layout, "MAX_STRIPES", 2)
    y = np.repeat([0, 1, 2], [2000, 995, 5])
    rows = Rows.concat(
        all_rows(FitJob(source_in(700, y=y), TABLE, FitSettings(), runner).partition().stripes)
    )
    assert len(rows) < 1600
    assert (rows.codes == 2).sum() == 5
    np.testing.assert_allclose(np.bincount(rows.codes, rows.weights) * 2, [2000, 995, 5], rtol=0.01)


@pytest.mark.parametrize("counts", [[10**8, 10**6], [300] * 10_000, [1] * 50, [5, 10**6, 5]])
def test_shards_are_bounded_and_numerous_whatever_the_classes(counts):
    plan = layout.Layout.plan(np.array(counts), 100)
    sizes = np.diff(plan.shard_starts)
    assert sizes.min() > 0
    assert sizes.max() * 100 <= layout.SHARD_CELLS
    assert plan.n_shards >= min(12, sum(counts) // 1024)


def test_missing_values_take_the_training_median(runner):
    table = pa.table(
        {"a": [1, 2, 10, None, np.inf], "b": [0.1, 0.2, 0.3, 0.7, None], "label": [0] * 5}
    )
    settings = FitSettings(budget=1, scale="none")
    model = fit_model(table_source(table), TABLE, settings, runner)
    np.testing.assert_allclose(model.schema.fills, [2, 0.25])
    np.testing.assert_allclose(model.cliques.centers, [[17 / 5, 1.55 / 5]])
    skipped = fit_model(table_source(table), replace(TABLE, missing="skip"), settings, runner)
    np.testing.assert_allclose(skipped.cliques.centers, [[13 / 3, 0.2]])
    with pytest.raises(UserError, match="'a' in row 4"):
        fit_model(table_source(table), replace(TABLE, missing="error"), settings, runner)


@dataclass
class WatchedPiece:
    contents: list[TablePiece]  # what each read finds
    reads: list[int] = field(default_factory=list)

    def batches(self, columns):
        self.reads.append(1)
        return self.contents[len(self.reads) - 1].batches(columns)


def test_the_source_is_read_twice(runner):
    source = source_in(3000)
    piece = WatchedPiece(source.pieces * 3)
    fit_model(replace(source, pieces=[piece]), TABLE, FitSettings(budget=8), runner)
    assert len(piece.reads) == 2


@pytest.mark.parametrize("later", [source_in(2999), source_in(3000, y=Y + 1)])
def test_input_that_changes_between_the_passes_is_refused(runner, later):
    source = source_in(3000)
    piece = WatchedPiece([source.pieces[0], later.pieces[0]])
    with pytest.raises(UserError, match="changed while"):
        fit_model(replace(source, pieces=[piece]), TABLE, FitSettings(), runner)


@pytest.mark.usefixtures("little_memory")
def test_a_rerun_starts_from_the_finished_stages(runner, tmp_path, monkeypatch):
    source, settings = source_in(700), FitSettings(budget=24)
    expected = fit_model(source, TABLE, settings, runner)

    def crash_after_merging():
        with Workspace(tmp_path, "job") as workspace:
            FitJob(source, TABLE, settings, runner, workspace).merge()
            raise RuntimeError

    with pytest.raises(RuntimeError):
        crash_after_merging()
    for stage in ("profile_source", "tune", "build_shards"):
        monkeypatch.delattr(fit, stage)
    with Workspace(tmp_path, "job") as workspace:
        unreadable = replace(source, pieces=[None] * len(source.pieces))
        assert_same(fit_model(unreadable, TABLE, settings, runner, workspace), expected)
