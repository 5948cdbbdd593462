"""Faults in the process that drives a fit, and in the storage under it."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from knc_dask.io import store
from knc_dask.model.settings import ClusterSettings
from knc_dask.pipeline.cluster import open_runner
from tests.operations import (
    QUICK_FLAGS,
    Process,
    assert_same_cliques,
    is_alive,
    knc_after,
    on_writing,
    reduce,
    wait_until,
)

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def fit(folder, data, model, prelude="", *flags):
    options = "--label=label", f"--model={model}", *QUICK_FLAGS, *flags
    return Process(folder, *knc_after(prelude), "fit", data, *options)


def test_killed_again_and_again_it_keeps_the_old_model_and_resumes(data, expected, tmp_path):
    model = tmp_path / "model"
    old = reduce(data, model, fit={"budget": 3})
    logs = []
    for moment in ("*/refine.npz", "*/model/v*/zarr.json", "*/model/zarr.json"):
        with fit(tmp_path / "run", data, model, on_writing(moment, KILL)) as run:
            logs.append(run.expect(-signal.SIGKILL))
        assert store.read_model(model).version == old.version
    assert ["Build" in log for log in logs] == [True, False, False]

    assert reduce(data, model, skip_unchanged=True).status == "promoted"
    assert_same_cliques(store.read_model(model), expected)
    assert not list(model.glob("_work*"))


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_two_fits_that_publish_at_once(storage, data, expected, tmp_path, request):
    model = f"{request.getfixturevalue('s3_url') if storage == 's3' else tmp_path}/model"
    meet_before_publishing = f"""
import glob, os, time
from knc_dask.io import store
from knc_dask.model.settings import ClusterSettings
from knc_dask.pipeline.cluster import open_runner
def write_model(*args, write=store.write_model):
    open("ready", "w").close()
    while len(glob.glob({f"{tmp_path}/*/ready"!r})) < 2:
        time.sleep(0.001)
    return write(*args)
store.write_model = write_model
"""
    with ExitStack() as stack:
        runs = [fit(tmp_path / name, data, model, meet_before_publishing) for name in "ab"]
        for run in [stack.enter_context(run) for run in runs]:
            run.expect()
    versions = store.list_versions(model)
    assert sorted(entry.current for entry in versions) == [False, True]
    for entry in versions:
        assert_same_cliques(store.read_model(model, entry.version), expected)


def test_full_disk_names_the_file_and_keeps_the_old_model(data, expected, tmp_path):
    model = tmp_path / "model"
    old = store.write_model(expected, model)
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    with fit(tmp_path / "run", data, model, no_room) as run:
        log = run.expect(1)
    assert str(model) in log.splitlines()[-1]
    assert "Traceback" not in log
    assert [entry.version for entry in store.list_versions(model)] == [old]


def test_corrupt_input_is_named_once_and_leaves_nothing(data, tmp_path):
    """The footer is whole, so it is a worker that finds the damage."""
    broken = Path(shutil.copytree(data, tmp_path / "data")) / "1.parquet"
    broken.write_bytes(b"PAR1" + bytes(2000) + broken.read_bytes()[2004:])
    with fit(tmp_path / "run", broken.parent, tmp_path / "model", "", "--workers=1") as run:
        log = run.expect(2)
    assert log.count(str(broken)) == 1
    assert "Traceback" not in log
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("ending", "code"),
    [("os.killpg(0, signal.SIGINT)", 130), (KILL, -signal.SIGKILL)],
    ids=["ctrl-c", "kill"],
)
def test_no_process_is_left_behind(ending, code, data, expected, tmp_path):
    list_children = (
        "import psutil; children = psutil.Process().children(recursive=True); "
        "print(*(child.pid for child in children), file=open('children', 'w'), flush=True)"
    )
    prelude = on_writing("*/profile.npz", f"{list_children}; {ending}")
    with fit(tmp_path, data, tmp_path / "model", prelude, "--workers=1") as run:
        log = run.expect(code)
        children = [int(pid) for pid in (tmp_path / "children").read_text().split()]
        assert children
        wait_until(lambda: not any(map(is_alive, children)))
    assert "Traceback" not in log
    assert store.current_version(tmp_path / "model") is None


def test_a_local_cluster_leaves_the_callers_environment_alone(monkeypatch):
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    with open_runner(ClusterSettings(workers=1), 0) as runner:
        assert runner.submit(os.getenv, "MKL_NUM_THREADS").result() == "1"
    assert "MKL_NUM_THREADS" not in os.environ
