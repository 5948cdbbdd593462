"""What every format must do, on a local disk and on S3."""

import os
import pickle

import numpy as np
import pyarrow as pa
import pytest

from knc_dask.model.errors import UserError
from tests.io.sources.tables import WRITERS, batches_of, rows_of, source_at

pytestmark = pytest.mark.usefixtures("tiny_pieces")
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)

TABLE = pa.table(
    {
        "id": np.arange(1000) + 2**53,
        "x": np.random.default_rng(0).normal(size=1000),
        "label": ["007", "7", "NA", "a/b", "é"] * 200,
    }
)
COLUMNS = ["label", "x", "id"]


@every_format
@pytest.mark.parametrize("place", ["tmp_path", "s3_url"])
def test_pickled_pieces_give_the_rows_in_order(write, place, request):
    source = source_at(write(request.getfixturevalue(place), TABLE), label="label")
    pickles = [pickle.dumps(piece) for piece in source.pieces]
    tables = [batch.table for data in pickles for batch in pickle.loads(data).batches(COLUMNS)]

    assert pa.concat_tables(tables).to_pydict() == TABLE.to_pydict()
    assert all(
        table.schema.types == [source.schema.field(c).type for c in COLUMNS] for table in tables
    )
    assert max(map(len, pickles)) < 4000
    if place == "s3_url":
        secret = os.environ["AWS_SECRET_ACCESS_KEY"]
        assert secret.encode() not in b"".join(pickles)
        assert secret not in repr((source.name, source.files, source.notes))


@every_format
def test_filter_projection_and_skipping(write, tmp_path, monkeypatch):
    url = write(tmp_path, TABLE)
    monkeypatch.chdir(tmp_path)
    source = source_at(os.path.relpath(url), label="label", where="x > 1 and label != 'NA'")
    monkeypatch.chdir("/")  # workers have another working directory

    rows = TABLE.to_pylist()
    expected = [row["id"] for row in rows if row["x"] > 1 and row["label"] != "NA"]
    assert rows_of(source, ["id"]) == {"id": expected}
    assert sum(batch.table.num_rows for batch in batches_of(source, [])) == len(expected)
    with pytest.raises(UserError, match="'absent' is missing from"):
        batches_of(source, ["x", "absent"])

    rest = source_at(url, skip_files=source.files, label="label")
    assert (rest.pieces, rest.files, rest.schema) == ([], {}, source.schema)


@pytest.mark.parametrize("name", ["parquet", "csv", "npy", "npz", "zarr"])
def test_one_file_is_shared_out_and_rows_know_their_place(name, tmp_path):
    source = source_at(WRITERS[name](tmp_path, TABLE), where="x > 0")
    assert len(source.pieces) > 1
    for batch in batches_of(source, ["id"]):
        last = batch.table.num_rows - 1
        assert batch.row(last) == batch.table["id"][last].as_py() - 2**53


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "iceberg"])
def test_rewriting_in_place_changes_rows_and_tokens(name, tmp_path):
    before = source_at(WRITERS[name](tmp_path, TABLE))
    rows_of(before)
    reverse = TABLE.take(np.arange(1000)[::-1])
    after = source_at(WRITERS[name](tmp_path, reverse))
    assert after.files != before.files
    assert rows_of(after, ["id"])["id"] == reverse["id"].to_pylist()


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "csv"])
def test_a_truncated_file_is_named(name, tmp_path):
    url = WRITERS[name](tmp_path, TABLE)
    files = list(source_at(url).files)
    victim = f"{url}/x/c/1" if name == "zarr" else files[-1]
    os.truncate(victim, os.path.getsize(victim) // 2)
    with pytest.raises(UserError) as error:
        rows_of(source_at(url))
    assert files[-1] in str(error.value)
