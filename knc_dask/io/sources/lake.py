"""What Delta and Iceberg share: Parquet files read through the table's own schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from knc_dask.io.sources.files import DataFile
from knc_dask.io.sources.parquet import Deletes, cut, read_footers
from knc_dask.io.sources.plan import Plan, Request, unify_schemas

FIELD_ID = b"PARQUET:field_id"


def plan_table(
    request: Request,
    schema: pa.Schema,
    files: Sequence[DataFile],
    stored_names: Callable[[pa.Schema], Mapping[str, str]],
    deletes: Mapping[str, Deletes],
    note: str,
    defaults: Mapping[str, object],
) -> Plan:
    """Plan the live `files` of a snapshot. `deletes` are by file name.

    A column that was added after a file was written reads as its default there, or as null.
    """
    files = request.wanted(files)
    footers = []
    for footer in read_footers(files, request.where, stored_names):
        stored = footer.stored_names or {}
        added = {name: defaults.get(name) for name in schema.names if name not in stored}
        file = replace(footer.file, constants={**added, **footer.file.constants})
        footers.append(replace(footer, file=file, deletes=deletes.get(file.name)))
    return Plan(unify_schemas({request.url: schema}, []), cut(footers), files, [note])


def names_by_id(ids: Mapping[str, int], stored: pa.Schema) -> dict[str, str]:
    """For each column that a file has under its id, the name that it has there."""
    found = {int(f.metadata[FIELD_ID]): f.name for f in stored if FIELD_ID in (f.metadata or {})}
    return {name: found[id] for name, id in ids.items() if id in found}
