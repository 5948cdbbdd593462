import datetime
import decimal
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from knc_dask.io.sources.base import Batch
from knc_dask.io.sources.memory import TablePiece, table_source
from knc_dask.io.table.encode import encode_features, match_columns
from knc_dask.io.table.labels import NO_LABEL, UNKNOWN_LABEL, encode_labels
from knc_dask.model.errors import UserError
from knc_dask.model.schema import Column, Schema
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.profile import profile_source
from knc_dask.pipeline.runner import ThreadRunner


def profile(columns, piece_rows=3, **settings):
    table = pa.table(columns)
    starts = range(0, len(table), piece_rows)
    pieces = [TablePiece(table.slice(start, piece_rows), start) for start in starts]
    with ThreadRunner(2) as runner:
        source = replace(table_source(table), pieces=pieces)
        return profile_source(source, TableSettings("y", **settings), runner)


def encode(columns, schema, missing="fill"):
    table = pa.table(columns)
    names = match_columns(table_source(table), schema)
    return encode_features(Batch(table, "part.parquet", 10), names, schema, missing)


def test_each_kind_of_column_is_handled_and_named():
    n = 40
    found = profile(
        {
            "id": range(n),
            "Customer ID": [f"c{i}" for i in range(n)],
            "__index_level_0__": range(n),
            "paid": [decimal.Decimal(i) / 4 for i in range(n)],
            "as_text": [f" {i}.5" for i in range(n - 1)] + ["NA"],
            "flag": [True, False] * 20,
            "colour": pa.array(["red", "NA", "blue ", "red"] * 10).dictionary_encode(),
            "vector": [[i, 1.0] for i in range(n)],
            "day": [datetime.date(2026, 1, 1)] * n,
            "day_text": ["2026-01-01", "2026-01-02"] * 20,
            "name": [f"name {i}" for i in range(n)],
            "remark": ["the nest was never seen with a full clutch of eggs", None] * 20,
            "void": pa.nulls(n),
            "y": ["b", "a"] * 20,
        }
    )
    assert found.schema.columns == (
        Column("paid", "number"),
        Column("as_text", "number"),
        Column("flag", "category", 2, ("false", "true")),
        Column("colour", "category", 3, ("NA", "blue", "red")),
        Column("vector", "vector", 2),
    )
    assert found.schema.ids == ("id", "Customer ID", "__index_level_0__")
    assert found.classes.to_pylist() == ["b", "a"]
    assert found.n_missing == 1
    np.testing.assert_allclose(found.means, [4.875, 19.5, 0.5, 0.5, 0.25, 0.25, 0.5, 19.5, 1])
    for words in ("(dates): day, day_text", "(free text): name, remark", "(empty): void"):
        assert words in " ".join(found.notes)


def test_ids_and_dates_are_features_when_asked_for():
    columns = {"id": [1, 3], "day": [datetime.date(1970, 1, d) for d in (1, 3)], "y": [0, 1]}
    np.testing.assert_array_equal(profile(columns, features=["id", "day"]).means, [2, 86400])


def test_statistics_survive_offsets_and_do_not_depend_on_pieces():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3, 5000)) + np.array([[0], [1e4], [1.7e12]])
    columns = {"a": X[0], "b": X[1].astype("f4"), "c": X[2], "y": rng.integers(3, size=5000)}
    one, many = profile(columns, 5000), profile(columns, 177)
    np.testing.assert_allclose(one.deviations, X.std(axis=1), rtol=1e-3)
    np.testing.assert_allclose(one.means - X.mean(axis=1), 0, atol=1e-3)
    np.testing.assert_array_equal(one.means[:2], many.means[:2])
    np.testing.assert_array_equal(one.deviations[:2], many.deviations[:2])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.0, 255.0], "uint8"),
        ([0, 256], "float32"),
        ([1, None], "float32"),
        ([0.5, -1], "float32"),
        ([0.1, 1], "float64"),
        ([2**24 + 1, 0], "float64"),
    ],
)
def test_rows_are_kept_in_the_narrowest_exact_type(values, dtype):
    assert profile({"x": values, "y": [0, 1]}).dtype == dtype


@pytest.mark.parametrize("word", ["oops", "1,234.5", "12%"])
def test_a_stray_word_names_its_cell(word):
    with pytest.raises(UserError, match=f"'x' in row 5 of the input holds '{word}'"):
        profile({"x": ["1", "2", "3", "4", word, "6"], "y": [0, 1] * 3})
    with pytest.raises(UserError, match=r"'x' in row 12 of part.parquet"):
        encode({"x": ["1", word]}, Schema((Column("x", "number"),), "y"))


@pytest.mark.parametrize("piece_rows", [2, 4])
def test_a_vector_of_the_wrong_length_names_its_row(piece_rows):
    with pytest.raises(UserError, match="row 3 of the input has 1 values, but the vectors have 2"):
        profile({"v": [[1, 2], [3, 4], [5], None], "y": [0, 1, 0, 1]}, piece_rows)


