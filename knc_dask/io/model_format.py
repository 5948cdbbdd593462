"""One model as the files of a Zarr v3 group, and back. docs/format.md is the specification.

Zarr writes the arrays. Their chunks are plain little-endian values, so that reading needs NumPy
alone: importing Zarr would add a large share to every short scoring run.
"""

import gzip
import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from knc_dask.io.checkpoint import array_from_bytes, array_to_bytes
from knc_dask.model.cliques import Cliques
from knc_dask.model.errors import UserError
from knc_dask.model.model import Calibration, Model
from knc_dask.model.scaling import Scaling
from knc_dask.model.schema import Column, Schema
from knc_dask.model.settings import Rule
from knc_dask.model.version import VERSION

FORMAT = "knc-dask"
FORMAT_VERSION = 1
METADATA = "zarr.json"

_CHUNK_BYTES = 64 * 2**20
_CRC_BYTES = 4
_DIMENSIONS = {
    "centers": ("clique", "axis"),
    "radii": ("clique",),
    "counts": ("clique",),
    "log_densities": ("clique",),
    "codes": ("clique",),
    "labels": ("clique",),
    "classes": ("class",),
    "class_counts": ("class",),
    "classes_arrow": ("classes_byte",),
    "fills": ("feature",),
    "offsets": ("feature",),
    "factors": ("feature",),
    "weights": ("feature",),
    "knots": ("feature", "knot"),
    "levels": ("feature", "knot"),
    "metric": ("feature", "axis"),
    "source_files": ("source_byte",),
}


def encode_model(model: Model, version: str, created: str) -> dict[str, bytes]:
    """The group's files by relative path. Its own `zarr.json`, which vouches for all, is last."""
    provenance = dict(model.provenance)
    files = _encode_arrays(_arrays_of(model, provenance.pop("files", None)))
    schema = model.schema
    attributes = _plain(
        {
            "version": version,
            "created": created,
            "written_by": VERSION,
            "n_cliques": len(model.cliques),
            "label_type": str(model.classes.type),
            "schema": {
                "columns": [asdict(column) for column in schema.columns],
                "label": schema.label,
                "ids": schema.ids,
                "named": schema.named,
            },
            "scaling": model.scaling.kind,
            "rule": asdict(model.rule),
            "calibrations": [
                {"rule": asdict(rule), **asdict(calibration)}
                for rule, calibration in model.calibrations.items()
            ],
            "provenance": provenance,
            "checksums": {path: _sha256(data) for path, data in files.items()},
        }
    )
    return {**files, METADATA: encode_group(attributes)}


def decode_model(attributes: dict[str, Any], files: Mapping[str, bytes], where: str) -> Model:
    """The model in a group's attributes and files, once every file has passed its checksum."""
    for path, checksum in attributes["checksums"].items():
        if path not in files:
            raise damaged(where, f"{path} is missing")
        if _sha256(files[path]) != checksum:
            raise damaged(where, f"{path} does not match its checksum")

    def required(name: str) -> np.ndarray:
        return _decode_array(files, name)

    def optional(name: str) -> np.ndarray | None:
        return required(name) if f"{name}/{METADATA}" in files else None

    schema, provenance = attributes["schema"], dict(attributes["provenance"])
    if (source_files := optional("source_files")) is not None:
        provenance["files"] = json.loads(gzip.decompress(source_files.tobytes()))
    columns = tuple(
        Column(**{**column, "categories": tuple(column["categories"])})
        for column in schema["columns"]
    )
    return Model(
        Cliques(required("centers"), required("radii"), required("counts"), required("codes")),
        array_from_bytes(required("classes_arrow")),
        required("class_counts"),
        Schema(columns, schema["label"], tuple(schema["ids"]), schema["named"], optional("fills")),
        Scaling(
            attributes["scaling"],
            required("offsets"),
            required("factors"),
            required("weights"),
            optional("knots"),
            optional("levels"),
            optional("metric"),
        ),
        Rule(**attributes["rule"]),
        {
            Rule(**entry["rule"]): Calibration(entry["temperature"], entry["floor"])
            for entry in attributes["calibrations"]
        },
        provenance,
        attributes["version"],
    )


