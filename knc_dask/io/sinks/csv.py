"""One CSV file in UTF-8, joined from the workers' parts and then moved into place."""

import shutil
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from knc_dask.io.folders import open_file
from knc_dask.io.sinks.base import Commit, Contents, RunTasks, Sink, move_files
from knc_dask.io.sinks.text import as_text, defuse_formulas
from knc_dask.io.storage import locate
from knc_dask.model.errors import UserError

_COPY_BYTES = 4 * 2**20


class CsvSink(Sink):
    def contents(self) -> Contents | None:
        fs, path = locate(self.url)
        if fs.isdir(path):
            raise UserError(f"{self.url} is a folder, and CSV is one file. Choose another path.")
        return Contents(files=None) if fs.exists(path) else None

    def write_part(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        options = pa.csv.WriteOptions(include_header=False)
        for table in tables:
            cells = pa.table([_as_cells(column) for column in table.columns], table.column_names)
            pa.csv.write_csv(cells, file, options)

    def commit(self, commit: Commit, run_tasks: RunTasks) -> None:
        parts = [part.url for part in commit.parts]
        (draft,) = run_tasks(_join, [(commit.work_url, commit.schema.names, parts)])
        move_files([draft], [self.url])


def _as_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):  # look at each label once, not at each row
        chunks = [(_as_cells(pa.chunked_array([c.dictionary])), c.indices) for c in column.chunks]
        return pa.chunked_array([labels.take(codes) for labels, codes in chunks])
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    return defuse_formulas(as_text(column))


def _join(work_url: str, names: list[str], parts: Sequence[str]) -> str:
    url = f"{work_url}/{uuid.uuid4().hex}.csv"  # of its own, in case the task runs twice
    header = pa.table([pa.nulls(0)] * len(names), defuse_formulas(pa.array(names)).to_pylist())
    with open_file(url, "wb") as file:
        pa.csv.write_csv(header, file)
        for part in parts:
            fs, path = locate(part)
            with fs.open(path, "rb") as rows:
                shutil.copyfileobj(rows, file, _COPY_BYTES)
    return url
