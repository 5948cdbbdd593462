"""A model's cliques as a table that other tools can read."""

import uuid
from dataclasses import replace

import numpy as np
import pyarrow as pa

from knc_dask.io.folders import open_file
from knc_dask.io.sinks import CsvSink, ZarrSink, open_sink
from knc_dask.io.sinks.base import VERSION_COLUMN, Part
from knc_dask.io.sinks.output import Output
from knc_dask.io.sources.memory import table_source, vector_column
from knc_dask.io.storage import Url, absolute_url
from knc_dask.io.store import read_model
from knc_dask.model.model import Model
from knc_dask.model.settings import ScoreSettings
from knc_dask.pipeline.score_piece import claim_name
from knc_dask.search.scale import invert_scaling


def export_model(url: Url, out: Url, version: str | None = None, overwrite: bool = False) -> Model:
    """Write `clique_table` in any format that predictions take, and under the same guards."""
    url, out = absolute_url(url), absolute_url(out)
    model = read_model(url, version)
    table = clique_table(model, flat=isinstance(open_sink(out), CsvSink | ZarrSink))
    source = replace(table_source(table), name=url)
    with Output(out, source, url, ScoreSettings(overwrite=overwrite)) as output:
        part = Part(
            f"{output.stage(table.schema, uuid.uuid4().hex)}/0", len(table), table.nbytes, ()
        )
        with open_file(part.url, "wb") as file:
            output.sink.write_part(file, table.schema, [table])
        output.commit([part], {}, str(model.version), lambda f, calls: [f(*a) for a in calls])
    return model


def clique_table(model: Model, flat: bool = False) -> pa.Table:
    """One row per clique: its centre in the input's columns and units, its label, and its size.

    A category column holds the centre's largest category. A vector column `v` is a list, or if
    `flat` the columns `v0`, `v1` and so on. A name that is taken gets an underscore at its end.
    """
    cliques, columns = model.cliques, {VERSION_COLUMN: pa.repeat(model.version, len(model.cliques))}
    taken = {VERSION_COLUMN}

    def add(name: str, values: pa.Array | np.ndarray) -> None:
        columns[claim_name(name, taken, suffix="_")] = values

    ends = np.cumsum([column.width for column in model.schema.columns])
    blocks = np.split(invert_scaling(model.scaling, cliques.centers), ends[:-1], axis=1)
    for column, block in zip(model.schema.columns, blocks, strict=True):
        if column.kind == "number":
            add(column.name, block[:, 0])
        elif column.kind == "category":
            add(column.name, pa.array(column.categories).take(block.argmax(1)))
        elif flat:
            for j in range(column.width):
                add(f"{column.name}{j}", block[:, j])
        else:
            add(column.name, vector_column(block))
    add(model.schema.label, model.classes.take(cliques.codes))
    add("clique", np.arange(len(cliques), dtype=np.int32))
    add("radius", cliques.radii)
    add("count", cliques.counts)
    add("log_density", cliques.log_densities)
    return pa.table(columns).select([*range(1, len(columns)), 0])