def test_missing_values_are_filled_and_counted_and_rows_never_shift():
    columns = Column("v", "vector", 2), Column("c", "category", 2, ("a", "b"))
    schema = Schema(columns, "y", fills=np.array([7, 8, 1, 0.0]))
    table = {" C": ["b", None, "new", "a"], "v": [[1, 2], None, [3, np.inf], [None, 4]]}
    found = encode(table, schema)
    assert found.X.tolist() == [[1, 2, 0, 1], [7, 8, 1, 0], [3, 8, 0, 0], [7, 4, 1, 0]]
    assert found.n_missing.tolist() == [0, 3, 1, 1]
    assert found.unusable.tolist() == [False, True, False, False]
    assert found.n_unseen == 1
    with pytest.raises(UserError, match=r"'v' in row 12 of part.parquet is empty"):
        encode(table, schema, "error")


def test_clean_vectors_are_not_copied():
    values = np.arange(12, dtype=np.float32)
    column = pa.FixedSizeListArray.from_arrays(values, 3).slice(1)
    X = encode({"v": column}, Schema((Column("v", "vector", 3),), "y")).X
    assert np.shares_memory(X, values)
    assert X[0].tolist() == [3, 4, 5]


def test_a_model_of_a_bare_array_finds_its_columns():
    schema = Schema((Column("x", "vector", 2),), "label", named=False)
    assert encode({"x1": [2], "x0": [1], "z": [9]}, schema).X.tolist() == [[1, 2]]
    assert encode({"id": [9], "embedding": [[1, 2]]}, schema).X.tolist() == [[1, 2]]
    assert encode({"id": [9], "a": [1], "b": [2], "label": [0]}, schema).X.tolist() == [[1, 2]]
    with pytest.raises(UserError, match="2 unnamed features"):
        encode({"a": [1], "b": [2], "c": [3]}, schema)


def test_rows_without_a_label_or_weight_are_left_out_and_counted():
    columns = {"x": range(5), "w": [1, 1, 1, 0, 2.5], "y": ["a", None, "", "b", "a"]}
    found = profile(columns, weight="w")
    assert (found.class_counts.tolist(), found.class_weights.tolist()) == ([2], [3.5])
    assert found.notes[-1] == "Rows left out for no label or zero weight: 3."
    with pytest.raises(UserError, match="'w' in row 2 of the input holds -1"):
        profile({"x": [1, 2], "w": [1, -1], "y": [0, 1]}, weight="w")


def test_skipping_looks_only_at_features():
    remarks = ["the nest was never seen with a full clutch of eggs", None, None, None]
    found = profile({"x": [1, 2, None, 6], "remark": remarks, "y": [*"aabc"]}, missing="skip")
    assert (found.classes.to_pylist(), found.means.tolist()) == (["a", "c"], [3])
    assert found.notes[-1] == "Rows skipped for a missing value: 1."


def test_a_row_with_several_labels_counts_in_each():
    found = profile({"x": [1, 4, 9], "y": [["a", "b"], [], ["b"]]})
    assert (found.classes.to_pylist(), found.class_counts.tolist()) == (["a", "b"], [1, 2])
    assert found.means[0] == pytest.approx(11 / 3, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (np.arange(300) % 50 / 7, "continuous"),
        ([f"{i % 50}.5" for i in range(300)], "continuous"),
        ([f"row {i}" for i in range(300)], "300 distinct values in 300 rows"),
    ],
)
def test_measurements_and_ids_are_refused_as_labels(labels, words):
    with pytest.raises(UserError, match=f"'y' has {words}"):
        profile({"x": range(300), "y": labels}, 100)


def test_labels_match_classes_of_another_type_by_their_text():
    found = encode_labels(pa.array(["7", "07", None, "1"]), pa.array([1, 7]))
    assert found.tolist() == [1, UNKNOWN_LABEL, NO_LABEL, 0]
    assert encode_labels(pa.array(["True"]), pa.array([False, True])).tolist() == [1]


@pytest.mark.parametrize(
    ("columns", "settings", "words"),
    [
        ({"x": [1], "z": [1]}, {}, "'y' is missing from the input. Its columns are x, z"),
        ({"x": [1], "y": [1]}, {"exclude": ["q"]}, "'q' is missing"),
        ({"x": [1], "y": [1]}, {"features": ["y"]}, "is the label"),
        ({"id": [1], "y": [1]}, {}, "no column that can be a feature"),
        ({"x": pa.array([], "f8"), "y": pa.array([], "i8")}, {}, "has no rows"),
        ({"x": [1], "y": [None]}, {}, "lacks a label"),
        ({"x": [[0] * 70_000], "y": [1]}, {}, "70,000 features; the limit is 65,536"),
    ],
)
def test_mistakes_are_named(columns, settings, words):
    with pytest.raises(UserError, match=words):
        profile(columns, **settings)
