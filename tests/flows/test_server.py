"""Flows against one real `prefect server`, on a real cluster."""

import json
import os
import signal
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

from knc_dask import UserError
from knc_dask.io import store
from knc_dask.pipeline import fit
from tests.operations import (
    QUICK,
    QUICK_FLAGS,
    Process,
    assert_same_cliques,
    free_port,
    reduce,
    wait_until,
    write_blobs,
)

INFRA = Path(__file__).parents[2] / "infra"
OFTEN = "* * * * * */5"  # the sixth field is seconds


class Server:
    def __init__(self, home, port):
        self.home, self.url = home, f"http://127.0.0.1:{port}/api"
        self.env = {"PREFECT_API_URL": self.url}

    def is_up(self):
        try:
            return httpx.get(f"{self.url}/health", timeout=60).is_success
        except httpx.TransportError:
            return False

    def find(self, kind, **query):
        return httpx.post(f"{self.url}/{kind}/filter", json=query, timeout=60).json()

    def runs(self, folder):
        """The finished flow runs whose data is in that folder, oldest first."""
        query = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        runs = self.find("flow_runs", flow_runs=query, sort="START_TIME_ASC")
        return [run for run in runs if str(folder) in run["parameters"]["data"]]

    def tasks(self, run, count):
        """By name. They reach the server a little after the run ends."""

        def finished():
            tasks = self.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
            done = {t["name"].split("-")[0]: t for t in tasks if t["end_time"]}
            return len(done) >= count and done

        return wait_until(finished)

    def tables(self, run):
        """By kind."""
        found = self.find("artifacts", flow_runs={"id": {"any_": [run["id"]]}})
        return {artifact["key"].split("-")[1]: json.loads(artifact["data"]) for artifact in found}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("prefect-server"), free_port()
    command = "prefect", "server", "start", "--no-ui", "--host=127.0.0.1", f"--port={port}"
    with Process(home, *command, PREFECT_HOME=str(home)) as process:
        server = Server(home, port)
        process.wait_for(server.is_up)
        yield server


@pytest.fixture
def flows(server):
    from prefect.settings import temporary_settings

    from knc_dask import flows

    with temporary_settings({"api.url": server.url}):
        yield flows


@pytest.fixture
def job(tmp_path, cluster_address):
    write_blobs(tmp_path / "train/0.parquet")
    return {"data": tmp_path / "train", "model": tmp_path / "model", "scheduler": cluster_address}


def figures(table):
    return {row["figure"]: row["value"] for row in table}


def test_reduce_flow_promotes_skips_and_rejects(flows, server, job, tmp_path):
    first = flows.reduce_flow(label="label", **job, **QUICK)
    assert_same_cliques(first.model, reduce(job["data"], tmp_path / "plain").model)
    assert flows.reduce_flow(label="label", **job, **QUICK).version == first.version
    poor = flows.reduce_flow(
        label="label", **job, budget={"a": 1, "b": 1, "c": 9}, rule="vote", k=9, refine=False
    )
    assert store.current_version(job["model"]) == first.version

    runs = server.runs(tmp_path)
    assert [run["state_name"] for run in runs] == ["Completed", "Unchanged", "Rejected"]
    assert poor.reason in runs[2]["state"]["message"]
    assert set(server.tasks(runs[0], 9)) == {"plan", *fit.STAGES, "publish"}
    tables = server.tables(runs[0])
    assert figures(tables["model"])["Rows"] == "900"
    assert float(figures(tables["model"])["Reduction factor"]) >= 75
    assert "Seconds to build" in figures(tables["model"])
    assert sorted(row["class"] for row in tables["classes"]) == ["a", "b", "c"]


def test_score_flow_scores_only_new_files_and_shows_drift(flows, server, job, tmp_path):
    reduce(job["data"], job["model"])
    job |= {"out": tmp_path / "out", "incremental": True}
    assert [flows.score_flow(**job).rows for _ in range(2)] == [900, 0]
    pq.write_table(
        pq.read_table(job["data"]).slice(0, 10).set_column(0, "x", [[99.0] * 10]),
        job["data"] / "1.parquet",
    )
    assert flows.score_flow(**job).rows == 10
    assert len(pq.read_table(job["out"])) == 910
    shown = figures(server.tables(server.runs(tmp_path)[-1])["scoring"])
    assert shown["Outside every clique"] == "100.00%"
    assert float(shown["Outside every clique in training"].rstrip("%")) < 10


def test_update_flow_counts_files_once_and_can_be_gated(flows, server, job, tmp_path):
    reduce(job["data"], job["model"])
    job["validation"] = write_blobs(tmp_path / "validation.parquet", seed=9)
    write_blobs(job["data"] / "1.parquet", 300, seed=1)
    assert [flows.update_flow(**job).new_rows for _ in range(2)] == [300, 0]
    write_blobs(job["data"] / "2.parquet", 5000, seed=2, labels=("b", "a", "c"))
    assert "a real drop" in flows.update_flow(**job).reason
    assert store.read_model(job["model"]).class_counts.sum() == 1200
    runs = server.runs(tmp_path)
    assert [run["state_name"] for run in runs] == ["Completed", "Unchanged", "Rejected"]
    assert figures(server.tables(runs[0])["model"])["New rows"] == "300"


