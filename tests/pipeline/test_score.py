import errno
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from knc_dask import UserError
from knc_dask.io.sinks import parquet
from knc_dask.io.sources import pieces
from knc_dask.io.store import write_model
from knc_dask.model.schema import Column, Schema
from knc_dask.model.settings import ClusterSettings, Rule, ScoreSettings, TableSettings
from knc_dask.pipeline import score_piece, scorers
from knc_dask.pipeline.score import ScoreJob
from tests.io.models import plain_model
from tests.pipeline.scoring import (
    labels,
    read_output,
    rows,
    score,
    snapshot,
    write_files,
    write_table,
)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "piece_bytes", lambda n_bytes: 1)
    write_model(plain_model(provenance={"figures": {"outside_share": 0.05}}), tmp_path / "model")
    return tmp_path / "model"


def job(data, model, out, **options):
    return ScoreJob(data, model, out, TableSettings(), ClusterSettings(), ScoreSettings(**options))


def test_columns_and_summary(model, tmp_path):
    table = pa.table({"y": [0, 4, None, None], "other": list("pqrs"), "x": [0.5, 10, 20, np.inf]})
    summary = score(write_table(table, tmp_path / "in.parquet"), model, tmp_path / "out")
    result = read_output(tmp_path / "out").to_pydict()
    assert all(0.5 < confidence <= 1 for confidence in result.pop("confidence")[:3])
    assert result == {
        "prediction": ["a", "b", "c", None],
        "distance": [0, 3, 0, None],
        "clique": [0, 1, 2, None],
        "n_missing": [0, 0, 1, 2],
        "model_version": [summary.version] * 4,
    }
    assert (summary.rows, summary.unscored, summary.filled) == (4, 1, 1)
    assert summary.class_rows == {"a": 1, "b": 1, "c": 1}
    assert "Rows outside every clique: 33.3%, against 5.0% in training." in summary.lines()


def test_missing_skip_keeps_the_row_and_error_names_the_cell(model, tmp_path):
    data = write_table(pa.table({"x": [0, 10], "y": [None, 0]}), tmp_path / "in.parquet")
    score(data, model, tmp_path / "out", TableSettings(missing="skip"))
    assert read_output(tmp_path / "out")["prediction"].to_pylist() == [None, "b"]
    with pytest.raises(UserError, match="'y' in row 1"):
        score(data, model, tmp_path / "strict", TableSettings(missing="error"))
    assert sorted(os.listdir(tmp_path)) == ["in.parquet", "model", "out"]


def test_ids_clashing_names_and_unseen_categories(tmp_path):
    columns = (Column("x", "number"), Column("y", "category", 1, ("on",)))
    schema = Schema(columns, "label", ("id", "absent_id"), fills=np.zeros(2))
    write_model(plain_model(pa.array(["A", "a"]), schema=schema), tmp_path / "model")
    table = pa.table({"x": [0, 10], "y": ["on", "new"], "Prediction": [5, 6], "id": [8, 9]})
    data = write_table(table, tmp_path / "in.parquet")
    summary = score(
        data, tmp_path / "model", tmp_path / "out", keep=["Prediction", "x"], proba=True
    )
    result = read_output(tmp_path / "out")
    assert result.column_names[:4] == ["id", "input_Prediction", "x", "prediction"]
    assert result.column_names[-2:] == ["proba_A", "proba_a_"]
    assert result["input_Prediction"].to_pylist() == [5, 6]
    assert summary.unseen == 1


def test_probabilities_stay_with_their_rows_across_blocks(model, tmp_path, monkeypatch):
    monkeypatch.setattr(score_piece, "_PROBA_CELLS", 12)
    data = write_files(tmp_path / "data", [11])
    summary = score(data, model, tmp_path / "out", keep="n", proba=True, rule="potential", k=2)
    result = read_output(tmp_path / "out")
    proba = np.column_stack([result[f"proba_{label}"] for label in "abc"])
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_array_equal(proba.argmax(axis=1), result["n"].to_numpy() % 3)
    assert summary.rule == Rule("potential", 2)


def test_run_keeps_its_version_and_loads_it_once(model, tmp_path):
    data, out = write_files(tmp_path / "data", [0, 3, 0, 2]), tmp_path / "out"
    loads = scorers._load.cache_info().misses
    with job(data, model, out) as running:
        running.plan()
        write_model(plain_model(pa.array(["x", "y", "z"])), model)
        running.score()
        assert not out.exists()
        version = running.commit().version
    assert read_output(out)["prediction"].to_pylist() == labels(0, 5)
    assert scorers._load.cache_info().misses == loads + 1
    score(data, model, out, overwrite=True)
    assert read_output(out)["prediction"].to_pylist() == list("xyzxy")
    score(data, model, out, overwrite=True, version=version)
    assert read_output(out)["prediction"].to_pylist() == labels(0, 5)


@pytest.mark.parametrize("out", ["data", "data/0.parquet", "data/out", "", "model", "model/out"])
def test_input_and_model_are_never_the_output(out, model, tmp_path):
    data = write_files(tmp_path / "data", [3])
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match="overlaps"):
        score(data, model, tmp_path / out, overwrite=True)
    assert snapshot(tmp_path) == before


