"""From a table's URL to a published model, in stages that can each be tried again."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from knc_dask.io import store
from knc_dask.io.sources import open_source
from knc_dask.io.sources.base import Source
from knc_dask.io.table.columns import assign_roles, match_columns
from knc_dask.io.workspace import Workspace
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.settings import ClusterSettings, FitSettings, PublishSettings, TableSettings
from knc_dask.model.version import VERSION
from knc_dask.pipeline.cluster import check_visible, open_runner
from knc_dask.pipeline.fit import STAGES, FitJob, as_json
from knc_dask.pipeline.gate import (
    Verdict,
    compare,
    judge,
    open_validation,
    usual_accuracy,
    validate,
)
from knc_dask.pipeline.holdout import Holdout, plan_holdout
from knc_dask.pipeline.memory import fits_in_memory
from knc_dask.pipeline.reduce_summary import ReduceSummary
from knc_dask.pipeline.runner import Progress, no_progress

RunStage = Callable[[str, Callable[[], None]], None]  # given a stage's name and its work

_LEAST_GATE_ROWS = 20  # of added files; on fewer, almost any model would pass


def reduce_table(
    data: str,
    model: str,
    table: TableSettings,
    settings: FitSettings,
    cluster: ClusterSettings,
    publish: PublishSettings = PublishSettings(),  # noqa: B008
    progress: Progress = no_progress,
    run_stage: RunStage = lambda name, work: work(),
) -> ReduceSummary:
    """Fit a new version, and make it current unless a gate rejects it.

    `run_stage` may call a stage's work again after a failure. Finished stages are checkpointed,
    so both that and a rerun after a crash go on from where the job stood.
    """
    job = _Reduction(data, model, table, settings, cluster, publish, progress)
    timings: dict[str, float] = {}

    def run(name: str, work: Callable[[], None]) -> None:
        start = time.perf_counter()
        run_stage(name, work)
        timings[name] = time.perf_counter() - start

    run("plan", job.plan)
    if job.unchanged:
        return ReduceSummary(model, job.unchanged, None, timings=timings)
    with job.workspace, job.connection:
        for stage in STAGES:
            run(stage, partial(job.on_cluster, partial(job.advance, stage)))
        if job.gated:
            run("gate", partial(job.on_cluster, job.gate))
        run("publish", job.store)
    if publish.keep_versions:
        run("prune", job.prune)
    return ReduceSummary(model, job.model, job.verdict, job.pruned, timings)


def plan_reduction(data: str, model: str, table: TableSettings) -> Source:
    """The source, after every check that needs no pass over its rows."""
    store.check_destination(model, data)
    source = open_source(data, table)
    assign_roles(source, table)
    return source


class _Reduction:
    """The state that the stages of one run share."""

    def __init__(
        self,
        data: str,
        url: str,
        table: TableSettings,
        settings: FitSettings,
        cluster: ClusterSettings,
        publish: PublishSettings,
        progress: Progress,
    ) -> None:
        self.data, self.url, self.table, self.settings = data, url, table, settings
        self.cluster, self.publish, self.progress = cluster, publish, progress
        self.connection = ExitStack()
        self.verdict = Verdict()
        self.pruned: list[str] = []
        self._fit: FitJob | None = None
        self._holdout: Holdout | None = None

    def plan(self) -> None:
        publish = self.publish
        self._source = plan_reduction(self.data, self.url, self.table)
        self._validation = open_validation(publish.validation, self._source.files, self.table)
        inputs = [self._source.files, self._validation and self._validation.files]
        recipe = [VERSION, as_json(self.table), as_json(self.settings)]
        gate = [publish.gate, publish.holdout, publish.max_drop]
        text = json.dumps([inputs, recipe, gate], sort_keys=True)
        self._fingerprint = hashlib.sha256(text.encode()).hexdigest()

        self.unchanged = self._find_unchanged() if publish.skip_unchanged else None
        asked = store.current_version(self.url) if publish.gate is None else publish.gate
        self.gated = bool(asked or self._validation)
        home = self.cluster.scratch or self.url
        self.workspace = Workspace(home, f"{self._fingerprint} {self.gated}")

    def on_cluster(self, work: Callable[[FitJob], None]) -> None:
        """Run a stage. After a failure, the next try gets a new connection and new tasks."""
        try:
            self._fit = self._fit or self._connect()
            work(self._fit)
        except Exception:
            self._fit, self.workspace.resumed = None, True
            with self.connection:  # the runner sees the error as it closes, and may explain it
                raise

    def advance(self, stage: str, fit: FitJob) -> None:
        result = getattr(fit, stage)()
        if stage == "profile" and not fits_in_memory(result, fit.runner):
            check_visible(fit.runner, writes=self.workspace.url)
        if stage == "finish":
            self.model: Model = result

    def gate(self, fit: FitJob) -> None:
        if store.current_version(self.url) is None:
            self.verdict = Verdict(True, "There was no current version to compare with.")
            return
        try:
            current = store.read_model(self.url)
        except UserError as error:
            self.verdict = Verdict(True, f"The current version cannot be loaded. {error}")
            return
        try:
            match_columns(self._validation or self._source, current.schema)
        except UserError as error:
            self.verdict = Verdict(False, f"The current version cannot score these rows. {error}")
            return
        if self._validation:
            args = self._validation, self.table, self.publish, fit.runner
            self.verdict = validate(self.model, current, *args)
            return
        usual, max_drop = usual_accuracy(current), self.publish.max_drop / 100
        for rows, seen in self._gate_rows(current):
            found = compare(self.model, current, rows, self.model.schema.label, fit.runner)
            self.verdict = judge(found, usual, seen, max_drop)
            if found.rows >= _LEAST_GATE_ROWS:
                break

    def store(self) -> None:
        facts: dict[str, Any] = {"fingerprint": self._fingerprint}
        if self._holdout:
            facts["holdout"] = self._holdout.record()
        model = replace(self.model, provenance=self.model.provenance | facts)
        version = store.write_model(model, self.url, self.verdict.passed, self.verdict.reason)
        self.model = replace(model, version=version)

    def prune(self) -> None:
        self.pruned = store.prune(self.url, self.publish.keep_versions or 1)

    def _connect(self) -> FitJob:
        source = self._source
        reads = [*source.files, *(self._validation.files if self._validation else ())]
        runner = open_runner(self.cluster, source.n_bytes, self.progress, reads)
        self.connection.enter_context(runner)
        if self.gated and not self._validation:
            share = self.publish.holdout
            self._holdout = self._holdout or plan_holdout(source, self.table, share, runner)
            source = self._holdout.split(source, held=False)
        return FitJob(source, self.table, self.settings, runner, self.workspace)

    def _find_unchanged(self) -> Model | None:
        """The version that this very job made, if it is current or was the last to be rejected."""
        versions = store.list_versions(self.url)
        for entry in versions:
            settled = entry.current or (entry is versions[-1] and entry.rejected is not None)
            if settled and entry.provenance.get("fingerprint") == self._fingerprint:
                try:
                    return store.read_model(self.url, entry.version)
                except UserError:  # damaged, so worth making again
                    return None
        return None

    def _gate_rows(self, current: Model) -> Iterator[tuple[Source, bool]]:
        """Held-out rows, fairest first, and whether the current model may have seen them."""
        assert self._holdout
        before = current.provenance
        record = None if "updated_from" in before else before.get("holdout")
        if shared := self._holdout.shared_with(record):
            yield shared.split(self._source, held=True), False
            return
        old_files = before.get("files", {})
        if old_files and old_files.items() < self._source.files.items():  # files were only added
            added = open_source(self.data, self.table, skip_files=old_files)
            yield self._holdout.split(added, held=True), False
        yield self._holdout.split(self._source, held=True), True
