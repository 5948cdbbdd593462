"""Scoring a table, URL to URL, in three steps that can each be tried again.

The driver plans and commits. Workers read the rows and write the predictions, and return counts.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from knc_dask.io.sinks.base import describe_columns
from knc_dask.io.sinks.output import Output
from knc_dask.io.sources import open_source
from knc_dask.io.storage import Url, absolute_url
from knc_dask.io.store import read_model
from knc_dask.io.table.columns import match_columns
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.settings import ClusterSettings, ScoreSettings, TableSettings, choose_rule
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.runner import Progress, ThreadRunner, no_progress
from knc_dask.pipeline.score_piece import Recipe, Scored, plan_output, score_piece
from knc_dask.pipeline.score_summary import ScoreSummary

__all__ = ["ScoreJob", "ScoreSummary", "score_table"]


def score_table(
    data: Url,
    model: Url,
    out: Url,
    table: TableSettings,
    cluster: ClusterSettings,
    options: ScoreSettings,
    progress: Progress = no_progress,
) -> ScoreSummary:
    """Predict every row of `data` by one version of `model`, and publish the result at `out`."""
    with ScoreJob(data, model, out, table, cluster, options, progress) as job:
        job.plan()
        job.score()
        return job.commit()


class ScoreJob:
    """The steps of `score_table`. Call them in order, inside a `with` block.

    Finished parts survive a failure or a kill, and the same job run again starts from them.
    """

    def __init__(
        self,
        data: Url,
        model: Url,
        out: Url,
        table: TableSettings,
        cluster: ClusterSettings,
        options: ScoreSettings,
        progress: Progress = no_progress,
    ) -> None:
        self._data, self._model_url, self._out = data, absolute_url(model), absolute_url(out)
        self._table, self._cluster, self._options = table, cluster, options
        self._progress = progress
        self._held = ExitStack()
        self._timings: dict[str, float] = {}
        self._scored: list[Scored] | None = None

    def __enter__(self) -> "ScoreJob":
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._held.__exit__(*exc_info)

    def plan(self) -> None:
        """Pin the model's version, check the input and the output, and reach the workers."""
        with self._timed("plan"), ExitStack() as held:
            options = self._options
            self._model = model = read_model(self._model_url, options.version)
            self._rule = choose_rule(model.rule, options.rule, options.k, options.weighting)
            table = model.schema.reading(self._table)
            source = open_source(self._data, table)
            features = match_columns(source, model.schema)
            kept, schema = plan_output(source, model, options)
            self._output = held.enter_context(Output(self._out, source, self._model_url, options))
            if scored_files := self._output.scored_files:
                source = open_source(self._data, table, skip_files=scored_files)
            self._source = source
            if source.pieces:
                self._start(held, features, kept, schema)
            self._held.push(held.pop_all())

    def score(self) -> None:
        """Stage the predictions of every piece that is not staged yet."""
        with self._timed("score"):
            scored = []
            if self._source.pieces:
                recipe = self._runner.share(self._recipe)
                calls = [(piece, i, recipe) for i, piece in enumerate(self._source.pieces)]
                tasks = self._runner.submit_pieces(score_piece, calls)
                scored = self._runner.gather(tasks, "Scoring")
            if not (self._options.incremental or any(piece.tally.rows for piece in scored)):
                matching = " that match the filter" if self._table.where else ""
                raise UserError(f"{self._source.name} has no rows{matching} to score.")
            self._scored = scored

    def commit(self) -> ScoreSummary:
        """Publish all the staged parts as one change."""
        if self._scored is None:  # a commit that failed may have used up some of the parts
            self.score()
        scored, self._scored = self._scored or [], None
        with self._timed("commit"):
            if parts := [piece.part for piece in scored if piece.part.n_rows]:
                self._output.commit(parts, self._source.files, self._version, self._run_tasks)
        return self._summarise(scored)

    @property
    def _version(self) -> str:
        return str(self._model.version)

    def _start(
        self, held: ExitStack, features: list[str], kept: list[str], schema: pa.Schema
    ) -> None:
        source = self._source
        # Whether a run overwrites has no bearing on its parts.
        job = [self._version, self._rule, self._table, kept, describe_columns(schema)]
        work_url = self._output.stage(schema, repr([job, source.files, len(source.pieces)]))
        reads = [self._model_url, *source.files]
        runner = open_runner(self._cluster, source.n_bytes, self._progress, reads, work_url)
        held.enter_context(runner)
        idle_threads = runner.n_threads // len(source.pieces)
        self._runner = runner
        self._recipe = Recipe(
            self._model_url,
            self._version,
            self._rule,
            features,
            kept,
            self._options.proba,
            self._table.missing,
            schema,
            self._output.sink,
            work_url,
            max(idle_threads, 1) if isinstance(runner, ThreadRunner) else 1,
        )

    def _run_tasks(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
        tasks = [self._runner.submit(function, *args) for args in calls]
        return self._runner.gather(tasks, "Writing")

    def _summarise(self, scored: list[Scored]) -> ScoreSummary:
        tallies = [piece.tally for piece in scored]
        class_rows = _class_rows(self._model, scored)
        rows, predicted = sum(tally.rows for tally in tallies), sum(class_rows.values())
        outside = sum(tally.outside for tally in tallies)
        return ScoreSummary(
            out=self._out,
            version=self._version,
            rule=self._rule,
            rows=rows,
            files=len(self._source.files),
            unscored=rows - predicted,
            filled=sum(tally.filled for tally in tallies),
            unseen=sum(tally.unseen for tally in tallies),
            class_rows=class_rows,
            outside_share=outside / predicted if predicted else None,
            training_outside_share=self._model.provenance.get("figures", {}).get("outside_share"),
            resumed_rows=sum(piece.tally.rows for piece in scored if piece.resumed),
            timings=dict(self._timings),
            notes=(*self._source.notes, *self._output.notes),
        )

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._timings[step] = time.perf_counter() - start


def _class_rows(model: Model, scored: list[Scored]) -> dict[str, int]:
    if not scored:
        return {}
    counts = sum((piece.tally.by_code for piece in scored[1:]), scored[0].tally.by_code).tolist()
    return {str(label): n for label, n in zip(model.classes.to_pylist(), counts, strict=True) if n}
