"""What other tools see of a Parquet output, whenever they look."""

import datetime
import decimal
import shutil

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knc_dask import UserError
from knc_dask.io.sinks import open_sink, parquet
from knc_dask.io.sources import pieces
from knc_dask.io.store import write_model
from tests.io.models import plain_model
from tests.pipeline.scoring import labels, score, write_files


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "piece_bytes", lambda n_bytes: 1)
    write_model(plain_model(), tmp_path / "model")
    return tmp_path / "model"


def test_common_readers_agree_and_sorted_names_give_input_order(model, tmp_path):
    polars, out = pytest.importorskip("polars"), tmp_path / "out"
    score(write_files(tmp_path / "data", [2] * 12), model, out)
    by_name = pa.concat_tables(pq.read_table(path) for path in sorted(out.glob("*.parquet")))
    by_sql = duckdb.execute("select prediction from read_parquet(?)", [f"{out}/*.parquet"])
    assert by_name["prediction"].to_pylist() == labels(0, 24)
    assert [label for (label,) in by_sql.fetchall()] == labels(0, 24)
    assert pd.read_parquet(out)["prediction"].tolist() == labels(0, 24)
    assert polars.read_parquet(out)["prediction"].to_list() == labels(0, 24)


@pytest.mark.parametrize(
    "classes",
    [
        pa.array(["NA", "a/b", "é"]),
        pa.array(["001", "01", "1"], pa.large_string()),
        pa.array([2**53, 2**53 + 1, 2**64 - 1], pa.uint64()),
        pa.array([0.1, 0.2, 0.3], pa.float32()),
        pa.array([datetime.date(2000, 1, day) for day in (1, 2, 3)]),
        pa.array([1, 2, 3], pa.timestamp("ns", "Europe/Paris")),
        pa.array([decimal.Decimal(text) for text in ("1.10", "1.20", "1.30")]),
        pa.array([False, True]),
    ],
    ids=lambda classes: str(classes.type),
)
def test_prediction_has_the_labels_own_type(classes, tmp_path):
    write_model(plain_model(classes), tmp_path / "model")
    score(write_files(tmp_path / "data", [len(classes)]), tmp_path / "model", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["prediction"].combine_chunks().equals(classes)


def test_kill_at_any_step_of_a_commit_never_reads_as_a_partial_output(model, tmp_path, monkeypatch):
    out, moments = tmp_path / "out", []
    score(write_files(tmp_path / "old", [2, 2]), model, out, keep="n")

    def copy_then(action):
        def step(*args):
            moments.append(shutil.copytree(out, tmp_path / f"moment-{len(moments)}"))
            action(*args)

        return step

    move = copy_then(parquet.move_files)
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "write_file", copy_then(parquet.write_file))
        patch.setattr(parquet, "remove", copy_then(parquet.remove))
        patch.setattr(
            parquet, "move_files", lambda a, b: [move([x], [y]) for x, y in zip(a, b, strict=True)]
        )
        score(write_files(tmp_path / "new", [3, 3, 3]), model, out, keep="n", overwrite=True)

    assert len(pd.read_parquet(moments[0])) == 4
    recovered = []
    for folder in moments[1:]:
        with pytest.raises(pa.ArrowInvalid, match="INCOMPLETE"):
            pd.read_parquet(folder)
        open_sink(folder).contents()
        recovered.append(pd.read_parquet(folder)["n"].tolist())
    assert recovered == [list(range(4))] * 5 + [list(range(9))] * 4


def test_file_added_to_an_output_is_never_deleted(model, tmp_path):
    data, out = write_files(tmp_path / "data", [2]), tmp_path / "out"
    score(data, model, out)
    (out / "_notes").write_text("mine")
    score(data, model, out, overwrite=True)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"other files, such as notes\.txt"):
        score(data, model, out, overwrite=True)
    assert (out / "_notes").read_text() == (out / "notes.txt").read_text() == "mine"
