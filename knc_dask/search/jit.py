"""The one JIT policy: serial kernels that release the GIL and are cached on disk.

Threads and Dask workers supply the parallelism. Hand a task a Python function that calls a
kernel, never the kernel itself, which would arrive without its cache.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def kernel(function: Callable[..., Any]) -> Any:
    """Compile with strict IEEE arithmetic."""
    return numba.njit(nogil=True, cache=True, error_model="numpy")(function)


def fast_kernel(function: Callable[..., Any]) -> Any:
    """Compile with sums that may be reordered, and so vectorised. NaN and infinity still work."""
    flags = {"reassoc", "contract", "nsz"}
    return numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=flags)(function)


def readonly(array: np.ndarray) -> np.ndarray:
    """A read-only C-ordered view, so that Arrow's arrays and NumPy's share one compilation."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
