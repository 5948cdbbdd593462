"""Training rows in scratch files, laid out so that any group of them is one ranged read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knc_dask.io.folders import open_file
from knc_dask.io.storage import is_local, locate
from knc_dask.model.rows import Rows


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Where some groups of rows lie in a scratch folder."""

    folder: str
    dtype: str
    n_features: int
    groups: np.ndarray  # (g, 4) int64: the file's two numbers, first row in it, rows

    def load(self) -> list[Rows]:
        fs, path = locate(self.folder)
        size = row_bytes(self.dtype, self.n_features)
        major, minor, first, n_rows = self.groups.T
        paths = [_file(path, *numbers) for numbers in zip(major, minor, strict=True)]
        starts, ends = (first * size).tolist(), ((first + n_rows) * size).tolist()
        blobs = fs.cat_ranges(paths, starts, ends, on_error="raise")
        return [self._parse(blob, n) for blob, n in zip(blobs, n_rows.tolist(), strict=True)]

    def _parse(self, blob: bytes, n: int) -> Rows:
        ranks = np.frombuffer(blob, np.int64, n)
        weights = np.frombuffer(blob, np.float64, n, 8 * n)
        X = np.frombuffer(blob, self.dtype, n * self.n_features, 16 * n).reshape(n, -1)
        return Rows(X, np.frombuffer(blob, np.int32, n, 16 * n + X.nbytes), weights, ranks)


def row_bytes(dtype: str, n_features: int) -> int:
    """The size of one row with its code, weight and rank."""
    return np.dtype(dtype).itemsize * n_features + 20


def write_groups(folder: str, major: int, minor: int, groups: Sequence[Rows]) -> np.ndarray:
    """Write one file, and return its groups as `StoredRows` lists them."""
    fs, path = locate(folder)
    if is_local(fs):
        fs.makedirs(path, exist_ok=True)
    # No need to be atomic: nothing reads the file until its manifest has been saved.
    with open_file(_file(folder, major, minor), "wb") as file:
        for rows in groups:
            for array in (rows.ranks, rows.weights, rows.X, rows.codes):
                file.write(array.reshape(-1).view(np.uint8).data)
    sizes = np.array([len(rows) for rows in groups])
    return np.column_stack(np.broadcast_arrays(major, minor, np.cumsum(sizes) - sizes, sizes))


def _file(folder: str, major: int, minor: int) -> str:
    return f"{folder}/{major}-{minor}.rows"