def test_output_that_a_glob_reads_is_refused(model, tmp_path):
    score(write_files(tmp_path / "data", [3]), model, tmp_path / "out", keep=["x", "y"])
    with pytest.raises(UserError, match="overlaps the input"):
        score(f"{tmp_path}/o*/*.parquet", model, tmp_path / "out", overwrite=True)


@pytest.mark.parametrize(
    ("data", "name", "keep", "message"),
    [
        ("typo", "model", [], "typo"),
        ("data", "typo", [], "no model"),
        ("data", "model", ["typo"], "'typo' is missing"),
        ("empty", "model", [], "no rows|empty"),
    ],
)
def test_mistake_creates_no_folder(data, name, keep, message, model, tmp_path):
    write_files(tmp_path / "data", [3])
    write_files(tmp_path / "empty", [0])
    with pytest.raises(UserError, match=message):
        score(tmp_path / data, tmp_path / name, tmp_path / "new/out", keep=keep)
    assert sorted(os.listdir(tmp_path)) == ["data", "empty", "model"]


def test_of_two_runs_to_one_place_the_later_is_refused_or_adds_nothing(model, tmp_path):
    data, out = write_files(tmp_path / "data", [3]), tmp_path / "out"
    with job(data, model, out) as plain, job(data, model, out, incremental=True) as adding:
        plain.plan()
        adding.plan()
        score(data, model, out)
        adding.commit()
        with pytest.raises(UserError, match="already exists"):
            plain.commit()
    assert read_output(out).num_rows == 3


def test_full_disk_names_the_file_and_a_rerun_resumes(model, tmp_path, monkeypatch):
    data, out = write_files(tmp_path / "data", [3, 3, 4]), tmp_path / "out"
    write = parquet.write_parquet

    def fill_up(file, schema, tables):
        tables = list(tables)
        write(file, schema, tables)
        if tables[0].num_rows == 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(parquet, "write_parquet", fill_up)
        with pytest.raises(OSError, match=r"No space.*\.out\.knc/"):
            score(data, model, out)
    assert not out.exists()
    next(tmp_path.glob(".out.knc/_work*/0-*")).write_bytes(b"")  # as after a power cut
    assert score(data, model, out).resumed_rows == 3
    assert read_output(out)["prediction"].to_pylist() == labels(0, 10)


def test_parts_of_an_input_that_has_since_changed_are_not_reused(model, tmp_path):
    data, out = write_files(tmp_path / "data", [3]), tmp_path / "out"
    with suppress(RuntimeError), job(data, model, out) as running:
        running.plan()
        running.score()
        raise RuntimeError
    write_table(rows(1, 4), f"{data}/0.parquet")
    assert score(data, model, out).resumed_rows == 0
    assert read_output(out)["prediction"].to_pylist() == labels(1, 4)


KILLED_DRIVER = """
import os, signal, sys
from knc_dask.io.sources import pieces
from knc_dask.model.settings import ClusterSettings, ScoreSettings, TableSettings
from knc_dask.pipeline.score import score_table

def progress(stage, done, total):
    if done == 2:
        os.kill(os.getpid(), signal.SIGKILL)

pieces.piece_bytes = lambda n_bytes: 1
score_table(*sys.argv[1:], TableSettings(), ClusterSettings(), ScoreSettings(["n"]), progress)
"""


def test_rerun_after_a_kill_resumes_and_has_each_row_once(model, tmp_path):
    data, out = write_files(tmp_path / "data", [5] * 8), tmp_path / "out"
    run = subprocess.run([sys.executable, "-c", KILLED_DRIVER, data, model, out])
    assert run.returncode == -signal.SIGKILL
    assert not out.exists()
    assert score(data, model, out, keep="n").resumed_rows >= 10
    assert read_output(out)["n"].to_pylist() == list(range(40))
    assert sorted(os.listdir(tmp_path)) == ["data", "model", "out"]


def test_worker_killed_while_writing_changes_nothing(model, tmp_path, cluster_address):
    data, fuse = write_files(tmp_path / "data", [5] * 4), tmp_path / "fuse"
    fuse.touch()

    class Fatal:
        def __init__(self, piece):
            self.piece = piece

        def batches(self, columns):
            yield from self.piece.batches(columns)
            if fuse.exists():
                fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    cluster, options = ClusterSettings(scheduler=cluster_address), ScoreSettings(["n"])
    with ScoreJob(data, model, tmp_path / "out", TableSettings(), cluster, options) as running:
        running.plan()
        first, *others = running._source.pieces
        running._source = replace(running._source, pieces=[Fatal(first), *others])
        running.score()
        running.commit()
        running._runner.client.wait_for_workers(2)  # leave the shared cluster whole
    assert not fuse.exists()
    score(data, model, tmp_path / "calm", keep="n")
    assert read_output(tmp_path / "out").to_pydict() == read_output(tmp_path / "calm").to_pydict()
