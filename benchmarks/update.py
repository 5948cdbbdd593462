"""MNIST in ten parts by `partial_fit`, against one fit on everything.

python -m benchmarks.update [--budget auto|N] [--seed N]
"""

import click
import numpy as np

from benchmarks.datasets import load
from benchmarks.tables import print_table
from knc_dask import KNCClassifier


@click.command(help=__doc__)
@click.option("--budget", default="600")
@click.option("--seed", default=0)
def main(budget: str, seed: int) -> None:
    X, y, X_test, y_test = load("mnist")
    batches = np.array_split(np.random.default_rng(seed).permutation(len(y)), 10)
    classes = [np.flatnonzero(y == label) for label in np.unique(y)]
    lines = []
    for title, parts, refine in (("random batches", batches, True), ("classes", classes, False)):
        model = KNCClassifier(budget, random_state=seed)
        for part in parts:
            model.partial_fit(X[part], y[part])
        hits = model.predict(X_test) == y_test
        worst = min(hits[y_test == label].mean() for label in model.classes_)
        whole = KNCClassifier(budget, refine=refine, random_state=seed).fit(X, y)
        accuracy = whole.score(X_test, y_test)
        figures = [hits.mean(), worst, accuracy, accuracy - hits.mean()]
        cells = [f"{100 * figure:.2f}" for figure in figures]
        lines.append([title, str(len(model.radii_)), *cells, "refined" if refine else "unrefined"])
    print_table(
        ["ten", "cliques", "updated %", "worst class", "one fit %", "gap", "that fit"], lines
    )


if __name__ == "__main__":
    main()
