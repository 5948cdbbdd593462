"""Nested dataclasses as one `.npz` file: their arrays, and a JSON tree that says where each goes.

Nothing is pickled. Reading builds only dataclasses that are already imported.
"""

import dataclasses
import io
import json
import sys
import zipfile
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from knc_dask.io.folders import read_file, write_file

T = TypeVar("T")


def save_checkpoint(url: str, value: Any) -> None:
    """Write dataclasses, NumPy and Arrow arrays, scalars, tuples, lists and dicts, atomically."""
    arrays: list[np.ndarray] = []
    tree = np.frombuffer(json.dumps(_flatten(value, arrays)).encode(), np.uint8)
    file = io.BytesIO()
    np.savez(file, *arrays, tree=tree, allow_pickle=False)
    write_file(url, file.getvalue())


def load_checkpoint(url: str, cls: type[T]) -> T | None:
    """The `cls` that was saved, or None if it is absent or damaged and must be made again.

    The dataclasses in it must be this package's, or from `cls`'s module.
    """
    if (data := read_file(url)) is None:
        return None
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            value = _rebuild(json.loads(arrays["tree"].tobytes()), arrays, cls.__module__)
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
        return None
    return value if isinstance(value, cls) else None


def array_to_bytes(values: pa.Array) -> np.ndarray:
    """An Arrow array of any type as uint8: an IPC stream of one column."""
    stream, batch = pa.BufferOutputStream(), pa.record_batch([values], ["values"])
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(stream.getvalue(), np.uint8)


def array_from_bytes(data: np.ndarray) -> pa.Array:
    return pa.ipc.open_stream(data.tobytes()).read_next_batch().column(0)


def _flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """A JSON scalar as it is; anything else as `[kind, content]`."""

    def stored(array: np.ndarray) -> str:
        arrays.append(array)
        return f"arr_{len(arrays) - 1}"

    if isinstance(value, np.ndarray):
        return ["array", stored(value)]
    if isinstance(value, np.generic):
        return ["scalar", stored(np.asarray(value))]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pa.Array):
        return ["arrow", stored(array_to_bytes(value))]
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return [kind, [_flatten(item, arrays) for item in value]]
    if isinstance(value, Mapping):
        return ["dict", [_flatten(pair, arrays) for pair in value.items()]]
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        cls = type(value)
        return ["dataclass", [cls.__module__, cls.__name__, _flatten(fields, arrays)]]
    return ["label", stored(array_to_bytes(pa.array([value])))]  # such as a date or a decimal


def _rebuild(node: Any, arrays: Mapping[str, np.ndarray], home: str) -> Any:
    match node:
        case ["array", key]:
            return arrays[key]
        case ["scalar", key]:
            return arrays[key][()]
        case ["arrow", key]:
            return array_from_bytes(arrays[key])
        case ["label", key]:
            return array_from_bytes(arrays[key])[0].as_py()
        case ["tuple" | "list" | "dict" as kind, items]:
            container: Any = {"tuple": tuple, "list": list, "dict": dict}[kind]
            return container(_rebuild(item, arrays, home) for item in items)
        case ["dataclass", [module, name, fields]]:
            is_ours = module == home or module.startswith("knc_dask.")
            cls: Any = getattr(sys.modules.get(module), name, None) if is_ours else None
            if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
                raise ValueError(f"The checkpoint names an unknown class, {module}.{name}.")
            return cls(**_rebuild(fields, arrays, home))
    return node
