import json
import struct
import zlib
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

from knc_dask.model.errors import UserError
from tests.io.sources.tables import read, source_at

TABLE = pa.table({"x": range(6), "label": ["01", "1", "a/b %41", None, "01", "1"]})


def pairs(url, label="label", value="x", **settings):
    rows = read(url, **settings)
    return dict(zip(rows[value], rows[label], strict=True))


def actions(folder, kind):
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(folder, *changes):
    """Version 1, holding what `deltalake` cannot write itself."""
    (folder / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, changes)))


def test_only_live_rows_at_any_version(tmp_path):
    write_deltalake(tmp_path, TABLE, partition_by=["label"])
    DeltaTable(tmp_path).delete("x >= 4")
    write_deltalake(tmp_path, pa.table({"x": [9], "label": ["z"]}), mode="overwrite")

    assert pairs(tmp_path) == pairs(tmp_path, snapshot="2999-01-01") == {9: "z"}
    assert pairs(tmp_path, snapshot="1") == {0: "01", 1: "1", 2: "a/b %41", 3: None}
    assert len(source_at(tmp_path, snapshot="0", where="label = '01'").files) == 1
    for snapshot in ("3", "2001-01-01", "main"):
        with pytest.raises(UserError, match=f"no snapshot '{snapshot}'"):
            source_at(tmp_path, snapshot=snapshot)


def test_an_added_column_is_null_in_older_files(tmp_path):
    day = [date(2024, 1, 2)]
    write_deltalake(tmp_path, pa.table({"x": [1], "day": day}), partition_by=["day"])
    write_deltalake(
        tmp_path, pa.table({"x": [2], "day": day, "y": [5]}), mode="append", schema_mode="merge"
    )
    assert read(tmp_path, where="day = 2024-01-02") == {"x": [1, 2], "day": day * 2, "y": [None, 5]}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns(tmp_path, mode):
    mapping = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path, TABLE, partition_by=["label"], configuration=mapping)
    (metadata,) = actions(tmp_path, "metaData")
    schema = metadata["schemaString"].replace('"x"', '"size"').replace('"label"', '"x"')
    commit(tmp_path, {"metaData": metadata | {"schemaString": schema, "partitionColumns": ["x"]}})
    assert pairs(tmp_path, "x", "size", where="size < 3") == {0: "01", 1: "1", 2: "a/b %41"}


def test_deletion_vectors(tmp_path):
    folder = tmp_path / "a table"
    table = pa.table({"x": range(20), "label": ["a/b %41"] * 20})
    enabled = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, table, partition_by=["label"], configuration=enabled)
    before = source_at(folder).files

    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([0, 3, 4]).serialize()
    stored = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / "vector.bin").write_bytes(stored)
    vector = {"storageType": "p", "pathOrInlineDv": (folder / "vector.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 3}
    (add,) = actions(folder, "add")
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(folder, {"remove": remove}, {"add": add | {"deletionVector": vector}})

    assert read(folder)["x"] == [1, 2, *range(5, 20)]
    assert source_at(folder).files != before


def test_an_unknown_feature_is_refused_by_name(tmp_path):
    write_deltalake(tmp_path, TABLE)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    features = {"readerFeatures": ["rowShuffling"], "writerFeatures": ["rowShuffling"]}
    commit(tmp_path, {"protocol": protocol | features})
    with pytest.raises(UserError, match="rowShuffling"):
        source_at(tmp_path)


@pytest.mark.parametrize("part", ["t/*/*.parquet", "t/label=01", "."])
def test_its_files_are_not_read_loose(tmp_path, part):
    write_deltalake(tmp_path / "t", TABLE, partition_by=["label"])
    with pytest.raises(UserError, match="Delta or Iceberg table"):
        source_at(tmp_path / part)
