"""Flows with no server and no cluster configured, as on a new machine."""

import re
import sqlite3
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from knc_dask.cli.app import main
from knc_dask.io import store
from tests.operations import (
    QUICK,
    QUICK_FLAGS,
    Process,
    is_alive,
    knc_after,
    on_writing,
    write_blobs,
)

UNGUARDED_SCRIPT = f"""
from pathlib import Path
from knc_dask.flows import reduce_flow

print("the script ran")
print(reduce_flow(data=Path("data.parquet"), label="label", model="model", **{QUICK}).status)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect-home")


def flow_states(home):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return [state for (state,) in database.execute("select state_type from flow_run")]


def test_the_demo_and_an_unguarded_script_start_together_on_a_fresh_home(home, tmp_path):
    write_blobs(tmp_path / "script/data.parquet")
    (tmp_path / "script/run.py").write_text(UNGUARDED_SCRIPT)
    with (
        Process(tmp_path, "knc", "demo", PREFECT_HOME=str(home)) as demo,
        Process(tmp_path / "script", sys.executable, "run.py", PREFECT_HOME=str(home)) as script,
    ):
        demo_log, script_log = demo.expect(), script.expect()
    assert float(re.search(r"never saw: ([\d.]+)%", demo_log)[1]) > 95
    assert "Flow run" not in demo_log
    assert script_log.count("the script ran") == 1
    assert "Nanny" not in script_log
    assert "promoted" in script_log.splitlines()
    assert flow_states(home).count("COMPLETED") == 3


def test_ctrl_c_marks_the_run_and_stops_the_server_and_the_workers(home, tmp_path):
    interrupt = (
        "import psutil; children = psutil.Process().children(recursive=True); "
        "print(*(c.pid for c in children if 'resource_tracker' not in str(c.cmdline())), "
        "file=open('children', 'w'), flush=True); os.killpg(0, signal.SIGINT)"
    )
    data = write_blobs(tmp_path / "data.parquet")
    command = *knc_after(on_writing("*/profile.npz", interrupt)), "fit", data, "--label=label"
    options = "--model=model", "--prefect", "--workers=1", *QUICK_FLAGS
    with Process(tmp_path, *command, *options, PREFECT_HOME=str(home)) as run:
        log = run.expect(130)
        children = [int(pid) for pid in (tmp_path / "children").read_text().split()]
        assert [is_alive(pid) for pid in children] == [False, False]
    assert "Traceback" not in log
    assert "CRASHED" in flow_states(home)
    assert store.current_version(tmp_path / "model") is None


def test_a_typo_is_reported_before_any_server_starts(tmp_path):
    data = write_blobs(tmp_path / "data.parquet")
    options = "--label=typo", f"--model={tmp_path}/model", "--prefect"
    for command in (["fit", data, *options], ["score", data, f"--out={tmp_path}/o", *options[1:]]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 2
        assert len(result.stderr.splitlines()) == 1


def test_the_demo_replaces_nothing_that_is_not_its_own(tmp_path):
    (tmp_path / "train.parquet").write_text("mine")
    assert CliRunner().invoke(main, ["demo", "--out", str(tmp_path)]).exit_code == 2
    assert (tmp_path / "train.parquet").read_text() == "mine"
