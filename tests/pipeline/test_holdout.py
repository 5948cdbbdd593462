import numpy as np
import pyarrow as pa
import pytest

from knc_dask.io.sources.memory import table_source
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.holdout import plan_holdout
from knc_dask.pipeline.runner import ThreadRunner


def sides(table, share=0.1):
    """The ids of the rows that are kept, and of those held out."""
    source = table_source(table)
    with ThreadRunner(1) as runner:
        holdout = plan_holdout(source, TableSettings("label"), share, runner)
    return [
        {
            row
            for piece in holdout.split(source, held).pieces
            for batch in piece.batches(["id"])
            for row in batch.table["id"].to_pylist()
        }
        for held in (False, True)
    ]


def make_table(n, dtype):
    rng = np.random.default_rng(0)
    vectors = rng.integers(0, 4, size=(4000, 12))[:n].astype(dtype)
    return pa.table(
        {
            "id": np.arange(n),
            "count": (np.arange(n) % 7).astype(dtype),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 12),
            "colour": [("red", "blue", None)[i % 3] for i in range(n)],
            "label": np.arange(n) % 2,
        }
    )


def test_the_sides_divide_the_rows_in_the_share_asked_for():
    kept, held = sides(make_table(4000, "uint8"))
    assert sorted([*kept, *held]) == list(range(4000))
    assert len(held) == pytest.approx(400, abs=60)


def test_a_row_stays_on_its_side_however_the_table_changes():
    before = sides(make_table(2000, "uint8"))[1]
    table = make_table(4000, "float64").take(np.random.default_rng(1).permutation(4000))
    table = table.drop_columns("label").append_column("label", pa.array(["new"] * 4000))
    after = sides(table.select(table.column_names[::-1]))[1]
    assert {row for row in after if row < 2000} == before


def test_no_class_is_held_out_whole():
    """Classes of one row, and classes of one point repeated."""
    labels = np.repeat(np.arange(400), [1, 50] * 200)
    table = pa.table({"id": np.arange(len(labels)), "x": labels * 1.0, "label": labels})
    assert sides(table, 0.25)[1] == set()


def test_labels_may_be_bytes_that_are_no_text():
    codes = np.concatenate([np.arange(100), np.full(400, 200)])
    labels = [bytes([255, code]) for code in codes]
    held = sides(pa.table({"id": np.arange(500), "x": np.arange(500.0), "label": labels}), 0.25)[1]
    assert min(held) >= 100
    assert len(held) == pytest.approx(100, abs=35)
