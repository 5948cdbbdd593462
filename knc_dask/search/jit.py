"""The one JIT policy: serial kernels that release the GIL and are cached on disk.

Threads and Dask workers supply the parallelism. Hand a task a Python function that calls a
kernel, never the kernel itself, which would arrive without its cache.
"""

import logging
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event


class _Notice(event.Listener):
    """Explains the pause, once in each process that finds a kernel missing from the cache."""

    given = False
    outlook = "later runs reuse them"

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("knc_dask."):
            self.given = True
            logging.getLogger("knc_dask").warning(
                "knc-dask is compiling its kernels for this CPU; %s.", self.outlook
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def cached(dispatcher: Any) -> Any:
    """Keep a kernel's code on disk, if Numba finds a folder that it may write to."""
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _Notice.outlook = "set NUMBA_CACHE_DIR to a writable folder, so that it can keep them"
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile with strict IEEE arithmetic."""
    return cached(numba.njit(nogil=True, error_model="numpy")(function))


def fast_kernel(function: Callable[..., Any]) -> Any:
    """Compile with sums that may be reordered, and so vectorised. NaN and infinity still work."""
    flags = {"reassoc", "contract", "nsz"}
    return cached(numba.njit(nogil=True, error_model="numpy", fastmath=flags)(function))


def readonly(array: np.ndarray) -> np.ndarray:
    """A read-only C-ordered view, so that Arrow's arrays and NumPy's share one compilation."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
