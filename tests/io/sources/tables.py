"""Writers of one table in every format, and readers of a whole source."""

import gzip
import io

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from knc_dask.io.sources import open_source
from knc_dask.model.settings import TableSettings


def source_at(url, skip_files=(), **settings):
    return open_source(str(url), TableSettings(**settings), skip_files)


def batches_of(source, columns=None):
    columns = source.schema.names if columns is None else columns
    return [batch for piece in source.pieces for batch in piece.batches(columns)]


def rows_of(source, columns=None):
    columns = source.schema.names if columns is None else columns
    tables = [batch.table for batch in batches_of(source, columns)]
    return pa.concat_tables(tables).to_pydict() if tables else {name: [] for name in columns}


def read(url, **settings):
    return rows_of(source_at(url, **settings))


def put(url, data):
    with fsspec.open(str(url), "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return str(url)


def encoded(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def put_parquet(url, table, **options):
    return put(url, encoded(lambda file: pq.write_table(pa.table(table), file, **options)))


def arrays_of(table):
    return {name: np.array(cells) for name, cells in table.to_pydict().items()}


def iceberg_table(folder, schema, **options):
    """A new table `lake.t` under a folder or URL, in a catalog that is kept in memory."""
    from pyiceberg.catalog.sql import SqlCatalog

    io_class = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    options = {"uri": "sqlite:///:memory:", "warehouse": str(folder), **io_class, **options}
    catalog = SqlCatalog("main", **options)
    catalog.create_namespace("lake")
    return catalog.create_table("lake.t", schema)


def write_parquet(folder, table):
    return put_parquet(f"{folder}/t.parquet", table, row_group_size=100)


def write_parquet_folder(folder, table):
    for part, start in enumerate(range(0, len(table), 80)):
        put_parquet(f"{folder}/t/part-{part}.parquet", table.slice(start, 80))
    return f"{folder}/t"


def write_parquet_glob(folder, table):
    return write_parquet_folder(folder, table) + "/part-*.parquet"


def write_csv(folder, table):
    return put(f"{folder}/t.csv", encoded(lambda file: pyarrow.csv.write_csv(table, file)))


def write_tsv_gz(folder, table):
    options = pyarrow.csv.WriteOptions(delimiter="\t")
    text = encoded(lambda file: pyarrow.csv.write_csv(table, file, options))
    return put(f"{folder}/t.tsv.gz", gzip.compress(text))


def write_npy(folder, table):
    arrays = arrays_of(table)
    records = np.rec.fromarrays(list(arrays.values()), names=list(arrays))
    return put(f"{folder}/t.npy", encoded(lambda file: np.save(file, records)))


def write_npz(folder, table):
    return put(f"{folder}/t.npz", encoded(lambda file: np.savez(file, **arrays_of(table))))


def write_npz_compressed(folder, table):
    data = encoded(lambda file: np.savez_compressed(file, **arrays_of(table)))
    return put(f"{folder}/t.npz", data)


def write_zarr(folder, table):
    import zarr

    group = zarr.open_group(f"{folder}/t.zarr", mode="w")
    for i, (name, values) in enumerate(arrays_of(table).items()):
        dtype = str if values.dtype.kind == "U" else values.dtype
        group.create_array(name, shape=values.shape, dtype=dtype, chunks=(300 + 70 * i,))[:] = (
            values
        )
    return f"{folder}/t.zarr"


def write_delta(folder, table):
    from deltalake import write_deltalake

    write_deltalake(f"{folder}/t", table.slice(0, 400), mode="overwrite")
    write_deltalake(f"{folder}/t", table.slice(400), mode="append")
    return f"{folder}/t"


def write_iceberg(folder, table):
    lake = iceberg_table(folder, table.schema)
    lake.append(table.slice(0, 400))
    lake.append(table.slice(400))
    return lake.location()


WRITERS = {
    name.removeprefix("write_"): writer
    for name, writer in list(globals().items())
    if name.startswith("write_")
}
