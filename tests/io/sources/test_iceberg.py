from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from knc_dask.model.errors import UserError
from tests.io.sources.tables import iceberg_table, put_parquet, read, source_at

TABLE = pa.table({"x": range(4), "label": ["01", "1", "01", None]})


@pytest.fixture
def table(tmp_path):
    table = iceberg_table(tmp_path, TABLE.schema)
    table.append(TABLE)
    return table


def add_delete_file(table, monkeypatch, content, rows):
    """Commit a delete file, which `pyiceberg` does not write itself."""
    path = put_parquet(f"{table.location()}/data/deletes.parquet", rows)
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=Path(path).stat().st_size,
    )
    file.spec_id = 0
    monkeypatch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_deletes_renames_and_snapshots(table):
    url, first = table.location(), table.current_snapshot().snapshot_id
    old_metadata = table.metadata_location
    table.manage_snapshots().create_tag(first, "start").commit()
    table.delete("x = 1")
    table.update_schema().rename_column("x", "size").commit()
    table.update_schema().add_column("x", LongType()).commit()

    live = {"size": [0, 2, 3], "label": ["01", "01", None], "x": [None] * 3}
    assert read(url) == read(url, where="x is null and size < 9") == live
    assert read(url, snapshot="start") == read(url, snapshot=str(first)) == TABLE.to_pydict()
    assert read(old_metadata) == TABLE.to_pydict()
    assert read(url, snapshot="2999-01-01")["x"] == [0, 2, 3]
    with pytest.raises(UserError, match=r"no snapshot 'end'.*start"):
        source_at(url, snapshot="end")
    with pytest.raises(UserError, match="part of the Delta or Iceberg table"):
        source_at(f"{url}/data")


def test_overwrites_and_partitions(table):
    table.update_spec().add_identity("label").commit()
    table.overwrite(TABLE)
    assert sorted(read(table.location())["x"]) == [0, 1, 2, 3]
    assert len(source_at(table.location(), where="label = '1'").files) == 1


def test_imported_files_follow_a_rename(tmp_path):
    table = iceberg_table(tmp_path, TABLE.schema)
    assert read(table.location()) == {"x": [], "label": []}
    table.add_files([put_parquet(tmp_path / "old.parquet", TABLE)])
    table.update_schema().rename_column("x", "size").commit()
    assert read(table.location())["size"] == [0, 1, 2, 3]


def test_position_deletes(table, monkeypatch):
    (task,) = table.scan().plan_files()
    rows = {"file_path": [task.file.file_path, "/another.parquet"], "pos": [2, 0]}
    add_delete_file(table, monkeypatch, DataFileContent.POSITION_DELETES, rows)
    assert read(table.location())["x"] == [0, 1, 3]


def test_equality_deletes_are_refused_by_name(table, monkeypatch):
    add_delete_file(table, monkeypatch, DataFileContent.EQUALITY_DELETES, {"x": [2]})
    with pytest.raises(UserError, match="uses equality deletes"):
        source_at(table.location())


def test_by_catalog_name(tmp_path, monkeypatch):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    iceberg_table(tmp_path, TABLE.schema, uri=uri).append(TABLE)
    # PyIceberg reads its configuration once, when it is imported.
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"main": {"uri": uri}}})
    assert read("iceberg://main/lake.t") == TABLE.to_pydict()
    with pytest.raises(UserError, match=r"Cannot load iceberg://main/lake\.typo"):
        source_at("iceberg://main/lake.typo")
