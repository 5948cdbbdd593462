"""From a table's URL to a published model."""

import json

from knc_dask.io.sources import open_source
from knc_dask.io.store import check_destination, read_model, write_model
from knc_dask.io.workspace import Workspace
from knc_dask.model.model import Model
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.fit import as_json, fit_model
from knc_dask.pipeline.runner import Progress, no_progress


def reduce_table(
    data: str,
    model: str,
    table: TableSettings,
    settings: FitSettings,
    cluster: ClusterSettings,
    progress: Progress = no_progress,
) -> Model:
    """Fit, and publish the result as the model's current version."""
    check_destination(model, data)
    source = open_source(data, table)
    fingerprint = json.dumps([source.files, as_json(table), as_json(settings)], sort_keys=True)
    with (
        Workspace(cluster.scratch or model, fingerprint) as workspace,
        open_runner(cluster, source.n_bytes, progress) as runner,
    ):
        fitted = fit_model(source, table, settings, runner, workspace)
        return read_model(model, write_model(fitted, model))
