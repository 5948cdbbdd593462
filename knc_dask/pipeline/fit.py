"""The stages of a fit, in order: the one pipeline behind the estimator, command and flow."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from knc_dask.io.sources.base import Source
from knc_dask.io.workspace import Workspace
from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Model
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings, TableSettings
from knc_dask.model.version import VERSION
from knc_dask.pipeline.build import build_shards, merge_classes
from knc_dask.pipeline.finish import finish
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.profile import profile_source
from knc_dask.pipeline.refine import Refined, refine
from knc_dask.pipeline.runner import Future, Runner
from knc_dask.pipeline.tune import Plan, tune

T = TypeVar("T")

STAGES = ("profile", "partition", "tune", "build", "merge", "refine", "finish")


class FitJob:
    """One fit. Each stage runs those before it if need be, runs once, and can be retried.

    With a workspace, finished stages are checkpointed, and a rerun starts from them.
    """

    def __init__(
        self,
        source: Source,
        table: TableSettings,
        settings: FitSettings,
        runner: Runner,
        workspace: Workspace | None = None,
    ) -> None:
        self.source, self.table, self.settings = source, table, settings
        self.runner, self.workspace = runner, workspace
        self._done: dict[str, Any] = {}
        self._built: list[Future] = []

    def profile(self) -> Profile:
        return self._once(
            "profile", lambda: profile_source(self.source, self.table, self.runner), Profile
        )

    def partition(self) -> Training:
        inputs = self.source, self.table, self.profile(), self.settings, self.runner, self.workspace
        return self._once("partition", lambda: Training(*inputs))

    def tune(self) -> Plan:
        return self._once("tune", lambda: tune(self.partition()), Plan)

    def build(self) -> None:
        if not self._built and not self._restore("merge", Cliques):
            self._built = build_shards(self.partition(), self.tune())

    def merge(self) -> Cliques:
        self.build()
        cliques = self._once(
            "merge", lambda: merge_classes(self.partition(), self.tune(), self._built), Cliques
        )
        self._built = []
        return cliques

    def refine(self) -> Refined:
        return self._once(
            "refine", lambda: refine(self.partition(), self.tune(), self.merge()), Refined
        )

    def finish(self) -> Model:
        return self._once("finish", self._make_model)

    def _make_model(self) -> Model:
        profile, training = self.profile(), self.partition()
        fitted = finish(training, self.tune(), self.refine())
        # Until now classes were numbered by first appearance; a model lists them sorted.
        order = pc.sort_indices(profile.classes).to_numpy()
        codes = np.argsort(order).astype(np.int32)[fitted.cliques.codes]
        figures = {
            name: [value[code] for code in order] if name.startswith("class_") and value else value
            for name, value in fitted.figures.items()
        }
        return Model(
            cliques=replace(fitted.cliques, codes=codes),
            classes=profile.classes.take(order),
            class_counts=profile.class_counts[order],
            schema=replace(profile.schema, fills=training.fills.result()),
            scaling=fitted.scaling,
            rule=fitted.rule,
            calibrations=fitted.calibrations,
            provenance={
                "package_version": VERSION,
                "source": self.source.name,
                "files": self.source.files,
                "rows": profile.n_rows,
                "table": as_json(self.table),
                "settings": as_json(self.settings),
                "notes": [*self.source.notes, *profile.notes],
                "figures": figures | {"filled_values": profile.n_missing},
            },
        )

    def _once(self, stage: str, run: Callable[[], T], saved_as: type[T] | None = None) -> T:
        if not self._restore(stage, saved_as):
            self._done[stage] = run()
            if self.workspace and saved_as:
                self.workspace.save(stage, self._done[stage])
        return self._done[stage]

    def _restore(self, stage: str, saved_as: type | None) -> bool:
        """Whether the stage is done, by this job or by an earlier run."""
        if stage not in self._done and saved_as and self.workspace and self.workspace.resumed:
            saved: Any = self.workspace.load(stage, saved_as)
            self._done |= {} if saved is None else {stage: saved}
        return stage in self._done


def fit_model(
    source: Source,
    table: TableSettings,
    settings: FitSettings,
    runner: Runner,
    workspace: Workspace | None = None,
) -> Model:
    """Run every stage."""
    return FitJob(source, table, settings, runner, workspace).finish()


def recorded_settings(model: Model) -> FitSettings:
    """The settings that a model was fitted with: the inverse of `as_json`."""
    labels = {str(label): label for label in model.classes.to_pylist()}
    values = dict(model.provenance.get("settings", {}))
    for name, value in values.items():
        if isinstance(value, Mapping):
            values[name] = {labels.get(text, text): item for text, item in value.items()}
    return FitSettings(**values)


def as_json(settings: TableSettings | FitSettings) -> dict[str, Any]:
    """Settings as they are recorded. Labels that are keys become text."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    for name, value in values.items():
        if isinstance(value, Mapping):
            values[name] = {str(label): np.asarray(item).item() for label, item in value.items()}
        elif isinstance(value, tuple | np.generic):
            values[name] = np.asarray(value, object).tolist()
    return values
