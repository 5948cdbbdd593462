"""Every path gives the reference's answers and compiles to its instruction, on any CPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

from knc_dask.model.errors import UserError
from knc_dask.search.kernels.paths import BYTE_PATHS, PATH, choose_path

HASWELL = "+sse2,+avx,+avx2,+fma,-avx512f,-avxvnni"
AVX512 = "+avx,+avx2,+fma,+avx512f,+avx512bw"


def run(module, *args, **environment):
    """In a process of its own: a path is chosen at import, and LLVM's errors are fatal."""
    command = [sys.executable, "-m", f"tests.search.{module}", *args]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, env=os.environ | environment, cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("features", "name"),
    [
        (f"{AVX512},+avx512vnni,+avxvnni", "avx512-vnni"),
        (f"{AVX512},-avx512vnni", "avx2"),
        ("+avx,+avx2,+fma,+avxvnni", "avx-vnni"),
        (HASWELL, "avx2"),
        ("-avx,+avx2,+fma,+avxvnni", "float32"),
        ("+neon,+dotprod", "arm-dot"),
        ("+neon", "float32"),
        ("", "float32"),
    ],
)
def test_the_path_follows_the_features(features, name):
    assert choose_path(features).name == name


def test_a_path_can_be_named_only_if_the_cpu_has_it():
    assert choose_path(HASWELL, "float32").dot == ""
    with pytest.raises(UserError, match=r"'avx512-vnni'.*avx2, float32"):
        choose_path(HASWELL, "avx512-vnni")


@pytest.mark.parametrize("name", [path.name for path in BYTE_PATHS if path != PATH])
def test_the_other_paths_match_the_reference(name):
    try:
        choose_path(get_host_cpu_features(), name)
    except UserError:
        name = f"emulated-{name}"
    assert run("properties", KNC_SEARCH_PATH=name).strip() == name


def test_a_cpu_with_no_extensions_matches_the_reference():
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "KNC_SEARCH_PATH": ""}
    assert run("properties", **generic).strip() == "float32"


@pytest.mark.parametrize(
    ("name", "triple", "cpu", "instruction"),
    [
        ("avx512-vnni", "x86_64-linux-gnu", "icelake-server", r"vpdpbusd.*zmm"),
        ("avx-vnni", "x86_64-linux-gnu", "alderlake", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("avx2", "x86_64-linux-gnu", "haswell", r"vpmaddubsw.*ymm"),
        ("arm-dot", "aarch64-linux-gnu", "neoverse-n1", r"sdot\s"),
    ],
)
def test_the_inner_loop_is_one_instruction_a_register_and_spills_nothing(
    name, triple, cpu, instruction
):
    path = next(path for path in BYTE_PATHS if path.name == name)
    assembly = run("assembly", name, triple, cpu)
    blocks = re.findall(r"(?ms)^(\.LBB\w+):((?:(?!^\.LBB).)*?)\s\1$", assembly)
    loops = [body for _, body in blocks if re.search(instruction, body)]
    assert loops
    for body in loops:
        assert len(re.findall(instruction, body)) == path.centers * path.rows // path.lanes
        assert not re.search(r"\(%rsp|\[sp", body)
