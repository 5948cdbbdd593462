"""Delta Lake tables. `deltalake` replays the log on the driver; workers read the live files."""

import hashlib
import zlib
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from knc_dask.io.sources.files import DataFile, natural_key, reading
from knc_dask.io.sources.lake import names_by_id, plan_table
from knc_dask.io.sources.plan import Plan, Request
from knc_dask.io.storage import absolute_url, locate
from knc_dask.model.errors import UserError

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",  # such a column is no feature
}


@dataclass(frozen=True)
class DeletionVector:
    bits: bytes  # compressed, one per row, set where the row is deleted

    def keep(self, n_rows: int) -> np.ndarray:
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        return np.unpackbits(packed, count=n_rows) == 0  # rows beyond the vector are live


def plan(request: Request) -> Plan:
    with reading(request.url, DeltaError):
        table = _load(request.url, request.table.snapshot)
        features = set(table.protocol().reader_features or ())
        if unknown := sorted(
            f for f in features if f.removesuffix("-preview") not in _READER_FEATURES
        ):
            raise UserError(
                f"The Delta table {request.url} uses {', '.join(unknown)}, which knc cannot "
                "honour. Export the rows to Parquet."
            )
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions())
        deletes = _deletion_vectors(table) if "deletionVectors" in features else {}
        metadata = table.metadata()

    kept = [
        name
        for name in ("path", "modification_time", "size_bytes", "partition")
        if name in actions.column_names
    ]
    added = actions.select(kept).to_pylist()
    added.sort(key=lambda action: (action["modification_time"], natural_key(action["path"])))
    files = []
    for action in added:
        path = unquote(action["path"])
        name = absolute_url(path if ":/" in path else f"{request.url}/{path}")
        deleted = hashlib.sha256(deletes[name].bits).hexdigest()[:16] if name in deletes else ""
        size = action["size_bytes"]
        partition = action.get("partition") or {}
        files.append(DataFile(name, name, locate(name)[1], size, f"{size}-{deleted}", partition))
    if stray := deletes.keys() - {file.name for file in files}:
        raise UserError(f"Cannot tell which file of {request.url} {min(stray)} is; it has deletes.")

    mode = metadata.configuration.get("delta.columnMapping.mode", "none")
    fields = [field for field in schema if field.name not in metadata.partition_columns]

    def stored_names(stored: pa.Schema) -> dict[str, str]:
        if mode == "id":
            return names_by_id(
                {f.name: int(f.metadata[b"delta.columnMapping.id"]) for f in fields}, stored
            )
        key = b"delta.columnMapping.physicalName"
        names = {f.name: f.metadata[key].decode() if mode == "name" else f.name for f in fields}
        present = {name.lower(): name for name in stored.names}  # Delta ignores case
        return {name: present[own.lower()] for name, own in names.items() if own.lower() in present}

    note = f"Read version {table.version()} of the Delta table."
    return plan_table(request, schema, files, stored_names, deletes, note, {})


def _load(url: str, snapshot: str | None) -> DeltaTable:
    table = DeltaTable(url)
    if snapshot is None:
        return table
    snapshot, latest = str(snapshot), table.version()
    try:
        if snapshot.isdigit():
            table.load_as_version(int(snapshot))
        else:
            moment = datetime.fromisoformat(snapshot).astimezone()
            table.load_as_version(moment)
            # deltalake answers a time before the first commit with that commit.
            if next(iter(table.history(1))).get("timestamp", 0) > moment.timestamp() * 1000:
                raise ValueError(snapshot)
    except (ValueError, OverflowError, DeltaError) as error:
        raise UserError(
            f"The Delta table {url} has no snapshot {snapshot!r}. Give a version up to {latest} "
            "that is still kept, or a time such as 2024-01-31T12:00Z."
        ) from error
    return table


def _deletion_vectors(table: DeltaTable) -> dict[str, DeletionVector]:
    vectors = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, keep in zip(batch["filepath"], batch["selection_vector"], strict=True):
            deleted = np.packbits(~keep.values.to_numpy(zero_copy_only=False))
            vectors[absolute_url(unquote(uri.as_py()))] = DeletionVector(
                zlib.compress(deleted.tobytes())
            )
    return vectors
