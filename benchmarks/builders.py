"""Per-class k-means against faiss and SuperKMeans, then every builder's time and accuracy.

    python -m benchmarks.builders [--threads N] [kmeans|time|accuracy]...

Times are of a whole `fit`, the best of a few seeds. One seed's accuracy varies by about 0.4 points,
so the comparison with peers gives the mean of eight.
"""

import os
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.datasets import load
from benchmarks.tables import print_table
from knc_dask import KNCClassifier
from knc_dask.model.settings import BUILDERS

BUDGETS = {
    "mnist": 600,
    "fashion_mnist": 600,
    "covertype": 4648,
    "letter": 160,
    "shuttle": 435,
    "satimage": 44,
    "magic": 152,
    "dry_bean": 109,
    "banking77": 100,
}


def kmeans_table(threads: int) -> None:
    """Each peer gets float32 rows for free, and an equal share of the centres for each class."""
    lines = []
    for name in ("mnist", "fashion_mnist"):
        X, y, X_test, y_test = load(name)
        floats = X.astype(np.float32)
        for budget in (1000, 5000):
            runs = [over_seeds(8, partial(plain_fit, X, y, budget, "kmeans", threads))]
            for peer in (faiss_centers, superkmeans_centers):
                with threadpool_limits(threads):
                    runs.append(over_seeds(8, partial(peer_fit, peer, floats, y, budget, threads)))
            cells = []
            for seconds, models in runs:
                accuracy = np.mean([model.score(X_test, y_test) for model in models])
                cells.append(f"{seconds:.2f} s ({100 * accuracy:.2f})")
            speedup = min(seconds for seconds, _ in runs[1:]) / runs[0][0]
            lines.append([name, f"{budget:,}", *cells, f"{speedup:.1f}x"])
    print_table(["data", "cliques", "knc-dask", "faiss", "SuperKMeans", "speed-up"], lines)
    kernels = sorted({info["architecture"] for info in threadpool_info() if "architecture" in info})
    print(f"Test accuracy, %, in brackets. Threads: {threads}. BLAS: {', '.join(kernels)}.\n")


def time_table(threads: int) -> None:
    X, y, _, _ = load("mnist")
    lines, kmeans = [], 0.0
    for builder in BUILDERS:
        tenth, _ = over_seeds(2, partial(plain_fit, X[:6000], y[:6000], 1000, builder, threads))
        whole, _ = over_seeds(2, partial(plain_fit, X, y, 1000, builder, threads))
        kmeans = whole if builder == "kmeans" else kmeans
        lines.append([builder, f"{whole:.2f}", f"{whole / kmeans:.1f}x", f"{whole / tenth:.1f}x"])
    print_table(["1,000 cliques of mnist", "seconds", "of kmeans", "of a tenth of the rows"], lines)


def accuracy_table(threads: int) -> None:
    lines = []
    for name, budget in BUDGETS.items():
        X, y, X_test, y_test = load(name)
        fits = [
            KNCClassifier(budget, builder, refine=False, n_jobs=threads) for builder in BUILDERS
        ]
        cells = [f"{100 * model.fit(X, y).score(X_test, y_test):.1f}" for model in fits]
        lines.append([name, f"{budget:,}", *cells])
    print_table(["unrefined, test accuracy %", "cliques", *BUILDERS], lines)


def plain_fit(
    X: np.ndarray, y: np.ndarray, budget: int, builder: str, threads: int, seed: int
) -> Any:
    plain = KNCClassifier(budget, builder, refine=False, scale="none", rule="center")
    return plain.set_params(n_jobs=threads, random_state=seed).fit(X, y)


def peer_fit(
    peer: Callable[..., Any], X: np.ndarray, y: np.ndarray, budget: int, threads: int, seed: int
) -> Any:
    labels = np.unique(y)
    k = budget // len(labels)
    centers = np.concatenate([peer(X[y == label], k, threads, seed) for label in labels])
    return KNCClassifier.from_cliques(centers, np.repeat(labels, k), rule="center")


def faiss_centers(X: np.ndarray, k: int, threads: int, seed: int) -> np.ndarray:
    import faiss

    faiss.omp_set_num_threads(threads)
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    kmeans = faiss.Kmeans(X.shape[1], k, niter=10, seed=seed, **limits)
    kmeans.train(X)
    return np.asarray(kmeans.centroids)


def superkmeans_centers(X: np.ndarray, k: int, threads: int, seed: int) -> np.ndarray:
    from superkmeans import SuperKMeans

    limits = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    return SuperKMeans(k, X.shape[1], iters=10, n_threads=threads, seed=seed, **limits).train(X)


def over_seeds(seeds: int, work: Callable[[int], Any]) -> tuple[float, list[Any]]:
    """The least time that `work(seed)` takes, and each seed's result."""
    runs = [best_of(1, partial(work, seed)) for seed in range(seeds)]
    return min(seconds for seconds, _ in runs), [result for _, result in runs]


def best_of(runs: int, work: Callable[[], Any]) -> tuple[float, Any]:
    seconds = []
    for _ in range(runs):
        start = perf_counter()
        result = work()
        seconds.append(perf_counter() - start)
    return min(seconds), result


TABLES = {"kmeans": kmeans_table, "time": time_table, "accuracy": accuracy_table}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--threads", default=os.cpu_count())
def main(tables: tuple[str, ...], threads: int) -> None:
    for table in tables or TABLES:
        TABLES[table](threads)


if __name__ == "__main__":
    main()
