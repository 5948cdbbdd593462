"""From a table's URL to a model's next version, with each file counted once."""

import json
import posixpath
import re
from dataclasses import dataclass, replace

from knc_dask.io import store
from knc_dask.io.sources import open_source
from knc_dask.io.sources.base import Source
from knc_dask.io.sources.formats import find_table
from knc_dask.io.workspace import Workspace
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.settings import Budget, ClusterSettings, PublishSettings, TableSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.fit import as_json, recorded_settings
from knc_dask.pipeline.gate import Verdict, open_validation, validate
from knc_dask.pipeline.reduce_summary import Outcome
from knc_dask.pipeline.runner import Progress, no_progress
from knc_dask.pipeline.update import Ledger, read_ledger, update_model


@dataclass(frozen=True)
class UpdateSummary(Outcome):
    """What an update did. With no new rows, `model` is the version that was already current."""

    new_rows: int = 0
    new_classes: int = 0
    skipped_files: int = 0

    @property
    def notes(self) -> list[str]:
        skipped = f"Files that the model already has, skipped: {self.skipped_files:,}."
        own = self.model.provenance["notes"] if self.new_rows else []
        return [*own, skipped] if self.skipped_files else own

    def lines(self) -> list[str]:
        model = self.model
        if self.verdict is None:
            return [f"No new rows. Version {model.version} of {self.url} stays current."]
        return [
            f"Folded in {self.new_rows:,} rows. New classes: {self.new_classes:,}.",
            f"{len(model.cliques):,} cliques now stand for {model.class_counts.sum():,} rows in "
            f"{len(model.classes):,} classes.",
            *self._storage_lines(self.verdict),
        ]


def update_table(
    data: str,
    model: str,
    table: TableSettings,
    cluster: ClusterSettings,
    budget: Budget | None = None,
    reread: bool = False,
    progress: Progress = no_progress,
    publish: PublishSettings = PublishSettings(),  # noqa: B008
) -> UpdateSummary:
    """Fold the files that the current version has not seen into it, and publish the result.

    The label, weight and budget are the model's unless given. A file that the model has part of,
    since it has changed, was filtered or may come from a lake table's compaction, is refused, or
    with `reread` is counted in full.
    Only a validation table can gate an update: the new rows cannot show what it has forgotten.
    """
    store.check_destination(model, data)
    current = store.read_model(model)
    settings = recorded_settings(current)
    settings = settings if budget is None else replace(settings, budget=budget)
    weight = table.weight or current.provenance.get("table", {}).get("weight")
    table = current.schema.reading(replace(table, weight=weight))

    source = open_source(data, table)
    ledger = read_ledger(current)
    trained_on = set(source.files).union(*ledger.values())
    validation = open_validation(publish.validation, trained_on, table)
    seen = _seen_files(source.files, ledger, table.where or "", reread)
    retired = _retired_files(source, table, ledger)
    if seen and len(seen) < len(source.files):
        source = open_source(data, table, seen)
    if not source.pieces or source.files.keys() <= seen:
        return UpdateSummary(model, current, None, skipped_files=len(seen))

    if retired and not reread:
        raise UserError(
            f"The model has rows from {min(retired)}, which {source.name} no longer uses, so its "
            "new files may hold the same rows. Fit again, or give --reread to count them as new."
        )

    fingerprint = json.dumps([current.version, source.files, as_json(table), as_json(settings)])
    with (
        Workspace(cluster.scratch or model, fingerprint) as workspace,
        open_runner(cluster, source.n_bytes, progress, source.files) as runner,
    ):
        updated = update_model(
            _forget(current, retired), source, table, runner, settings, workspace
        )
        verdict = Verdict()
        if validation:
            verdict = validate(updated, current, validation, table, publish, runner)
        if store.current_version(model) != current.version:
            raise UserError(
                f"Version {current.version} of {model} was replaced during the update, so "
                "nothing was stored. Run it again."
            )
        version = store.write_model(updated, model, verdict.passed, verdict.reason)
    pruned = store.prune(model, publish.keep_versions) if publish.keep_versions else []
    updated = replace(updated, version=version)
    new_rows = int(updated.class_counts.sum() - current.class_counts.sum())
    new_classes = len(updated.classes) - len(current.classes)
    return UpdateSummary(model, updated, verdict, pruned, new_rows, new_classes, len(seen))


def _seen_files(files: dict[str, str], ledger: Ledger, where: str, reread: bool) -> set[str]:
    """The files whose rows under this filter are all in the model.

    Two different filters are taken to pick different rows.
    """
    whole, same = ledger.get("", {}), ledger.get(where, {})
    seen = {name for name, token in files.items() if token in (whole.get(name), same.get(name))}
    overlapping = (whole, same) if where else ledger.values()
    if not reread and (partly := (files.keys() - seen) & set().union(*overlapping)):
        raise UserError(
            f"The model has rows from {min(partly)}, which has changed since or was read with a "
            "filter. Put new rows in new files, or give --reread to count all its rows as new."
        )
    return seen


def _retired_files(source: Source, table: TableSettings, ledger: Ledger) -> set[str]:
    """The model's files from a Delta or Iceberg table that the table has since dropped.

    Compacting, deleting and merging all copy the surviving rows into files with new names.
    """
    if not find_table(source.name).format.snapshots:
        return set()
    live = (open_source(source.name, replace(table, where=None)) if table.where else source).files
    # The name of a table in a catalogue does not say where its files are.
    folder = posixpath.dirname(posixpath.commonprefix(list(live)))
    folder = re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)  # they may all be in one partition
    homes = tuple(f"{home}/" for home in (source.name, folder) if home)
    return {
        name for files in ledger.values() for name in files.keys() - live if name.startswith(homes)
    }


def _forget(model: Model, names: set[str]) -> Model:
    """The model without those files in its ledger, so that they are objected to only once."""
    ledger = {
        where: {name: token for name, token in files.items() if name not in names}
        for where, files in read_ledger(model).items()
    }
    return replace(model, provenance=model.provenance | {"files_by_filter": ledger})