def encode_group(attributes: dict[str, Any]) -> bytes:
    """A group's `zarr.json`, with the format's name and version and a checksum of itself."""
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, **attributes}
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    attributes["checksum"] = _document_checksum(document)
    return json.dumps(document, indent=1, allow_nan=False).encode()


def decode_group(data: bytes, where: str) -> dict[str, Any]:
    """The attributes that `encode_group` was given, or `UserError`."""
    try:
        document = json.loads(data)
        attributes = document["attributes"]
        format_version = int(attributes["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(where, f"{METADATA} is unreadable") from error
    if format_version > FORMAT_VERSION:
        raise UserError(
            f"The model at {where} has format version {format_version}, and knc-dask {VERSION} "
            f"reads up to {FORMAT_VERSION}. Please upgrade knc-dask."
        )
    if attributes.pop("checksum", None) != _document_checksum(document):
        raise damaged(where, f"{METADATA} does not match its checksum")
    return attributes


def damaged(where: str, fault: str) -> UserError:
    return UserError(
        f"The model at {where} is damaged: {fault}. Restore it from a copy, go back to an "
        "earlier version with knc rollback, or fit it again."
    )


def to_zarr_values(values: pa.Array) -> np.ndarray:
    """Numbers and booleans as they are, and anything else as text. There must be no nulls."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return values.to_numpy(zero_copy_only=False)
    return np.array([str(value) for value in values.to_pylist()], np.dtypes.StringDType())


def _arrays_of(model: Model, source_files: Any) -> dict[str, np.ndarray]:
    cliques, scaling = model.cliques, model.scaling
    classes = to_zarr_values(model.classes)
    arrays = {
        "centers": cliques.centers,
        "radii": cliques.radii,
        "counts": cliques.counts,
        "log_densities": cliques.log_densities,
        "codes": cliques.codes,
        "labels": classes[cliques.codes],
        "classes": classes,
        "class_counts": model.class_counts,
        "classes_arrow": array_to_bytes(model.classes),
        "fills": model.schema.fills,
        "offsets": scaling.offsets,
        "factors": scaling.factors,
        "weights": scaling.weights,
        "knots": scaling.knots,
        "levels": scaling.levels,
        "metric": scaling.metric,
    }
    if source_files is not None:
        packed = gzip.compress(json.dumps(source_files).encode(), compresslevel=1, mtime=0)
        arrays["source_files"] = np.frombuffer(packed, np.uint8)
    return {name: array for name, array in arrays.items() if array is not None}


def _encode_arrays(arrays: dict[str, np.ndarray]) -> dict[str, bytes]:
    import zarr
    from zarr.codecs import Crc32cCodec

    buffers: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(buffers)
    for name, array in arrays.items():
        n_chunks = max(1, math.ceil(array.nbytes / _CHUNK_BYTES))
        zarr.create_array(
            store,
            name=name,
            data=array,
            chunks=(math.ceil(len(array) / n_chunks), *array.shape[1:]),
            compressors=[Crc32cCodec()],
            dimension_names=_DIMENSIONS[name],
            zarr_format=3,
            config={"write_empty_chunks": True},  # Zarr reads an absent chunk as zeros
        )
    return {path: buffers.pop(path).to_bytes() for path in sorted(buffers) if path != METADATA}


def _decode_array(files: Mapping[str, bytes], name: str) -> np.ndarray:
    metadata = json.loads(files[f"{name}/{METADATA}"])
    n_rows, *row_shape = metadata["shape"]
    chunk_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
    paths = (f"{name}/c/{i}" + "/0" * len(row_shape) for i in range(math.ceil(n_rows / chunk_rows)))
    chunks = [np.frombuffer(memoryview(files[path])[:-_CRC_BYTES], dtype) for path in paths]
    return np.concatenate(chunks).reshape(-1, *row_shape)[:n_rows]


def _plain(value: Any) -> Any:
    """Strict JSON: NumPy's values become Python's, NaN becomes null and other objects text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def _document_checksum(document: dict[str, Any]) -> str:
    return _sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
