"""What holds for every output format, on disk and on S3."""

import errno
import os

import pyarrow as pa
import pytest

from knc_dask import UserError
from knc_dask.io.folders import names_in, write_file
from knc_dask.io.sinks import base, csv, delta, parquet, zarr
from knc_dask.io.sources import pieces
from knc_dask.io.store import write_model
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

NAMES = ["out", "out.csv", "out.zarr", "out.delta"]
FOLDERS = ["out", "out.zarr", "out.delta"]


@pytest.fixture(autouse=True)
def one_piece_per_file(monkeypatch):
    monkeypatch.setattr(pieces, "piece_bytes", lambda n_bytes: 1)
    monkeypatch.setattr(zarr, "CHUNK_ROWS", 16)


@pytest.fixture
def model(tmp_path):
    write_model(plain_model(), tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(params=["disk", "s3"])
def home(request, tmp_path):
    on_disk = request.param == "disk"
    return str(tmp_path / "home") if on_disk else request.getfixturevalue("s3_url") + "/home"


@pytest.mark.parametrize("name", NAMES)
def test_every_row_in_order_then_overwritten(name, home, model, tmp_path):
    out = f"{home}/{name}"
    many = write_files(tmp_path / "many", [0, 37, 1, 0, 50, 12])  # out of step with Zarr's chunks
    few = write_files(tmp_path / "few", [40])

    score(many, model, out, keep=["n"], proba=True)
    first = read_output(out)
    assert first["n"].to_pylist() == list(range(100))
    assert first["prediction"].to_pylist() == labels(0, 100)
    assert first["clique"].to_pylist() == [n % 3 for n in range(100)]
    assert first["proba_a"].to_pylist()[::3] == first["confidence"].to_pylist()[::3]

    before = snapshot(home)
    with pytest.raises(UserError, match="--overwrite"):
        score(few, model, out)
    assert snapshot(home) == before

    score(few, model, out, keep=["n"], overwrite=True)
    second = read_output(out)
    assert second["n"].to_pylist() == list(range(40))
    assert "proba_a" not in second.column_names
    assert names_in(home) == [name]


@pytest.mark.parametrize("name", NAMES)
def test_overwrite_that_meets_bad_input_leaves_the_old_output(name, model, tmp_path):
    data, out = write_files(tmp_path / "data", [5, 5]), tmp_path / "home" / name
    score(data, model, out)
    before = snapshot(out.parent)
    write_table(rows(0, 5).drop_columns("y"), f"{data}/2.parquet")
    with pytest.raises(UserError, match=r"'y' is missing from .*2\.parquet"):
        score(data, model, out, overwrite=True)
    assert snapshot(out.parent) == before


@pytest.mark.parametrize("name", NAMES)
def test_failed_commit_leaves_the_old_output_and_a_rerun_finishes(
    name, model, tmp_path, monkeypatch
):
    out = tmp_path / name
    score(write_files(tmp_path / "old", [7]), model, out, keep=["n"])
    new = write_files(tmp_path / "new", [3, 3, 3])
    failures = [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))]

    def move_files(sources, targets):
        if targets[0].startswith(str(out)) and failures:
            if len(sources) > 1:
                base.move_files(sources[:1], targets[:1])
            raise failures.pop()
        base.move_files(sources, targets)

    def open_file(url, mode):
        raise failures.pop()

    with monkeypatch.context() as patch:
        for module in (parquet, csv, zarr):
            patch.setattr(module, "move_files", move_files)
        patch.setattr(delta, "open_file", open_file)
        with pytest.raises(OSError, match="No space"):
            score(new, model, out, keep=["n"], overwrite=True)
    assert read_output(out)["n"].to_pylist() == list(range(7))

    summary = score(new, model, out, keep=["n"], overwrite=True)
    assert read_output(out)["n"].to_pylist() == list(range(9))
    assert summary.resumed_rows >= 6


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("other", ["notes.txt", "part-00001-000000.parquet", "zarr.json", "_log/0"])
def test_folder_of_other_files_is_refused(name, other, model, tmp_path):
    data, out = write_files(tmp_path / "data", [3]), tmp_path / "home" / name
    write_file(f"{out}/{other}", b"{}")
    before = snapshot(out.parent)
    for overwrite in (False, True):
        with pytest.raises(UserError, match="other files"):
            score(data, model, out, overwrite=overwrite)
    assert snapshot(out.parent) == before


