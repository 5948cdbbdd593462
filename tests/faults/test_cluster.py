"""A scheduler and workers as separate programs, each in a folder of its own, joined by TLS."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import dask
import pyarrow.parquet as pq
import pytest
import trustme
from distributed import Client

from knc_dask import UserError
from knc_dask.io import store
from knc_dask.io.storage import locate
from knc_dask.model.settings import ClusterSettings, ScoreSettings, TableSettings
from knc_dask.pipeline.score import score_table
from tests.operations import Process, assert_same_cliques, reduce, wait_until
from tests.pipeline.scoring import read_output, score


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers, self.n_started = folder, {}, 0
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "pem"
        )
        settings = {
            "distributed.comm.require-encryption": True,
            "distributed.comm.tls.ca-file": str(folder / "ca.pem"),
            "distributed.scheduler.allowed-failures": 100,  # one task may meet many of the kills
        }
        for role in ("scheduler", "worker", "client"):
            settings[f"distributed.comm.tls.{role}.cert"] = str(folder / "pem")
        self.enter_context(dask.config.set(settings))
        self.env = {
            "DASK_" + key.upper().replace(".", "__").replace("-", "_"): str(value)
            for key, value in settings.items()
        }

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        self.scheduler.wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.settings = ClusterSettings(scheduler=json.loads(file.read_text())["address"])
        self.client = self.enter_context(Client(self.settings.scheduler, set_as_default=False))

    def start_worker(self, **env):
        name = f"worker-{self.n_started}"
        options = f"--name={name}", "--nthreads=1", "--no-nanny"
        self.workers[name] = self._start("worker", self.settings.scheduler, *options, **env)
        return name

    def kill_worker(self, name):
        worker = self.workers.pop(name)
        worker.kill()
        worker.wait()

    def wait_for_workers(self):
        def names():
            return {w["name"] for w in self.client.scheduler_info(n_workers=-1)["workers"].values()}

        wait_until(lambda: names() == set(self.workers))

    def _start(self, *args, **env):
        self.n_started += 1
        command = "dask", *args, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"
        folder = self.folder / str(self.n_started)
        return self.enter_context(Process(folder, *command, **self.env, **env))


@pytest.fixture
def cluster(tmp_path_factory):
    """Without workers. Ask for `s3_url` first, and they will have its keys."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler()
        yield cluster


def test_a_worker_killed_in_every_stage_changes_nothing(data, expected, cluster, tmp_path):
    struck = []

    def kill_the_oldest_worker(stage, done, total):
        if stage not in struck:
            struck.append(stage)
            cluster.wait_for_workers()
            cluster.kill_worker(next(iter(cluster.workers)))
            cluster.start_worker()

    cluster.start_worker()
    cluster.start_worker()
    model, out = tmp_path / "model", tmp_path / "out"
    fitted = reduce(data, model, cluster.settings, kill_the_oldest_worker)
    assert_same_cliques(fitted.model, expected)
    args = TableSettings(), cluster.settings, ScoreSettings(), kill_the_oldest_worker
    score_table(data, model, out, *args)
    score(data, model, tmp_path / "undisturbed")
    assert pq.read_table(out) == pq.read_table(tmp_path / "undisturbed")
    assert {"Profile", "Partition", "Build", "Merge", "Counting", "Scoring"} <= set(struck)


def test_workers_that_share_only_s3(data, expected, s3_url, cluster, tmp_path):
    fs, path = locate(s3_url)
    fs.put(str(data), f"{path}/data", recursive=True)
    cluster.start_worker()
    cluster.start_worker()
    cluster.wait_for_workers()
    lake, model, out = (f"{s3_url}/{name}" for name in ("data", "model", "out"))
    assert_same_cliques(reduce(lake, model, cluster.settings).model, expected)
    score(lake, model, out, cluster=cluster.settings)
    score(data, model, tmp_path / "out")
    assert read_output(out) == read_output(tmp_path / "out")


def test_a_killed_scheduler_is_reported_and_a_rerun_resumes(data, expected, cluster, tmp_path):
    def kill_the_scheduler(stage, done, total):
        if stage == "Counting":
            cluster.scheduler.kill()
            cluster.scheduler.wait()

    cluster.start_worker()
    old = store.write_model(expected, tmp_path)
    with pytest.raises(ConnectionError, match="scheduler was lost"):
        reduce(data, tmp_path, cluster.settings, kill_the_scheduler)
    assert store.read_model(tmp_path).version == old
    stages = set()
    rerun = reduce(data, tmp_path, progress=lambda stage, *_: stages.add(stage))
    assert_same_cliques(rerun.model, expected)
    assert not {"Profile", "Build"} & stages


def test_unfit_workers_are_refused_before_any_work(data, expected, cluster, tmp_path, monkeypatch):
    (tmp_path / "knc_dask.py").write_text("__version__ = '0.0.1'")
    stale = cluster.start_worker(PYTHONPATH=str(tmp_path))
    with pytest.raises(UserError, match=r"worker at tls://.* has knc-dask 0\.0\.1"):
        reduce(data, tmp_path / "model", cluster.settings, pytest.fail)
    assert not (tmp_path / "model").exists()

    here = Path("/proc/self/cwd")  # another folder in each process, as on separate machines
    if not here.exists():
        pytest.skip("needs /proc to hide a path from the workers")
    cluster.kill_worker(stale)
    cluster.start_worker()
    cluster.wait_for_workers()
    monkeypatch.chdir(tmp_path)
    os.symlink(data, "data")
    with pytest.raises(UserError, match=f"cannot see {here}/data/0.parquet"):
        reduce(here / "data", tmp_path / "model", cluster.settings, pytest.fail)
    store.write_model(expected, "model")
    with pytest.raises(UserError, match=f"cannot see {here}/model"):
        score(data, here / "model", "out", cluster=cluster.settings)
    with pytest.raises(UserError, match="cannot see"):
        score(data, "model", here / "out", cluster=cluster.settings)
