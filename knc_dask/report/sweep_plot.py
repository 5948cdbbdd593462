"""Accuracy against budget."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from knc_dask.model.settings import FitSettings
from knc_dask.model.sweep import Result, Sweep
from knc_dask.report.plot import COLORS, INK, encode, new_axes

_LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))  # one for each rule
_MARKERS = "osD^v"


@dataclass(frozen=True)
class Series:
    """One builder and rule, from few cliques to many."""

    name: str
    color: str  # the builder's
    style: int  # the rule's
    results: list[Result]


def group_series(sweep: Sweep) -> list[Series]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in sweep.results:
        fit = result.fit
        builder = f"{fit.builder}, {'refined' if fit.refine else 'unrefined'}"
        builder += " (default)" if fit == FitSettings(fit.budget, seed=fit.seed) else ""
        groups.setdefault((builder, result.rule), []).append(result)
    colors = dict(zip(dict.fromkeys(builder for builder, _ in groups), cycle(COLORS)))
    rules = list(dict.fromkeys(rule for _, rule in groups))
    return [
        Series(
            builder + (f", {rule}" if len(rules) > 1 else ""),
            colors[builder],
            rules.index(rule),
            sorted(results, key=lambda result: result.cliques),
        )
        for (builder, rule), results in groups.items()
    ]


def plot_sweep(sweep: Sweep, kind: str) -> bytes:
    """A line with its 95% band for each series, and the baseline, as "svg" or "png"."""
    axes = new_axes(10, 5)
    for series in group_series(sweep):
        _draw_series(axes, series)
    baseline = 100 * sweep.baseline.accuracy.mean
    least = baseline - sweep.tolerance
    axes.axhline(baseline, color=INK, lw=1.2, label=f"1-NN on all rows: {baseline:.2f}%")
    if sweep.tolerance:
        axes.axhline(least, color=INK, lw=0.8, ls=":", label=f"{sweep.tolerance:g} points below it")
    if chosen := sweep.smallest:
        point = chosen.cliques, 100 * chosen.accuracy.mean
        axes.plot(*point, "o", ms=14, mfc="none", mec=INK, label="smallest good model")

    axes.set(xscale="log", xlabel="cliques", ylabel="accuracy, %")
    axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100.5))
    axes.xaxis.set_minor_locator(NullLocator())
    sizes = sorted({result.cliques for result in sweep.results})
    if len(sizes) == 1 or np.diff(np.log(sizes)).min() > np.log(sizes[-1] / sizes[0]) / 14:
        axes.set_xticks(sizes)
    else:  # a tick at each size would be crowded
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    columns = 1 + len(axes.get_legend_handles_labels()[1]) // 24
    axes.figure.legend(loc="outside right upper", frameon=False, ncols=columns, fontsize=9)
    return encode(axes, kind)


def _draw_series(axes: Axes, series: Series) -> None:
    sizes = [result.cliques for result in series.results]
    means = 100 * np.array([result.accuracy.mean for result in series.results])
    margins = 100 * np.array([result.accuracy.ci95 for result in series.results])
    line, marker = _LINES[series.style], _MARKERS[series.style]
    axes.plot(sizes, means, color=series.color, ls=line, marker=marker, ms=5, label=series.name)
    axes.fill_between(sizes, means - margins, means + margins, color=series.color, alpha=0.15, lw=0)
    # A series of one size has no band to show its interval.
    axes.vlines(sizes, means - margins, means + margins, series.color, alpha=0.5, lw=1)
