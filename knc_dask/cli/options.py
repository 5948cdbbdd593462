"""Options that several commands share. Each group reaches its command as one settings object."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from knc_dask.model.settings import (
    BUILDERS,
    MISSING,
    RULES,
    SCALES,
    WEIGHTINGS,
    ClusterSettings,
    FitSettings,
    TableSettings,
)

Command = Callable[..., Any]
Option = Callable[[Command], Command]


def bundle(name: str, settings: type, *options: Option) -> Option:
    """A decorator that adds the options, and passes them as `name`, an instance of `settings`.

    An option that is not given takes its field's default, so defaults are declared only there.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> Any:
            own = {key: values.pop(key) for key in keys}
            given = {key: value for key, value in own.items() if value is not None}
            return command(**values, **{name: settings(**given)})

        others = len(getattr(run, "__click_params__", []))
        for option in reversed(options):
            option(run)
        keys = [param.name for param in run.__click_params__[others:]]  # type: ignore[attr-defined]
        assert set(keys) <= {field.name for field in fields(settings)}
        return run

    return decorate


def _size(text: str) -> int | float:
    """Rows, as in "2", or a share, as in "0.01" or "1%"."""
    return int(text) if text.isdigit() else float(text.removesuffix("%")) / 100 ** ("%" in text)


_READING = (
    click.option(
        "--missing",
        type=click.Choice(MISSING),
        help="For an empty, NaN or infinite feature: fill it with the training median (default), "
        "skip the row, or stop.",
    ),
    click.option("--where", metavar="FILTER", help="Rows to use, as in \"day >= '2026-01-01'\"."),
    click.option("--snapshot", metavar="ID", help="A Delta version or an Iceberg snapshot."),
    click.option("--encoding", metavar="NAME", help="Of a CSV file. Default: utf-8."),
)

table_options = bundle("table", TableSettings, *_READING)

training_options = bundle(
    "table",
    TableSettings,
    click.option("--label", required=True, metavar="COL", help="The column of classes."),
    click.option(
        "--features",
        multiple=True,
        metavar="COL",
        help="Use only this column; repeat for more. Default: all but ids, dates and free text.",
    ),
    click.option("--exclude", multiple=True, metavar="COL", help="Leave this column out."),
    click.option("--weight", metavar="COL", help="A column of row weights."),
    *_READING,
)

_RECIPE = (
    click.option(
        "--refine/--no-refine", default=None, help="Tune cliques across classes (default)."
    ),
    click.option(
        "--scale", type=click.Choice(SCALES), help="Default: auto, learned from the rows."
    ),
    click.option("-k", type=int, help="Cliques in a vote or potential (0: all). Default: 5."),
    click.option("--weighting", type=click.Choice(WEIGHTINGS), help="Of those. Default: uniform."),
    click.option("--class-weight", type=click.Choice(["balanced"]), help="Weigh classes equally."),
    click.option("--proportion", type=float, help="Of the rows, for the ball and peel builders."),
    click.option("--min-size", type=_size, metavar="N|P%", help="Least rows in a clique."),
    click.option("--reduce-overlap", is_flag=True, help="Shrink a class's overlapping cliques."),
    click.option("--shared-rows", is_flag=True, help="Count a row in each clique that holds it."),
    click.option("--seed", type=int, help="Default: 0."),
)

recipe_options = bundle("fit", FitSettings, *_RECIPE)  # all but what a sweep varies

fit_options = bundle(
    "settings",
    FitSettings,
    click.option(
        "--budget",
        metavar="auto|N|P%",
        help="The most cliques in all, or a share of the rows. Default: auto, about 1%.",
    ),
    click.option("--builder", type=click.Choice(BUILDERS), help="Default: kmeans."),
    click.option("--rule", type=click.Choice(("auto", *RULES)), help="To store. Default: auto."),
    *_RECIPE,
)

cluster_options = bundle(
    "cluster",
    ClusterSettings,
    click.option("--workers", type=int, help="Start a local cluster of this many processes."),
    click.option("--memory-limit", metavar="SIZE", help="For each local worker, as in 1GiB."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster."),
    click.option(
        "--scratch",
        metavar="URL",
        help="For the working files of fit, update and sweep. Default: with their output.",
    ),
)

REJECTED = 3  # the exit code when a gate rejects a version

PUBLISHING = (
    click.option(
        "--validation",
        metavar="DATA",
        help="Promote only if accuracy on this table has not really dropped. "
        f"A rejected version is kept, and the exit code is {REJECTED}.",
    ),
    click.option("--max-drop", type=float, metavar="POINTS", help="To let pass. Default: 0."),
    click.option("--keep-versions", type=int, metavar="N", help="Delete older versions."),
)
