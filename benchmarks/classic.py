"""The classic MNIST experiment: random rows against per-label k-means, as prototypes for 1-NN.

    python -m benchmarks.classic [--budget N]... [--trials N] [--plot FILE]

Both use raw pixels and the nearest centre. Our default fit and 1-NN on all rows stand beside them.
"""

import tempfile
from pathlib import Path

import click

from benchmarks.datasets import load
from benchmarks.tables import print_table
from knc_dask.io.sources.memory import LABEL, array_source
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.model.sweep import SweepSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.sweep import run_sweep
from knc_dask.report.sweep import HEADERS, cells, design, verdict
from knc_dask.report.sweep_plot import plot_sweep

RECIPES = [
    FitSettings(),
    FitSettings(builder="kmeans", refine=False, scale="none", rule="center"),
    FitSettings(builder="random", refine=False, scale="none", rule="center"),
]


@click.command(help=__doc__)
@click.option("--budget", "budgets", multiple=True, default=[100, 1_000, 5_000, 10_000])
@click.option("--trials", default=5)
@click.option("--plot", type=Path, default="docs/mnist.svg", help="An .svg or .png file.")
def main(budgets: tuple[int, ...], trials: int, plot: Path) -> None:
    X, y, X_test, y_test = load("mnist")
    training, test = array_source(X, y), array_source(X_test, y_test)
    settings = SweepSettings(budgets, trials=trials, tolerance=0)
    runner = open_runner(ClusterSettings(), training.n_bytes)
    with runner, tempfile.TemporaryDirectory() as scratch:
        sweep = run_sweep(training, test, TableSettings(LABEL), RECIPES, settings, runner, scratch)

    print_table(HEADERS, map(cells, sweep.results))
    print(design(sweep), *verdict(sweep), sep="\n")
    plot.write_bytes(plot_sweep(sweep, plot.suffix[1:]))


if __name__ == "__main__":
    main()
