import os

import pytest

from knc_dask.model.errors import UserError
from tests.io.sources.tables import put, put_parquet, read, source_at


@pytest.mark.parametrize("name", ["typo", "typo.zarr", "a/b.parquet", "typo/*.csv"])
def test_a_mistyped_path_creates_nothing(tmp_path, name):
    with pytest.raises(UserError, match="no file at"):
        source_at(tmp_path / name)
    assert os.listdir(tmp_path) == []


def test_a_mistyped_key_or_bucket_is_a_message(s3_url):
    for url in (f"{s3_url}/typo", "s3://no-such-bucket/table"):
        with pytest.raises(UserError, match=url):
            source_at(url)


def test_empty_files_and_bookkeeping_are_passed_over(tmp_path):
    for part, values in zip([1, 2, 9, 10], [[], [1, 2, 3], [], [4, 5]], strict=True):
        put_parquet(tmp_path / f"part-{part}.parquet", {"x": values})
    put(tmp_path / "part-0.parquet", b"")
    put(tmp_path / "_SUCCESS", '{"rows": 5}')
    put(tmp_path / ".part-1.parquet.crc", b"crc")
    put_parquet(tmp_path / "_temporary/0/part-3.parquet", {"x": [99]})
    put(tmp_path / "_work-1/zarr.json", "{}")
    put(tmp_path / "README.md", "Five rows.")

    assert read(tmp_path) == read(tmp_path / "*") == {"x": [1, 2, 3, 4, 5]}
    assert "README.md" in source_at(tmp_path).notes[0]


def test_odd_names_and_links(tmp_path):
    put_parquet(tmp_path / "_run[1]/000000_0", {"x": [1]})
    put_parquet(tmp_path / "elsewhere/a.parquet", {"x": [2]})
    (tmp_path / "_run[1]/b.parquet").symlink_to(tmp_path / "elsewhere/a.parquet")
    (tmp_path / "_run[1]/c").symlink_to(tmp_path / "elsewhere")
    assert read(tmp_path / "_run[1]") == {"x": [1, 2, 2]}
    assert read(tmp_path / "_run[1]/b.parquet") == {"x": [2]}


def test_any_fsspec_file_system(tmp_path):
    put_parquet(f"memory://{tmp_path.name}/day=3/a.parquet", {"x": [1]})
    assert read(f"memory://{tmp_path.name}") == {"x": [1], "day": [3]}


@pytest.mark.parametrize("part", ["", "/day=3", "/day=3/a.parquet", "/*/*.parquet"])
def test_one_partition_keeps_the_columns_in_its_path_if_features_are_named(tmp_path, part):
    folder = tmp_path / "run=1/sales/year=2024"
    put_parquet(folder / "day=3/a.parquet", {"x": [1]})
    assert read(f"{folder}{part}", features=["x"]) == {"x": [1], "year": [2024], "day": [3]}
    assert "year" not in read(f"{folder}{part}")


def test_what_is_not_one_table_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"Cannot tell the format of .*rows\.avro"):
        source_at(put(tmp_path / "rows.avro", b"Obj"))
    with pytest.raises(UserError, match=r"book\.xlsx is a workbook.*CSV UTF-8"):
        source_at(put(tmp_path / "book.xlsx", b"PK"))
    with pytest.raises(UserError, match="is empty"):
        source_at(put(tmp_path / "empty.csv", b""))
    with pytest.raises(UserError, match="Only Delta and Iceberg"):
        source_at(put_parquet(tmp_path / "a.parquet", {"x": [1]}), snapshot="3")
    put(tmp_path / "b.csv", "x\n1\n")
    with pytest.raises(UserError, match="several formats"):
        source_at(tmp_path)
    put(tmp_path / ".hoodie/hoodie.properties", "a=b")
    with pytest.raises(UserError, match="Hudi"):
        source_at(tmp_path)


def test_a_wrong_key_is_a_message_that_does_not_repeat_it(s3_url, monkeypatch):
    url = put_parquet(f"{s3_url}/t.parquet", {"x": [1]})
    assert read(s3_url) == {"x": [1]}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-dummy-key")
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
    monkeypatch.setattr("s3fs.S3FileSystem._cache", {})
    with pytest.raises(UserError, match="credentials") as error:
        source_at(url)
    assert "not-the-dummy-key" not in str(error.value)


def test_an_outage_while_listing_is_not_taken_for_a_mistake(tmp_path, monkeypatch):
    def time_out(*_):
        raise TimeoutError("no answer")

    monkeypatch.setattr("knc_dask.io.sources.formats._list", time_out)
    with pytest.raises(ConnectionError, match=r"Cannot list .*no answer"):
        source_at(tmp_path)