def test_sweep_flow(flows, server, job, tmp_path):
    options = {"budgets": [6], "builders": ["kmeans"], "folds": 2, "refine": False}
    flows.sweep_flow(job["data"], "label", tmp_path / "out", scheduler=job["scheduler"], **options)
    assert (tmp_path / "out/results.csv").exists()
    assert len(server.tables(server.runs(tmp_path)[0])["sweep"]) == 1


def test_a_passing_fault_is_retried_and_a_mistake_is_not(flows, server, job, tmp_path, monkeypatch):
    real, faults = fit.tune, [ConnectionError("away")]

    def tune(training):
        if faults:
            raise faults.pop()
        return real(training)

    monkeypatch.setattr(fit, "tune", tune)
    flows.reduce_flow(label="label", **job, **QUICK)
    with pytest.raises(UserError, match="budget"):
        flows.reduce_flow(label="label", **job, budget=2)
    retried, mistaken = server.runs(tmp_path)
    assert server.tasks(retried, 9)["tune"]["run_count"] == 2
    assert mistaken["state_name"] == "Failed"
    failed = wait_until(
        lambda: [t for t in server.tasks(mistaken, 1).values() if t["state_name"] == "Failed"]
    )
    assert [task["run_count"] for task in failed] == [1]


def test_the_command_gives_one_message_for_a_mistake_inside_a_flow(server, job, tmp_path):
    options = [f"--{name}={job[name]}" for name in ("model", "scheduler")]
    command = "knc", "fit", job["data"], "--label=label", "--prefect", *options
    with Process(tmp_path / "run", *command, *QUICK_FLAGS, "--budget=2", **server.env) as run:
        log = run.expect(2)
    (message,) = [line for line in log.splitlines() if not line.endswith("...")]
    assert message.startswith("Error: The budget")


def test_no_credential_reaches_the_database(flows, server, s3_url):
    data, where = write_blobs(f"{s3_url}/data.parquet"), {"model": f"{s3_url}/model", "workers": 1}
    flows.reduce_flow(data=data, label="label", **where, **QUICK, refine=False)
    with pytest.raises(UserError, match="credentials"):
        flows.score_flow(data.replace("://", "://me:hunter2@"), out=f"{s3_url}/out", **where)
    stored = b"".join(file.read_bytes() for file in server.home.glob("prefect.db*"))
    assert data.encode() in stored
    assert b"hunter2" not in stored
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in stored


def test_knc_serve_fires_on_schedule(server, job, tmp_path):
    values = {"cron": OFTEN, "label": "label", **job, **QUICK}
    lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in values.items()]
    (tmp_path / "often.toml").write_text("\n".join(["[reduce]", *lines]))
    env = {**server.env, "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with Process(tmp_path, "knc", "serve", "often.toml", **env) as serving:
        run = serving.wait_for(lambda: server.runs(tmp_path))[0]
        serving.send_signal(signal.SIGINT)
        assert "prefect deployment run knc-reduce/often" in serving.expect()
    assert (run["state_name"], run["auto_scheduled"]) == ("Completed", True)
    assert "holdout" in store.read_model(job["model"]).provenance


def test_prefect_yaml_runs_on_a_work_pool(flows, server, job, tmp_path):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    with get_client(sync_client=True) as client:  # Prefect's command would ask GitHub first
        template = ProcessWorker.get_default_base_job_template()
        client.create_work_pool(
            WorkPoolCreate(name="knc", type="process", base_job_template=template)
        )
    reduce(job["data"], job["model"])
    write_blobs(tmp_path / "incoming/0.parquet", 50)
    text = (INFRA / "prefect.yaml").read_text()
    (tmp_path / "prefect.yaml").write_text(
        text.replace("30 * * * *", OFTEN).replace("0 2 * * *", OFTEN)
    )
    env = {"KNC_LAKE": str(tmp_path), "KNC_LABEL": "label", "KNC_SCHEDULER": job["scheduler"]}
    with Process(tmp_path, "prefect", "--no-prompt", "deploy", "--all", **server.env, **env) as run:
        run.expect()

    def both_have_run():
        by_flow = {run["flow_id"]: run for run in reversed(server.runs(tmp_path))}
        return len(by_flow) == 2 and by_flow.values()

    command = "prefect", "worker", "start", "--pool=knc", "--type=process", "--install-policy=never"
    env = {**server.env, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    with Process(tmp_path / "worker", *command, **env) as worker:
        runs = worker.wait_for(both_have_run)
    assert [(run["state_type"], run["auto_scheduled"]) for run in runs] == [("COMPLETED", True)] * 2
    assert len(store.list_versions(job["model"])) == 2
    assert len(pq.read_table(tmp_path / "predictions")) == 50
