"""Folding new rows into a model, in its own encoding and scaling, without the old rows."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import Source
from knc_dask.io.workspace import Workspace
from knc_dask.learn import update
from knc_dask.learn.budget import label_budgets, share_budget, total_budget
from knc_dask.learn.coverage import COVERAGE, add_tallies, row_gaps, tally
from knc_dask.learn.verdict import judge
from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration, Model
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings, Rule, TableSettings
from knc_dask.model.version import VERSION
from knc_dask.pipeline.build import build_shards, merge_classes
from knc_dask.pipeline.fit import as_json, recorded_settings
from knc_dask.pipeline.gate import usual_accuracy
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.resume import resume
from knc_dask.pipeline.runner import Runner
from knc_dask.pipeline.tune import Plan, sample_rows
from knc_dask.pipeline.update_profile import join_classes, profile_update

_SAMPLE_ROWS = 2000
_LEAST_PRESENCE = 0.6  # below it, the new rows are too one-sided to refine on
_TELLING_ROWS = 200  # at this many, new rows get half the say in the radii's level
_ASSUMED_ACCURACY = 0.95  # of a model that has not measured its own

Ledger = dict[str, dict[str, str]]  # by row filter ("" for none): each file read, and its token


def read_ledger(model: Model) -> Ledger:
    """The files that the model has rows of."""
    facts = model.provenance
    where = facts.get("table", {}).get("where") or ""
    return facts.get("files_by_filter") or {where: facts.get("files", {})}


def update_model(
    model: Model,
    source: Source,
    table: TableSettings,
    runner: Runner,
    settings: FitSettings | None = None,
    workspace: Workspace | None = None,
) -> Model:
    """The model with all of the source's rows folded in, by default under its own settings.

    Of `table`, the choice of features is ignored: they are the model's.
    """
    profile = profile_update(model.schema, source, table, runner)
    settings = settings or recorded_settings(model)
    return _Update(model, profile, source, table, settings, runner, workspace).run()


class _Update:
    """Classes are numbered as in the new rows' profile, followed by those that the rows lack."""

    def __init__(
        self,
        model: Model,
        profile: Profile,
        source: Source,
        table: TableSettings,
        settings: FitSettings,
        runner: Runner,
        workspace: Workspace | None,
    ) -> None:
        self.model, self.source, self.settings, self.runner = model, source, settings, runner
        self.where = table.where or ""
        self.classes, places = join_classes(model.classes, profile.classes)
        self.old = replace(model.cliques, codes=places[model.cliques.codes])
        self.old_rows, self.new_rows = np.zeros((2, len(self.classes)), np.int64)
        self.old_rows[places] = np.maximum(model.class_counts, 1)  # given counts may round to 0
        self.new_rows[: len(profile.classes)] = profile.class_counts
        self.rows = self.old_rows + self.new_rows

        figures = model.provenance.get("figures", {})
        self.refinement = figures.get("refinement")
        self.usual = (
            figures.get("usual_accuracy") or figures.get("held_out_accuracy") or _ASSUMED_ACCURACY
        )
        weighted = replace(settings, class_weight=self._class_weight(profile.classes))
        self.training = Training(source, table, profile, weighted, runner, workspace)
        self.sample = sample_rows(self.training, _SAMPLE_ROWS)
        self.scaling = runner.share(model.scaling)

    def run(self) -> Model:
        change = self._plan()
        cliques = self._fold(change)
        # Calibrated now, while the cliques that were kept have not yet seen these rows.
        calibrations = self._calibrate(cliques)
        say, n_new = self._new_share(), self.new_rows.sum()
        if self.settings.refine and change.presence >= _LEAST_PRESENCE and len(self.classes) > 1:
            cliques = self._refine(cliques, change)
            say = max(say, change.presence * n_new / (n_new + _TELLING_ROWS))
        cliques, outside = self._cover(cliques, say)
        return self._model(self._count(cliques, change), calibrations, outside)

    def _plan(self) -> update.Change:
        old, shares = self.old, self.new_rows / self.rows
        sizes = np.bincount(old.codes, minlength=len(shares))
        room = sizes == 0 if self.settings.builder == "ball" else self.new_rows
        budget, caps = self.settings.budget, sizes + room
        if isinstance(budget, Mapping):
            labels = self.classes.to_pylist()
            named = {label: budget[label] for label in labels if label in budget}
            budgets = np.minimum(label_budgets(named, labels), caps)
        else:
            total = total_budget(budget, int(self.rows.sum()), len(caps))
            total = max(total, len(old)) if budget == "auto" else total
            budgets = update.settle_budgets(share_budget(total, self.rows, caps), sizes)
        rebuilt = shares > 0
        if self.refinement:
            args = self.sample, self.runner.share(old), self.scaling, shares, self.usual
            rebuilt &= self.runner.submit(update.outgrown, *args).result()
        return update.Change(
            budgets, shares, rebuilt, update.presence(self.old_rows, self.new_rows)
        )

    def _fold(self, change: update.Change) -> Cliques:
        runner, present = self.runner, slice(len(self.training.profile.classes))
        # Finer than the budget, so that merging can choose which rows go together.
        budgets = np.where(change.rebuilt, 4, 1) * change.budgets
        plan = Plan(self.model.scaling, budgets[present], np.zeros(len(budgets))[present])
        fresh = merge_classes(self.training, plan, build_shards(self.training, plan))
        args = runner.share(self.old), runner.share(fresh), change, self.settings
        folded = runner.submit(update.fold, *args, bool(self.refinement))
        all_new = bool(self.refinement) and change.rebuilt.all()
        if self.refinement and change.rebuilt.any() and not all_new:
            terms = self.scaling, change.rebuilt, self.usual
            folded = runner.submit(update.admit, self.sample, folded, *terms)
        cliques = runner.gather([folded], "Fold")[0]
        if all_new or self._equal_radii():
            return replace(cliques, radii=np.full(len(cliques), np.median(self.old.radii)))
        return cliques

    def _refine(self, cliques: Cliques, change: update.Change) -> Cliques:
        if not self.refinement:  # start from equal radii, as a fit does
            cliques = replace(cliques, radii=np.full(len(cliques), np.median(cliques.radii)))
        tuned, recipe = resume(self.training, cliques, self.model.scaling, self.refinement or {})
        self.refinement = self.refinement or asdict(recipe)
        return update.anchor(cliques, tuned, change.trust)

    def _calibrate(self, cliques: Cliques) -> dict[Rule, Calibration]:
        known, args = (
            self.model.calibrations,
            (self.sample, self.runner.share(cliques), self.scaling),
        )
        tasks = [self.runner.submit(judge, *args, rule, len(self.classes)) for rule in known]
        share = self._new_share() if len(self.model.classes) > 1 else 1.0
        return {
            rule: update.blend(known[rule], verdict.calibration, share)
            for rule, verdict in zip(known, self.runner.gather(tasks, "Calibrating"), strict=True)
        }

    def _cover(self, cliques: Cliques, share: float) -> tuple[Cliques, float]:
        """Radii shifted `share` of the way to covering the new rows, and the rows left outside."""
        args = self.sample, self.runner.share(cliques), self.scaling
        gaps = self.runner.submit(row_gaps, *args).result()
        shift = 0.0
        if self.refinement or self._equal_radii():
            shift = max(share * np.quantile(gaps, COVERAGE), -cliques.radii.min())
        before = self.model.provenance.get("figures", {}).get("outside_share", 1 - COVERAGE)
        outside = before + share * ((gaps > shift).mean() - before)
        return replace(cliques, radii=cliques.radii + shift), float(outside)

    def _count(self, cliques: Cliques, change: update.Change) -> Cliques:
        """Add the new rows to the counts of the classes that merging has not counted them in."""
        uncounted = ~change.rebuilt & (change.shares > 0)
        if not uncounted.any():
            return cliques
        runner, shards = self.runner, self.training.shards
        args = runner.share(cliques), self.scaling, len(self.classes), self.settings.shared_rows
        tasks = [shards.submit(shard, tally, *args) for shard in range(len(shards))]
        counts = runner.gather([runner.reduce(add_tallies, tasks)], "Counting")[0].counts
        return replace(cliques, counts=cliques.counts + counts * uncounted[cliques.codes])

    def _model(
        self, cliques: Cliques, calibrations: dict[Rule, Calibration], outside: float
    ) -> Model:
        order, before = pc.sort_indices(self.classes).to_numpy(), self.model.provenance
        ledger = read_ledger(self.model)
        provenance = {
            "package_version": VERSION,
            "source": self.source.name,
            "files": before.get("files", {}) | self.source.files,
            "rows": int(self.rows.sum()),
            "files_by_filter": ledger
            | {self.where: ledger.get(self.where, {}) | self.source.files},
            "table": before.get("table", {}),
            "settings": as_json(self.settings),
            "notes": [*self.source.notes, *self.training.profile.notes],
            "updated_from": self.model.version,
            "figures": {
                "new_rows": int(self.new_rows.sum()),
                "usual_accuracy": self.usual,
                "outside_share": outside,
                "coverage": 1 - outside,
                "refinement": self.refinement,
            },
        }
        # For the gate. With more classes to tell apart, the fit's accuracy is no longer the bar.
        if (usual := usual_accuracy(self.model)) and len(self.classes) == len(self.model.classes):
            provenance["usual"] = asdict(usual)
        # With one class there was no rule to choose, and geometric radii classify badly.
        unchosen = self.settings.rule == "auto" and len(self.model.classes) == 1
        geometric = not (self.refinement or self._equal_radii())
        return replace(
            self.model,
            rule=Rule("center") if unchosen and geometric else self.model.rule,
            cliques=replace(cliques, codes=np.argsort(order).astype(np.int32)[cliques.codes]),
            classes=self.classes.take(order),
            class_counts=self.rows[order],
            calibrations=calibrations,
            provenance=provenance,
            version=None,
        )

    def _class_weight(self, present: pa.Array) -> dict | None:
        """A weight for each class in the new rows. "balanced" goes by all rows so far."""
        asked, labels = self.settings.class_weight, self.classes.to_pylist()
        if asked is None:
            return None
        if isinstance(asked, Mapping):
            factors = [asked.get(label, 1.0) for label in labels]
        else:
            factors = (self.rows.mean() / self.rows).tolist()
        return dict(zip(present.to_pylist(), factors, strict=False))

    def _new_share(self) -> float:
        return float(self.new_rows.sum() / self.rows.sum())

    def _equal_radii(self) -> bool:
        """Whether the model's radii only mark the training data's extent, the same for all."""
        points = self.settings.builder in ("kmeans", "random") and not self.refinement
        return points and bool(np.ptp(self.old.radii) == 0)
