"""A Delta table, changed by one transaction per run. Replaced rows stay in its history.

Each transaction carries the run's number, which makes it safe to repeat and names the file
`_knc/RUN.json` that lists the inputs scored so far. Vacuuming leaves that folder alone.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from knc_dask.io.folders import names_in, naming, open_file, read_file, remove, write_file
from knc_dask.io.sinks.base import (
    Commit,
    Contents,
    RunTasks,
    Sink,
    check_not_file,
    other_files,
)
from knc_dask.io.sinks.parquet import write_parquet
from knc_dask.model.errors import UserError

_APP = "knc-dask"
_NOTES = "_knc"
_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}


class DeltaSink(Sink):
    can_append = True

    def contents(self) -> Contents | None:
        check_not_file(self.url)
        if (table := _open_table(self.url)) is None:
            names = names_in(self.url)
            if names and _NOTES not in names:  # with it, they are a killed first commit's
                raise other_files(self.url, names[0])
            return None
        run = table.transaction_version(_APP) or 0
        if notes := read_file(f"{self.url}/{_NOTES}/{run}.json"):
            return Contents(**json.loads(notes))
        return Contents(run, files=None) if run or table.file_uris() else None

    def write_part(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        write_parquet(file, schema, tables)

    def commit(self, commit: Commit, run_tasks: RunTasks) -> None:
        run = commit.contents.run
        write_file(f"{self.url}/{_NOTES}/{run}.json", json.dumps(asdict(commit.contents)).encode())
        run_tasks(_write_table, [(self.url, commit)])
        remove(f"{self.url}/{_NOTES}/{run - 1}.json")


def _open_table(url: str) -> Any:
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError as error:
        raise UserError(f"{url} is a Delta table. Install knc-dask[delta].") from error
    has_log = any(name.endswith(".json") for name in names_in(f"{url}/_delta_log"))
    return DeltaTable(url) if has_log else None


def _write_table(url: str, commit: Commit) -> None:
    import deltalake

    table = _open_table(url)
    if table is not None and table.transaction_version(_APP) == commit.contents.run:
        return  # a worker died after committing, and this is the task again
    # Delta has no unsigned integers, and would take them for signed ones of the same width.
    schema = pa.schema([c.with_type(_SIGNED.get(c.type, c.type)) for c in commit.schema])

    def batches() -> Iterator[pa.RecordBatch]:
        for part in commit.parts:
            with open_file(part.url, "rb") as file:
                reader = pq.ParquetFile(file)
                for i in range(reader.num_row_groups):
                    yield from reader.read_row_group(i).cast(schema).to_batches()

    transaction = deltalake.Transaction(_APP, commit.contents.run)
    how: Any = {"mode": "overwrite", "schema_mode": "overwrite"}
    try:
        with naming(url):
            deltalake.write_deltalake(
                url if table is None else table,
                pa.RecordBatchReader.from_batches(schema, batches()),
                commit_properties=deltalake.CommitProperties(app_transactions=[transaction]),
                **({"mode": "append"} if commit.append else how),
            )
    except deltalake.exceptions.SchemaMismatchError as error:
        raise UserError(f"The Delta table {url} cannot take these columns: {error}") from error
    except deltalake.exceptions.DeltaError as error:
        raise OSError(
            f"Cannot write the Delta table {url}: {str(error).splitlines()[0]}"
        ) from error
