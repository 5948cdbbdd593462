"""Inputs for `plain_model`, and reading any output back with its format's own library."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from knc_dask.io.storage import is_local, locate
from knc_dask.model.settings import ClusterSettings, ScoreSettings, TableSettings
from knc_dask.pipeline.score import score_table


def rows(start, stop):
    """Row `n` lies at the centre of clique `n % 3`."""
    n = np.arange(start, stop)
    return pa.table({"n": n, "x": 10.0 * (n % 3), "y": np.zeros(len(n))})


def labels(start, stop):
    return ["abc"[n % 3] for n in range(start, stop)]


def write_table(table, url):
    with fsspec.open(str(url), "wb") as file:
        pq.write_table(table, file)
    return str(url)


def write_files(folder, sizes):
    """Consecutive rows in files of these sizes."""
    ends = np.cumsum(sizes)
    for i, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        write_table(rows(end - size, end), f"{folder}/{i}.parquet")
    return str(folder)


def score(data, model, out, table=None, cluster=None, **options):
    table, cluster = table or TableSettings(), cluster or ClusterSettings()
    return score_table(data, model, out, table, cluster, ScoreSettings(**options))


def read_output(url):
    url = str(url)
    fs, path = locate(url)
    if url.endswith(".csv"):
        return pa.csv.read_csv(pa.BufferReader(fs.cat_file(path)))
    if url.endswith(".zarr"):
        import zarr

        fresh = {"use_listings_cache": False}
        group = zarr.open_group(url, mode="r", storage_options=None if is_local(fs) else fresh)
        return pa.table({name: array[:].tolist() for name, array in group.arrays()})
    if url.endswith(".delta"):
        from deltalake import DeltaTable

        table = DeltaTable(url).to_pyarrow_dataset().to_table()
        return table.sort_by("n") if "n" in table.column_names else table
    return pq.read_table(path, filesystem=fs)


def snapshot(url):
    """Every file under a URL, with its content."""
    fs, path = locate(url)
    return {name: fs.cat_file(name) for name in fs.find(path)}
