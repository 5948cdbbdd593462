"""Iceberg tables. `pyiceberg` plans the snapshot on the driver; workers read its files."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform

from knc_dask.io.sources.files import DataFile, natural_key, reading
from knc_dask.io.sources.formats import CATALOG_SCHEME
from knc_dask.io.sources.lake import FIELD_ID, names_by_id, plan_table
from knc_dask.io.sources.plan import Plan, Request
from knc_dask.io.storage import absolute_url, locate, redact
from knc_dask.model.errors import UserError


@dataclass(frozen=True)
class PositionDeletes:
    location: str  # of the data file, as the delete files spell it
    files: tuple[DataFile, ...]

    def keep(self, n_rows: int) -> np.ndarray:
        keep = np.ones(n_rows, bool)
        for file in self.files:
            with reading(file.name), file.open_arrow() as stream:
                for batch in pq.ParquetFile(stream).iter_batches(columns=["file_path", "pos"]):
                    own = pc.equal(batch["file_path"], self.location)
                    keep[batch["pos"].filter(own).to_numpy()] = False
        return keep


class _ReadOnlyIO(FileIO):
    """Opens metadata as every other file is opened, with the environment's credentials."""

    def new_input(self, location: str) -> InputFile:
        return FsspecInputFile(location, locate(location)[0])

    def new_output(self, location: str) -> Any:
        raise PermissionError(location)

    def delete(self, location: Any) -> None:
        raise PermissionError(location)


def plan(request: Request) -> Plan:
    url, io = request.url, _ReadOnlyIO()
    with reading(url, ValidationError):
        location = _metadata_location(request)
        metadata = FromInputFile.table_metadata(io.new_input(location))
        snapshot = _snapshot(metadata, request.table.snapshot, url)
        # The present state has the current schema, which may be newer than its snapshot.
        chosen = snapshot.snapshot_id if snapshot and request.table.snapshot is not None else None
        scan = DataScan(metadata, io, snapshot_id=chosen)
        ages = _file_ages(snapshot, io, url) if snapshot else {}
        tasks = sorted(scan.plan_files(), key=lambda task: ages[task.file.file_path])
        fields = scan.projection()
        schema = schema_to_pyarrow(fields, include_field_ids=False)

    ids = {field.name: field.field_id for field in fields.fields}
    files, deletes = [], {}
    for task in tasks:
        removals = sorted((_data_file(file) for file in task.delete_files), key=lambda f: f.name)
        token = hashlib.sha256(repr([f.name for f in removals]).encode()).hexdigest()[:16]
        file = _data_file(task.file, token, _partition(task, metadata, ids, schema))
        files.append(file)
        if removals:
            deletes[file.name] = PositionDeletes(task.file.file_path, tuple(removals))
    aliases = {entry.field_id: entry.names for entry in metadata.name_mapping() or ()}

    def stored_names(stored: pa.Schema) -> dict[str, str]:
        if any(FIELD_ID in (field.metadata or {}) for field in stored):
            return names_by_id(ids, stored)
        present = set(stored.names)  # an imported file has no ids
        return {n: old for n, id in ids.items() for old in aliases.get(id, [n]) if old in present}

    defaults = {field.name: field.initial_default for field in fields.fields}
    state = f"snapshot {snapshot.snapshot_id}" if snapshot else "the empty state"
    note = f"Read {state} of the Iceberg table, from {location.rpartition('/')[2]}."
    return plan_table(request, schema, files, stored_names, deletes, note, defaults)


def _metadata_location(request: Request) -> str:
    if request.url.startswith(CATALOG_SCHEME):
        catalog, _, table = request.url.removeprefix(CATALOG_SCHEME).partition("/")
        try:
            return load_catalog(catalog).load_table(table).metadata_location
        except Exception as error:  # each kind of catalog has its own
            raise UserError(
                f"Cannot load {request.url}: {redact(str(error))}. Write {CATALOG_SCHEME}"
                "CATALOG/NAMESPACE.TABLE, with the catalog set up in PyIceberg's configuration."
            ) from error
    if request.files[0].name == absolute_url(request.url):
        return request.url
    versions: dict[int, list[str]] = {}
    for file in request.files:
        if found := re.search(r"/metadata/v?(\d+)[^/]*\.metadata\.json(\.gz)?$", file.path):
            versions.setdefault(int(found[1]), []).append(file.name)
    # Two first versions mean that a table was dropped and made again in the same folder.
    if not versions or len(versions[max(versions)]) > 1 or len(versions[min(versions)]) > 1:
        raise UserError(
            f"Cannot tell which metadata file of {request.url} is current. Give that file, or "
            f"{CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE."
        )
    return versions[max(versions)][0]


def _snapshot(metadata: TableMetadata, name: str | None, url: str) -> Snapshot | None:
    """By branch or tag, by id, or the last one at a time."""
    if name is None:
        return metadata.current_snapshot()
    name = str(name)
    if snapshot := metadata.snapshot_by_name(name):
        return snapshot
    try:
        if name.isdigit():
            snapshot = metadata.snapshot_by_id(int(name))
        else:
            moment = datetime.fromisoformat(name).timestamp() * 1000
            before = [entry for entry in metadata.snapshot_log if entry.timestamp_ms <= moment]
            snapshot = metadata.snapshot_by_id(before[-1].snapshot_id) if before else None
    except ValueError:
        snapshot = None
    if snapshot is None:
        known = [*metadata.refs, *(str(s.snapshot_id) for s in metadata.snapshots[-5:])]
        raise UserError(
            f"The Iceberg table {url} has no snapshot {name!r}. Give a time such as "
            f"2024-01-31T12:00Z, or a branch, tag or id: {', '.join(known)}."
        )
    return snapshot


def _file_ages(snapshot: Snapshot, io: FileIO, url: str) -> dict[str, Any]:
    """A key for each file that sorts older ones first. Refuses files that cannot be read."""
    ages = {}
    for manifest in snapshot.manifests(io):
        for entry in manifest.fetch_manifest_entry(io):
            file, feature = entry.data_file, None
            if file.content == DataFileContent.EQUALITY_DELETES:
                feature = "equality deletes"
            elif file.file_format == FileFormat.PUFFIN:
                feature = "deletion vectors"
            elif file.file_format != FileFormat.PARQUET:
                feature = f"{file.file_format.name} files"
            if feature:
                raise UserError(
                    f"The Iceberg table {url} uses {feature}, which knc cannot honour. "
                    "Compact the table into Parquet data files (rewrite_data_files)."
                )
            ages[file.file_path] = entry.sequence_number or 0, natural_key(file.file_path)
    return ages


def _data_file(entry: Any, token: str = "", partition: dict[str, Any] | None = None) -> DataFile:
    name, size = absolute_url(entry.file_path), entry.file_size_in_bytes
    return DataFile(name, name, locate(name)[1], size, f"{size}-{token}", partition or {})


def _partition(
    task: FileScanTask, metadata: TableMetadata, ids: dict[str, int], schema: pa.Schema
) -> dict[str, Any]:
    """The columns that the file is partitioned by as they are, with no transform."""
    spec = metadata.specs()[task.file.spec_id]
    return {
        name: pa.scalar(task.file.partition[i], schema.field(name).type).as_py()
        for i, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform)
        for name, id in ids.items()
        if id == field.source_id
    }
