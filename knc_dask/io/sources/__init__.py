"""Tables in storage. `open_source` plans one on the driver; workers read its pieces."""

import importlib
from collections.abc import Collection

from knc_dask.io.sources.base import Source
from knc_dask.io.sources.files import reading
from knc_dask.io.sources.formats import find_table
from knc_dask.io.sources.pieces import assemble
from knc_dask.io.sources.plan import Plan, Request
from knc_dask.io.sources.where import parse_where
from knc_dask.io.storage import Url
from knc_dask.model.errors import UserError
from knc_dask.model.settings import TableSettings


def open_source(url: Url, table: TableSettings, skip_files: Collection[str] = ()) -> Source:
    """Plan the reading of a file, folder, glob, lake table or fsspec URL.

    `skip_files` are names from an earlier `Source.files`, to leave out. The source has no pieces
    if they, or the row filter, leave nothing. Only metadata is read, and a sample of a CSV.
    """
    where = parse_where(table.where) if table.where else None
    # Unless features are named, the `run=3` of a path must not become one.
    found = find_table(url, enclosing=bool(table.features))
    if table.snapshot is not None and not found.format.snapshots:
        raise UserError(
            f"A snapshot was given, but {found.url} is {found.format.title}. "
            "Only Delta and Iceberg tables have snapshots."
        )
    try:
        reader = importlib.import_module(found.format.module)
    except ModuleNotFoundError as error:
        if found.format.extra is None:
            raise
        raise UserError(
            f"{found.url} is {found.format.title}. Install knc-dask[{found.format.extra}]."
        ) from error
    request = Request(found.url, found.files, table, where, frozenset(skip_files))
    with reading(found.url):
        plan: Plan = reader.plan(request)
    return assemble(request, plan, found.notes)
