import datetime
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from knc_dask import UserError
from knc_dask.io import lease, workspace
from knc_dask.io.folders import names_in
from knc_dask.io.workspace import Workspace
from knc_dask.model.model import Model
from knc_dask.model.settings import Rule
from tests.io.models import full_model
from tests.io.test_model_format import assert_same


@dataclass(frozen=True)
class Box:
    value: Any


@pytest.fixture(params=["disk", "s3"])
def url(request, tmp_path):
    on_disk = request.param == "disk"
    return str(tmp_path / "new/model") if on_disk else request.getfixturevalue("s3_url") + "/model"


def crash(url, fingerprint):
    with suppress(RuntimeError), Workspace(url, fingerprint) as work:
        work.save("stage", Box(1))
        raise RuntimeError
    return work


def test_checkpoints_come_back_exactly(tmp_path):
    mixed = Box([(1, 2**70, None), {datetime.date(2000, 1, 1): float("inf")}, np.float32(0.1), "é"])
    with Workspace(tmp_path, "job") as work:
        work.save("model", full_model())
        work.save("mixed", mixed)
        assert_same(work.load("model", Model), full_model())
        assert repr(work.load("mixed", Box)) == repr(mixed)
        assert work.load("absent", Box) is None
        assert work.load("mixed", Rule) is None


def test_damaged_checkpoint_counts_as_absent(tmp_path):
    with Workspace(tmp_path, "job") as work:
        work.save("stage", Box(np.full(100, 7, np.uint8)))
        path = Path(work.url, "stage.npz")
        whole = path.read_bytes()
        for damaged in (b"", whole[:-30], whole.replace(b"\7" * 100, b"\6" + b"\7" * 99)):
            path.write_bytes(damaged)
            assert work.load("stage", Box) is None


def test_nothing_is_pickled(tmp_path):
    with Workspace(tmp_path, "job") as work, pytest.raises(ValueError, match="allow_pickle"):
        work.save("stage", Box(np.array([object()])))


def test_only_the_same_job_resumes_after_a_crash(url):
    crash(url, "job")
    assert not crash(url, "another job").resumed
    with Workspace(url, "job") as work:
        assert work.resumed
        assert work.load("stage", Box) == Box(1)
    assert names_in(url) == []


def test_live_runs_of_one_job_leave_each_other_alone(url):
    with Workspace(url, "job") as first:
        first.save("stage", Box(1))
        with Workspace(url, "job") as second:
            assert second.load("stage", Box) is None
        assert first.load("stage", Box) == Box(1)


def test_users_mistake_leaves_no_folder(tmp_path):
    with suppress(UserError), Workspace(tmp_path / "new/model", "job") as work:
        work.save("stage", Box(1))
        raise UserError
    assert os.listdir(tmp_path) == []


def test_rerun_straight_after_a_kill_adopts_the_folder(tmp_path):
    script = f"""
import os, signal
from knc_dask.io.workspace import Workspace
from knc_dask.model.settings import Rule
with Workspace({str(tmp_path)!r}, "job") as work:
    work.save("stage", Rule("vote", 9))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with Workspace(tmp_path, "job") as work:
        assert work.load("stage", Rule) == Rule("vote", 9)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("silence", "adopted"), [(1, False), (lease.EXPIRE_SECONDS + 1, True)])
def test_run_on_another_machine_is_live_while_it_renews(silence, adopted, tmp_path):
    name = Path(crash(tmp_path, "job").url).name
    holder = {"host": "elsewhere.invalid", "renewed": time.time() - silence}
    (tmp_path / f"_lease.{name}.0").write_text(json.dumps(holder))
    with Workspace(tmp_path, "job") as work:
        assert work.resumed == adopted


def test_old_abandoned_folder_goes_as_soon_as_a_run_starts(tmp_path, monkeypatch):
    old = crash(tmp_path, "job")
    monkeypatch.setattr(workspace, "ABANDONED_SECONDS", -1)
    with Workspace(tmp_path, "another job"):
        assert not os.path.exists(old.url)


def test_place_that_cannot_be_written_is_a_users_mistake(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write to"), Workspace(tmp_path / "file/a", "job"):
        pass


def test_a_run_that_loses_its_new_folder_to_a_rival_takes_another(tmp_path, monkeypatch):
    acquire, rivals = lease.Lease.acquire, []

    def rival_first(self):
        monkeypatch.undo()
        name = self._prefix.removeprefix(lease.LEASE_PREFIX).removesuffix(".")
        rivals.append((name, lease.Lease(str(tmp_path), name)))
        assert rivals[0][1].acquire()
        return acquire(self)

    monkeypatch.setattr(lease.Lease, "acquire", rival_first)
    with Workspace(tmp_path, "job") as work:
        assert not work.url.endswith(rivals[0][0])
        assert not work.resumed
    rivals[0][1].release()