@pytest.mark.parametrize("name", NAMES)
def test_row_without_values_is_marked_and_the_version_recorded(name, model, tmp_path):
    table = pa.table({"n": [0, 1, 2], "x": [10.0, None, 20.0], "y": [0.0, None, None]})
    out = tmp_path / name
    version = score(write_table(table, tmp_path / "in.parquet"), model, out, keep="n").version
    result = read_output(out).to_pydict()
    assert result["n_missing"] == [0, 2, 1]
    assert [label or None for label in result["prediction"]] == ["b", None, "c"]
    if name == "out.zarr":
        assert result["prediction.is_null"] == [False, True, False]
        assert version in (out / "zarr.json").read_text()
    else:
        assert result["confidence"][1] is result["clique"][1] is None
        assert result["model_version"] == [version] * 3


@pytest.mark.parametrize("name", NAMES)
def test_kept_columns_of_awkward_types_and_names(name, tmp_path):
    write_model(plain_model(pa.array([7, 200, 255], pa.uint8())), tmp_path / "model")
    extra = {
        "a/b": pa.array([True, None, False]),
        "when": pa.array([0, 1, None], pa.timestamp("us", "UTC")),
        "tags": pa.array([[1, 2], None, []]),
    }
    data = write_table(pa.table(rows(0, 3).to_pydict() | extra), tmp_path / "in.parquet")
    score(data, tmp_path / "model", tmp_path / name, keep=["n", *extra])
    result = read_output(tmp_path / name)
    assert result["prediction"].to_pylist() == [7, 200, 255]
    assert result["a%2Fb" if name == "out.zarr" else "a/b"][0].as_py() is True
    assert result["tags"][0].as_py() in ([1, 2], "[1, 2]")
    assert str(result["when"][1].as_py()).startswith("1970-01-01 00:00:00.000001")


@pytest.mark.parametrize("name", ["out", "out.delta"])
def test_incremental_scores_only_new_files(name, home, model, tmp_path):
    data, out = write_files(tmp_path / "data", [4, 5]), f"{home}/{name}"
    assert score(data, model, out, keep="n", incremental=True).rows == 9
    assert score(data, model, out, keep="n", incremental=True).rows == 0
    write_table(rows(9, 12), f"{data}/2.parquet")
    newer = write_model(plain_model(), model)
    assert score(data, model, out, keep="n", incremental=True).rows == 3
    result = read_output(out)
    assert result["n"].to_pylist() == list(range(12))
    assert result["model_version"].to_pylist().count(newer) == 3

    write_table(rows(12, 13), f"{data}/3.parquet")
    with pytest.raises(UserError, match="has the columns"):
        score(data, model, out, incremental=True)
    write_table(rows(0, 40), f"{data}/0.parquet")
    with pytest.raises(UserError, match=r"0\.parquet has changed"):
        score(data, model, out, keep="n", incremental=True)


@pytest.mark.parametrize("name", ["out.csv", "out.zarr"])
def test_incremental_is_refused_where_rows_cannot_be_added(name, model, tmp_path):
    with pytest.raises(UserError, match="Parquet or Delta"):
        score(write_files(tmp_path / "data", [3]), model, tmp_path / name, incremental=True)


def test_failed_overwrite_of_zarr_objects_puts_the_old_group_back(
    model, tmp_path, s3_url, monkeypatch
):
    out, failures = f"{s3_url}/out.zarr", [ConnectionError("away")]
    score(write_files(tmp_path / "old", [7]), model, out, keep=["n"])

    def move_files(sources, targets):
        if targets[0].startswith(out) and failures:
            raise failures.pop()
        base.move_files(sources, targets)

    monkeypatch.setattr(zarr, "move_files", move_files)
    with pytest.raises(ConnectionError):
        score(write_files(tmp_path / "new", [3]), model, out, keep=["n"], overwrite=True)
    assert read_output(out)["n"].to_pylist() == list(range(7))
