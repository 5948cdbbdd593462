import json
import subprocess
import sys

import pyarrow as pa
import pytest
from click.testing import CliRunner

from knc_dask.cli.app import main
from knc_dask.io.store import write_model
from tests.io.models import plain_model
from tests.io.sources.tables import put_parquet
from tests.pipeline.scoring import labels, read_output, write_files


def knc(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


@pytest.fixture
def command(tmp_path):
    write_model(plain_model(), tmp_path / "model")
    data = write_files(tmp_path / "data", [6])
    return ["score", data, "--model", tmp_path / "model", "--out", tmp_path / "out"]


def test_score(command, tmp_path):
    result = knc(*command, "--keep", "n", "--rule", "vote", "-k", "2", "--proba", "--version", "1")
    assert result.exit_code == 0
    assert "Scored 6 rows" in result.stdout
    assert "Rule: vote, k = 2." in result.stdout
    assert read_output(tmp_path / "out")["prediction"].to_pylist() == labels(0, 6)
    again = knc(*command)
    assert (again.exit_code, again.stdout) == (2, "")
    assert "--overwrite" in again.stderr
    assert "no new rows" in knc(*command, "--incremental").stdout


def test_scoring_a_small_file_imports_nothing_heavy(command):
    script = (
        "import sys; from knc_dask.cli.app import main; main(standalone_mode=False); "
        "print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert "Scored 6 rows" in run.stdout, run.stderr
    heavy = {"dask", "distributed", "duckdb", "prefect", "sklearn", "zarr"}
    assert not heavy & set(run.stderr.split())


def test_versions_and_rollback(tmp_path):
    first = write_model(plain_model(), tmp_path)
    second = write_model(plain_model(), tmp_path)
    assert first in knc("rollback", tmp_path).stdout
    listed = json.loads(knc("versions", tmp_path, "--json").stdout)
    assert [(entry["version"], entry["current"]) for entry in listed] == [
        (first, True),
        (second, False),
    ]
    assert f"{second} was rejected: rolled back to {first}" in knc("versions", tmp_path).stdout
    assert knc("rollback", tmp_path).exit_code == 2
    assert second in knc("rollback", tmp_path, "--to", second).stdout
    assert knc("versions", tmp_path / "typo").exit_code == 2


def test_scoring_one_partition_finds_the_columns_in_its_path(tmp_path):
    write_model(plain_model(pa.array(["a", "b", "c"])), tmp_path / "model")
    put_parquet(tmp_path / "rows/y=0/0.parquet", {"x": [10.0, 0.0]})
    knc("score", tmp_path / "rows/y=0", "--model", tmp_path / "model", "--out", tmp_path / "out")
    assert read_output(tmp_path / "out")["prediction"].to_pylist() == ["b", "a"]
