"""The real data sets that the benchmarks read, from the folder that `KNC_DATA` names.

Each is a `NAME.npz` with `X_train`, `y_train`, `X_test` and `y_test`; see docs/benchmarks.md.
"""

import os
from pathlib import Path

import numpy as np


def load(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training rows and labels, then test rows and labels."""
    if "KNC_DATA" not in os.environ:
        raise SystemExit(f"Set KNC_DATA to the folder that holds {name}.npz.")
    with np.load(Path(os.environ["KNC_DATA"]) / f"{name}.npz") as data:
        return data["X_train"], data["y_train"], data["X_test"], data["y_test"]
