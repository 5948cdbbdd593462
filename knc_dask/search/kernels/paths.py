"""The instruction sets that the search can use, and the choice among them.

The choice is made once per process, from the features that Numba compiles for, so it follows
`NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`. `KNC_SEARCH_PATH` overrides it.
"""

import os
from dataclasses import dataclass, replace

from numba.core import config
from numba.core.codegen import get_host_cpu_features

from knc_dask.model.errors import UserError


@dataclass(frozen=True)
class Path:
    """A byte dot step and the register tile that suits it.

    The tile is `rows` by `centers`, with one row in each of a register's `lanes` 32-bit lanes.
    """

    name: str
    features: str  # as LLVM names them, prerequisites included
    lanes: int
    rows: int
    centers: int
    dot: str = ""  # LLVM's intrinsic; without one, only the float32 tile is used
    signed_rows: bool = False  # x86 multiplies unsigned bytes by signed ones
    short_sums: bool = False  # the step yields two 16-bit sums a lane, not one of 32 bits
    rsqrt: str = ""  # LLVM's intrinsic for a reciprocal square root good to 11 bits
    emulated: bool = False  # spell the dot step out in generic instructions, for any CPU


_RSQRT_256 = "llvm.x86.avx.rsqrt.ps.256"
_RSQRT_512 = "llvm.x86.avx512.rsqrt14.ps.512"
_AVX2 = "avx avx2 fma"

# Fastest first.
BYTE_PATHS = (
    Path(
        "avx512-vnni",
        f"{_AVX2} avx512f avx512bw avx512vnni",
        lanes=16,
        rows=32,
        centers=8,
        dot="llvm.x86.avx512.vpdpbusd.512",
        rsqrt=_RSQRT_512,
    ),
    Path(
        "avx-vnni",
        f"{_AVX2} avxvnni",
        lanes=8,
        rows=16,
        centers=6,
        dot="llvm.x86.avx512.vpdpbusd.256",
        rsqrt=_RSQRT_256,
    ),
    Path(
        "avx2",
        _AVX2,
        lanes=8,
        rows=16,
        centers=6,
        dot="llvm.x86.avx2.pmadd.ub.sw",
        short_sums=True,
        rsqrt=_RSQRT_256,
    ),
    Path(
        "arm-dot",
        "neon dotprod",
        lanes=4,
        rows=16,
        centers=5,
        dot="llvm.aarch64.neon.sdot.v4i32.v16i8",
        signed_rows=True,
    ),
)
FLOAT_PATHS = (
    Path("float32", f"{_AVX2} avx512f", lanes=16, rows=32, centers=8, rsqrt=_RSQRT_512),
    Path("float32", "avx", lanes=8, rows=16, centers=6, rsqrt=_RSQRT_256),
    Path("float32", "neon", lanes=4, rows=16, centers=5),
    Path("float32", "", lanes=4, rows=8, centers=5),
)


def choose_path(features: str, wanted: str = "") -> Path:
    """The fastest path that LLVM's `features` (`+avx,-fma,...`) allow, or the one named.

    `emulated-NAME` is a path's tile and data layout without its instructions. It is slow, and lets
    any CPU test any path.
    """
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    usable = [path for path in BYTE_PATHS + FLOAT_PATHS if present >= set(path.features.split())]
    emulated = [
        replace(path, name=f"emulated-{path.name}", rsqrt="", emulated=True) for path in BYTE_PATHS
    ]
    for path in usable + emulated:
        if wanted in ("", path.name):
            return path
    names = ", ".join(dict.fromkeys(path.name for path in usable))
    raise UserError(f"KNC_SEARCH_PATH is {wanted!r}, but this CPU runs only {names}. Unset it.")


_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
PATH = choose_path(
    get_host_cpu_features() if _FEATURES is None else _FEATURES,
    os.environ.get("KNC_SEARCH_PATH", ""),
)


def active_path() -> str:
    """The name of the path that this process uses."""
    return PATH.name
