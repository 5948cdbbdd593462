"""`knc update`: each file counts once."""

import deltalake
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from knc_dask.cli.app import main
from knc_dask.io.store import list_versions, read_model
from knc_dask.pipeline import update_table
from tests.io.sources.tables import iceberg_table


def knc(*args, code=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def write(path, kinds, n=60):
    rng, kinds = np.random.default_rng(n), np.resize(kinds, n)
    x = rng.normal(size=n) + [10.0 * ord(kind) for kind in kinds]
    table = pd.DataFrame({"x": x, "day": np.arange(n) * 2 // n, "kind": kinds})
    table.to_csv(path, index=False) if path.endswith(".csv") else table.to_parquet(path)


def fit(*args):
    knc(
        "fit", "data", "--label", "kind", "--exclude", "day", "--model", "m", "--budget", "6", *args
    )


def rows():
    model = read_model("m")
    assert model.cliques.counts.sum() == pytest.approx(model.class_counts.sum())
    return dict(zip(model.classes.to_pylist(), model.class_counts.tolist(), strict=True))


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    write("data/1.parquet", ["b", "c"])


def test_files_count_once():
    fit()
    assert "No new rows" in knc("update", "data", "--model", "m")
    write("data/2.parquet", ["a", "c"], 40)
    assert "40 rows. New classes: 1" in knc("update", "data", "--model", "m")
    for data in ("data", "./data/2.parquet", "data/*.parquet"):
        assert "No new rows" in knc("update", data, "--model", "m")
    assert rows() == {"a": 20, "b": 30, "c": 50}
    assert len(list_versions("m")) == 2
    assert len(read_model("m").cliques) <= 6


def test_a_rollback_lets_the_files_in_again():
    fit()
    write("new.csv", ["b"], 10)
    knc("update", "new.csv", "--model", "m")
    knc("rollback", "m")
    knc("update", "new.csv", "--model", "m", "--budget", "2")
    assert rows() == {"b": 40, "c": 30}
    assert len(read_model("m").cliques) == 2


def test_a_changed_file_is_refused_unless_reread():
    fit()
    write("data/1.parquet", ["b"], 10)
    assert "1.parquet" in knc("update", "data", "--model", "m", code=2)
    for _ in range(2):
        knc("update", "data", "--model", "m", "--reread")
        assert rows() == {"b": 40, "c": 30}


def test_rows_that_a_lake_table_has_rewritten_are_not_counted_twice():
    def append():
        deltalake.write_deltalake("lake", pd.read_parquet("data/1.parquet"), mode="append")

    append()
    knc("fit", "lake", "--label=kind", "--exclude=day", "--model=m", "--no-refine")
    append()
    knc("update", "lake", "--model", "m")
    deltalake.DeltaTable("lake").optimize.compact()
    assert "no longer uses" in knc("update", "lake", "--model", "m", code=2)
    assert rows() == {"b": 60, "c": 60}
    knc("update", "lake", "--model", "m", "--reread")
    append()
    knc("update", "lake", "--model", "m")
    assert rows() == {"b": 150, "c": 150}


def test_rows_moved_to_another_partition_are_not_counted_again(tmp_path, monkeypatch):
    uri, new = f"sqlite:///{tmp_path}/catalog.db", pq.read_table("data/1.parquet")
    table = iceberg_table(tmp_path, new.schema, uri=uri)
    with table.update_spec() as spec:
        spec.add_identity("day")
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"main": {"uri": uri}}})
    args = "iceberg://main/lake.t", "--model=m"
    table.append(new)
    knc("fit", *args, "--label=kind", "--exclude=day", "--no-refine")
    table.overwrite(new.set_column(1, "day", [[7] * len(new)]))
    assert "no longer uses" in knc("update", *args, code=2)


def test_a_table_named_by_its_catalog_is_fitted_and_followed(tmp_path, monkeypatch):
    uri, new = f"sqlite:///{tmp_path}/catalog.db", pq.read_table("data/1.parquet")
    table = iceberg_table(tmp_path, new.schema, uri=uri)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"main": {"uri": uri}}})
    args = "iceberg://main/lake.t", "--model=m"
    table.append(new)
    knc("fit", *args, "--label=kind", "--exclude=day", "--no-refine")
    table.append(new)
    knc("update", *args)
    table.delete("day = 0")
    assert "no longer uses" in knc("update", *args, code=2)
    assert rows() == {"b": 60, "c": 60}


def test_the_fits_own_rows_cannot_validate_an_update():
    fit()
    write("new.csv", ["b"], 10)
    message = knc("update", "new.csv", "--model", "m", "--validation", "data", code=2)
    assert "both the training and the validation" in message


def test_deleted_versions_are_named():
    fit()
    write("new.csv", ["b"], 10)
    assert "deleted: v0001" in knc("update", "new.csv", "--model", "m", "--keep-versions", "1")


def test_each_filter_counts_once():
    fit("--where", "day = 0")
    for day in (0, 1, 1):
        knc("update", "data", "--model", "m", "--where", f"day = {day}")
    assert rows() == {"b": 30, "c": 30}
    assert "filter" in knc("update", "data", "--model", "m", code=2)


def test_gaps_are_filled_or_skipped_and_a_lost_column_is_named():
    fit()
    table = pd.DataFrame({"x": [np.nan, 980.0, 990.0], "kind": ["b", "b", None]})
    for name in ("fill", "skip"):
        table.to_parquet(f"{name}.parquet")
    assert "median: 1" in knc("update", "fill.parquet", "--model", "m")
    knc("update", "skip.parquet", "--model", "m", "--missing", "skip")
    assert rows() == {"b": 33, "c": 30}
    table[["kind"]].to_parquet("bare.parquet")
    assert "'x'" in knc("update", "bare.parquet", "--model", "m", code=2)


def test_a_version_published_meanwhile_is_not_overwritten(monkeypatch):
    fit()
    write("new.parquet", ["a"])
    real = update_table.update_model

    def overtaken(*args):
        fit("--seed", "1")
        return real(*args)

    monkeypatch.setattr(update_table, "update_model", overtaken)
    assert "replaced during" in knc("update", "new.parquet", "--model", "m", code=2)
    assert rows() == {"b": 30, "c": 30}


def test_no_model_makes_no_folder(tmp_path):
    assert "no model" in knc("update", "data", "--model", "typo", code=2)
    assert not (tmp_path / "typo").exists()
