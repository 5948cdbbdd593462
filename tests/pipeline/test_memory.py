import tracemalloc

import numpy as np
import pytest

from knc_dask.io.sources.memory import array_source
from knc_dask.io.workspace import Workspace
from knc_dask.model.errors import UserError
from knc_dask.model.settings import FitSettings, TableSettings
from knc_dask.pipeline import partition
from knc_dask.pipeline.fit import FitJob
from knc_dask.pipeline.memory import MIB, predict_task_bytes
from knc_dask.pipeline.runner import ThreadRunner


def make_source(n_rows, n_features):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    return array_source(
        rng.standard_normal((n_rows, n_features), "f4") + y[:, None].astype("f4"), y
    )


def test_no_stage_needs_much_more_than_predicted(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "fits_in_memory", lambda *_: False)
    table, settings = TableSettings("label"), FitSettings(budget=40, scale="standard")
    with ThreadRunner(1) as runner, Workspace(tmp_path, "job") as workspace:
        FitJob(make_source(500, 100), table, settings, runner).finish()  # loads the kernels
        job = FitJob(make_source(200_000, 100), table, settings, runner, workspace)
        for stage, predicted in predict_task_bytes(job.profile(), settings).items():
            tracemalloc.start()
            try:
                getattr(job, stage)()
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert peak < 1.5 * predicted, stage


def test_a_fit_that_cannot_finish_is_refused_before_partitioning():
    source, table = make_source(20_000, 200), TableSettings("label")
    with ThreadRunner(1) as runner:
        runner.task_memory_bytes = 450 * MIB
        FitJob(source, table, FitSettings(budget=100), runner).partition()
        with pytest.raises(UserError, match=r"refine stage needs .* 450 MiB.*--budget"):
            FitJob(source, table, FitSettings(budget=20_000), runner).partition()
