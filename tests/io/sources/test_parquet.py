import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from knc_dask.model.errors import UserError
from tests.io.sources.tables import batches_of, put, put_parquet, read, rows_of, source_at


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["001", "01", "1"], ["001", "01", "1"]),
        (["-3", "2", "9007199254740993"], [-3, 2, 2**53 + 1]),
        (["false", "true"], [False, True]),
        (["1", "__HIVE_DEFAULT_PARTITION__"], [1, None]),
        (["2.0", "NA", "a%2Fb", "%C3%A9"], ["2.0", "NA", "a/b", "é"]),
    ],
)
def test_hive_labels_keep_their_identity(tmp_path, folders, labels):
    for i, folder in enumerate(folders):
        put_parquet(tmp_path / f"label={folder}/part.parquet", {"x": [i]})
    for url in (tmp_path, tmp_path / "label=*/*.parquet"):
        rows = read(url)
        found = [label for _, label in sorted(zip(rows["x"], rows["label"], strict=True))]
        assert list(map(repr, found)) == list(map(repr, labels))


def test_dictionaries_differ_from_file_to_file(tmp_path):
    for name, labels in {"a": ["cat", "dog"], "b": ["dog", "emu"]}.items():
        put_parquet(tmp_path / f"{name}.parquet", {"label": pa.array(labels).dictionary_encode()})
    assert read(tmp_path) == {"label": ["cat", "dog", "dog", "emu"]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40])),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32())),
        (pa.array([0.5], pa.float32()), pa.array([0.1])),
        (pa.array([None]), pa.array(["a"])),
        (pa.array([None], pa.float64()), pa.array(["a"])),
        (pa.array(["a"]), pa.array(["b"], pa.large_string())),
        (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), pa.array([[0.1, 0.2], None])),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.array([[1]], pa.list_(pa.int8(), 1))),
    ],
)
def test_types_widen(tmp_path, first, second):
    put_parquet(tmp_path / "a.parquet", {"x": first})
    put_parquet(tmp_path / "b.parquet", {"x": second})
    assert read(tmp_path) == {"x": first.to_pylist() + second.to_pylist()}


def test_types_that_conflict_name_both_files(tmp_path):
    put_parquet(tmp_path / "a.parquet", {"x": [1]})
    put_parquet(tmp_path / "b.parquet", {"x": [True]})
    with pytest.raises(UserError, match=r"'x' is int64 in .*a\.parquet, but bool in .*b\.parq"):
        source_at(tmp_path)


@pytest.mark.parametrize("lacking", ["a", "c"])
def test_a_column_absent_from_one_file(tmp_path, lacking):
    for name in "abc":
        put_parquet(
            tmp_path / f"{name}.parquet", {"x": [1]} if name == lacking else {"y": [2], "x": [1]}
        )
    source = source_at(tmp_path)
    assert rows_of(source, ["x"]) == {"x": [1, 1, 1]}
    with pytest.raises(UserError, match=rf"'y' is missing from .*{lacking}\.parquet"):
        rows_of(source)


def test_a_saved_index_stays_known(tmp_path):
    pd.DataFrame({"x": [1.0, 2.0]}, pd.Index([7, 3], name="key")).to_parquet(tmp_path / "a.parquet")
    assert source_at(tmp_path).schema.pandas_metadata["index_columns"] == ["key"]


def test_a_large_row_group_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("knc_dask.io.sources.parquet.BATCH_BYTES", 2**18)
    values = np.random.default_rng(0).random(2**21)
    table = {"v": pa.FixedSizeListArray.from_arrays(pa.array(values), 8)}
    (piece,) = source_at(put_parquet(tmp_path / "a.parquet", table, use_dictionary=False)).pieces
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in piece.batches(["v"])]
    assert len(held) == 64
    assert max(held) < values.nbytes / 3


def test_very_many_columns_are_not_all_open_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("knc_dask.io.sources.parquet.BATCH_BYTES", 2**18)
    values = np.random.default_rng(0).random((200, 5000))
    label = pa.array(["a", "b"] * 2500).dictionary_encode()
    table = pa.table({f"x{j}": column for j, column in enumerate(values)} | {"label": label})
    source = source_at(put_parquet(tmp_path / "a.parquet", table))

    def peak():
        before = pa.total_allocated_bytes()
        batches = source.pieces[0].batches(table.column_names)
        return max(pa.total_allocated_bytes() - before for _ in batches)

    all_open = peak()
    monkeypatch.setattr("knc_dask.io.sources.parquet_stream._PAGE_BYTES", 2**10)
    assert peak() < all_open / 4
    assert rows_of(source) == table.to_pydict()


def test_small_files_are_bundled(tmp_path):
    for i in range(30):
        put_parquet(tmp_path / f"{i}.parquet", {"x": [i]})
    source = source_at(tmp_path)
    assert len(source.pieces) == 1
    assert [batch.file for batch in batches_of(source)] == list(source.files)


def test_a_filter_leaves_partitions_and_row_groups_unread(tmp_path):
    table = {"note": [{"a": 1, "b": 2}] * 100, "x": range(100)}
    put_parquet(tmp_path / "month=10/a.parquet", table, row_group_size=10)
    put(tmp_path / "month=02/a.parquet", b"not Parquet, and never opened")
    source = source_at(tmp_path, where="month >= 3 and (x < 2 or x = 55)")
    assert [g.number for part in source.pieces[0].parts for g in part.groups] == [0, 5]
    assert rows_of(source, ["x", "month"]) == {"x": [0, 1, 55], "month": ["10"] * 3}
