import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from knc_dask.io.store import write_model
from tests.io.models import plain_model
from tests.io.sources.tables import put_parquet


def knc(*args, **env):
    command = [sys.executable, "-m", "knc_dask", *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_a_label_that_the_terminal_cannot_show_is_escaped(tmp_path):
    write_model(plain_model(pa.array(["a", "b", "猫"])), tmp_path)
    run = knc("inspect", tmp_path, PYTHONIOENCODING="cp1252")
    assert run.returncode == 0, run.stderr
    assert r"\u732b" in run.stdout


@pytest.mark.parametrize("secret", ["not-the-dummy-secret", ""])
def test_a_wrong_or_absent_key_is_a_mistake_with_a_remedy(s3_url, secret):
    run = knc("versions", f"{s3_url}/model", AWS_SECRET_ACCESS_KEY=secret)
    assert run.returncode == 2
    assert "Check the credentials" in run.stderr


def test_evaluating_one_partition_finds_the_columns_in_its_path(tmp_path):
    write_model(plain_model(pa.array(["a", "b", "c"])), tmp_path / "model")
    put_parquet(tmp_path / "rows/y=0/label=b/0.parquet", {"x": [10.0, 0.0]})
    run = knc("evaluate", tmp_path / "rows/y=0/label=b", "--model", tmp_path / "model", "--json")
    assert json.loads(run.stdout)["accuracy"] == 0.5
