"""Each reader's speed beside the plain library call: `python -m benchmarks.readers`.

Both sides read every column from the page cache on one thread. MB are of the decoded table, and
seconds are the process's CPU time, the best of a few runs. Planning happens once per command, on
the driver; reading is what the workers do.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from knc_dask.io.sources import open_source
from knc_dask.io.sources.base import Source
from knc_dask.io.sources.memory import vector_column
from knc_dask.model.settings import TableSettings

FEATURES = 54
REPEATS = 3

Case = tuple[str, Path, str, Callable[[], object]]  # name, data, plain call's name, plain call


def cases(folder: Path, n_rows: int) -> Iterator[Case]:
    """Write the same rows in each format in turn."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, FEATURES), np.float32)
    y = rng.integers(7, size=n_rows)
    wide = pa.table({f"x{j}": X[:, j].copy() for j in range(FEATURES)} | {"label": y})

    def parquet_case(name: str, path: Path) -> Case:
        paths = sorted(path.rglob("*.parquet"))
        read = partial(pq.read_table, paths or path, use_threads=False, partitioning=None)
        return name, path, "pyarrow.parquet.read_table", read

    pq.write_table(wide, path := folder / "wide.parquet", use_dictionary=False)
    yield parquet_case("Parquet, 54 columns", path)
    pq.write_table(pa.table({"x": vector_column(X), "label": y}), path := folder / "list.parquet")
    yield parquet_case("Parquet, one vector column", path)
    (path := folder / "small").mkdir()
    for part, batch in enumerate(wide.to_batches(n_rows // 500)):
        pq.write_table(pa.table(batch), path / f"part-{part}.parquet", use_dictionary=False)
    yield parquet_case("Parquet, 500 files", path)

    write_deltalake(path := folder / "delta", wide)
    yield parquet_case("Delta", path)
    catalog = SqlCatalog("bench", uri="sqlite:///:memory:", warehouse=str(folder))
    catalog.create_namespace("lake")
    catalog.create_table("lake.iceberg", wide.schema).append(wide)
    yield parquet_case("Iceberg", folder / "lake/iceberg")

    one_thread = pyarrow.csv.ReadOptions(use_threads=False)
    for name, suffix in (("CSV", "csv"), ("CSV, Zstandard", "csv.zst")):
        with pa.output_stream(path := folder / f"wide.{suffix}") as stream:
            pyarrow.csv.write_csv(wide.slice(0, n_rows // 3), stream)
        yield name, path, "pyarrow.csv.read_csv", partial(pyarrow.csv.read_csv, path, one_thread)

    np.save(path := folder / "x.npy", X)
    yield ".npy", path, "numpy.load", partial(np.load, path)
    np.savez(archive := folder / "x.npz", x=X, label=y)
    yield ".npz", archive, "numpy.load", lambda: dict(np.load(archive))
    group = zarr.open_group(path := folder / "x.zarr", mode="w")
    arrays = [group.create_array("x", data=X), group.create_array("label", data=y)]
    yield "Zarr", path, "zarr.Array[:]", lambda: [array[:] for array in arrays]


def read_all(source: Source) -> int:
    """Stream every batch, and count its bytes."""
    names = source.schema.names
    return sum(batch.table.nbytes for piece in source.pieces for batch in piece.batches(names))


def cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    pa.set_cpu_count(1)
    print("| Source | MB | Plan s | knc MB/s | Plain MB/s | Share | With planning | Plain call |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, path, call, plain in cases(Path(folder), n_rows):
            plan = partial(open_source, path, TableSettings(label="label"))
            source = plan()
            megabytes = read_all(source) / 1e6
            # Taking turns gives each side the same share of any disturbance.
            steps = (plan, partial(read_all, source), plain)
            runs = [[cpu_seconds(step) for step in steps] for _ in range(REPEATS)]
            planning, ours, theirs = np.min(runs, axis=0)
            print(
                f"| {name} | {megabytes:,.0f} | {planning:.2f} | {megabytes / ours:,.0f} "
                f"| {megabytes / theirs:,.0f} | {theirs / ours:.0%} "
                f"| {theirs / (planning + ours):.0%} | `{call}` |",
                flush=True,
            )


if __name__ == "__main__":
    main()
