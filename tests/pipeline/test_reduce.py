import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from knc_dask import UserError
from knc_dask.cli.app import main
from knc_dask.io import store
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.pipeline import fit
from knc_dask.pipeline.reduce import reduce_table
from knc_dask.pipeline.update_table import update_table
from tests.operations import QUICK, QUICK_FLAGS, assert_same_cliques, blobs, reduce, write_blobs
from tests.pipeline.scoring import write_table

# Class "c" wins every vote.
POOR = {"budget": {"a": 1, "b": 1, "c": 9}, "rule": "vote", "k": 9, "refine": False}


@pytest.fixture
def data(tmp_path):
    write_blobs(tmp_path / "data/0.parquet", 3000)
    return tmp_path / "data"


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


def test_only_a_change_of_rows_or_settings_is_fitted(data, model):
    def run(**fit):
        return reduce(data, model, fit=fit, skip_unchanged=True)

    first, again = run(), run()
    assert (first.status, again.status, again.version) == ("promoted", "unchanged", first.version)
    assert run(seed=1).status == "promoted"
    write_blobs(data / "0.parquet", 500, seed=2)
    assert run(seed=1).rows == 500
    assert reduce(data, model, fit={"seed": 1}).status == "promoted"


def test_an_unchanged_table_does_not_undo_a_rollback(data, model):
    first = reduce(data, model)
    reduce(data, model, fit={"seed": 1})
    store.rollback(model)
    assert reduce(data, model, fit={"seed": 1}, skip_unchanged=True).status == "unchanged"
    assert store.current_version(model) == first.version


def test_gate_keeps_a_worse_version_with_its_reason_and_promotes_an_equal_one(data, model):
    first = reduce(data, model, gate=True, holdout=0.2)
    assert first.rows == pytest.approx(2400, abs=80)
    worse = reduce(data, model, fit=POOR, gate=True, holdout=0.2)
    assert worse.status == "rejected"
    assert f"On the same {3000 - first.rows} rows" in worse.reason
    assert "trained on" not in worse.reason
    versions = [(entry.current, entry.rejected) for entry in store.list_versions(model)]
    assert versions == [(True, None), (False, worse.reason)]

    write_blobs(data / "1.parquet", seed=1)
    better = reduce(data, model, gate=True, holdout=0.2)
    assert store.current_version(model) == better.version


def test_gate_tells_scrambled_labels_from_a_world_that_changed(data, model):
    reduce(data, model, gate=True)
    table = blobs(3000)
    shuffled = np.random.default_rng(0).permutation(table["label"].to_pylist())
    write_table(table.set_column(3, "label", pa.array(shuffled)), data / "0.parquet")
    assert "may be damaged" in reduce(data, model, gate=True).reason
    write_blobs(data / "0.parquet", 3000, labels=("b", "c", "d"))
    assert reduce(data, model, gate=True).status == "promoted"


def test_gate_after_a_fit_on_all_rows_uses_the_added_files_or_says_that_it_cannot(data, model):
    first = reduce(data, model, gate=None)
    assert (first.rows, first.reason) == (3000, "")
    assert "may have been trained on them" in reduce(data, model, fit=POOR, gate=None).reason
    store.promote(model, first.version)
    write_blobs(data / "1.parquet", 1000, seed=1)
    second = reduce(data, model, gate=None)
    compared = int(second.reason.split()[3])
    assert second.status == "promoted"
    assert "trained on" not in second.reason
    assert compared == pytest.approx(50, abs=25)


def test_gate_is_not_blinded_by_an_added_file_of_a_few_rows(data, model):
    reduce(data, model)
    write_blobs(data / "1.parquet", 6, seed=1)
    assert reduce(data, model, fit=POOR, gate=None).status == "rejected"


def test_gate_still_notices_scrambled_labels_after_updates(data, model):
    reduce(data, model)
    for seed in (1, 2):
        write_blobs(data / f"{seed}.parquet", 60, seed=seed)
        update_table(str(data), str(model), TableSettings(), ClusterSettings())
    table = blobs(3000)
    shuffled = np.random.default_rng(0).permutation(table["label"].to_pylist())
    write_table(table.set_column(3, "label", pa.array(shuffled)), data / "0.parquet")
    assert "may be damaged" in reduce(data, model, gate=True).reason


def test_validation_table_catches_swapped_labels_and_costs_no_training_rows(data, model, tmp_path):
    validation = write_blobs(tmp_path / "validation.parquet", seed=5)
    assert reduce(data, model, validation=validation).rows == 3000
    write_blobs(data / "0.parquet", labels=("b", "a", "c"))
    command = ["fit", str(data), "--label=label", f"--model={model}", *QUICK_FLAGS]
    result = CliRunner().invoke(main, [*command, f"--validation={validation}"])
    assert result.exit_code == 3
    assert "On the same 900 rows" in result.stdout
    with pytest.raises(UserError, match="both the training and the validation"):
        reduce(data, model, validation=str(data / "0.parquet"))


def test_a_validation_table_of_other_labels_passes_nothing(data, model, tmp_path):
    first = reduce(data, model)
    validation = write_blobs(tmp_path / "validation.parquet", labels=("x", "y", "z"))
    with pytest.raises(UserError, match="Neither version gets any row"):
        reduce(data, model, fit=POOR, validation=validation)
    assert store.current_version(model) == first.version


def test_gate_does_not_promote_unseen_when_the_columns_change(data, model):
    reduce(data, model, gate=True)
    write_table(blobs().drop_columns("z"), data / "0.parquet")
    summary = reduce(data, model, gate=True)
    assert summary.status == "rejected"
    assert "'z' is missing" in summary.reason


def test_retention(data, model):
    made = [reduce(data, model, fit=POOR, keep_versions=2) for _ in range(3)]
    assert made[2].pruned == [made[0].version]
    assert [entry.version for entry in store.list_versions(model)] == [m.version for m in made[1:]]


def test_a_stage_that_is_tried_again_goes_on_from_the_checkpoints(data, model, monkeypatch):
    expected, real, faults, shown = reduce(data, model), fit.refine, [ConnectionError()], []

    def refine(*args):
        if faults:
            raise faults.pop()
        return real(*args)

    def try_twice(name, work):
        try:
            work()
        except ConnectionError:
            shown.clear()
            work()

    monkeypatch.setattr(fit, "refine", refine)
    args = str(data), str(model), TableSettings("label"), FitSettings(**QUICK), ClusterSettings()
    summary = reduce_table(
        *args, progress=lambda stage, *_: shown.append(stage), run_stage=try_twice
    )
    assert_same_cliques(summary.model, expected.model)
    assert not faults
    assert not {"Profile", "Build"} & set(shown)
