"""The default fit, given only a budget: accuracy and size, noisy labels, other tables, and speed.

    python -m benchmarks.accuracy [--data NAME]... [--seeds N] [TABLE]...

Fits see training rows only. Accuracy is on test rows, in %, and is the mean over the seeds.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import click
import numpy as np
from sklearn import datasets
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.builders import best_of, kmeans_table
from benchmarks.datasets import load
from benchmarks.tables import print_table
from knc_dask import KNCClassifier, KNCSampler

TARGETS = [
    ("mnist", 100, 97.2),
    ("mnist", 600, 98.0),
    ("fashion_mnist", 600, 88.5),
    ("letter", 160, 93.5),
    ("letter", 640, 97.0),
    ("covertype", 4648, 96.5),
    ("banking77", 100, 92.8),
    ("satimage", 44, 89.5),
    ("magic", 152, 86.5),
    ("dry_bean", 109, 92.5),
    ("shuttle", 435, 99.8),
]
NAMES = list(dict.fromkeys(name for name, _, _ in TARGETS))


def accuracy_table(names: Sequence[str], seeds: int, threads: int) -> None:
    """Sizes are of the arrays that a model needs, against those of the training rows as given."""
    lines = []
    for name, budget, target in TARGETS:
        if name in names:
            X, y, X_test, y_test = load(name)
            runs = [timed_fit(X, y, budget, seed, threads) for seed in range(seeds)]
            rows = [[*measures(model, X_test, y_test), s, model_bytes(model)] for s, model in runs]
            accuracy, balanced, error, seconds, size = np.mean(rows, axis=0)
            cells = [f"{accuracy:.2f}", str(target), f"{balanced:.2f}", f"{error:.3f}"]
            sizes = [f"{size / 1e3:,.0f}", f"{X.nbytes / 1e3:,.0f}"]
            lines.append([name, f"{budget:,}", *cells, *sizes, f"{seconds:.1f}"])
    headers = ["data", "budget", "accuracy", "target", "balanced", "calibration error"]
    print_table([*headers, "model, kB", "training rows, kB", "fit, s"], lines)


def noise_table(names: Sequence[str], seeds: int, threads: int) -> None:
    if "mnist" not in names:
        return
    X, y, X_test, y_test = load("mnist")
    scores = []
    for seed in range(seeds):
        noisy, picked = y.copy(), np.random.default_rng(seed).permutation(len(y))[: len(y) // 5]
        noisy[picked] = y[np.roll(picked, 1)]
        models = [timed_fit(X, labels, 600, seed, threads)[1] for labels in (y, noisy)]
        scores.append([100 * model.score(X_test, y_test) for model in models])
    clean, shuffled = np.mean(scores, axis=0)
    line = ["mnist, 600", f"{clean:.2f}", f"{shuffled:.2f}", f"{clean - shuffled:.2f}"]
    print_table(["data", "true labels", "20% shuffled", "loss"], [line])


def sampler_table(names: Sequence[str], seeds: int, threads: int) -> None:
    if "mnist" not in names:
        return
    X, y, X_test, y_test = load("mnist")
    samples = [KNCSampler(600, random_state=seed).fit_resample(X, y) for seed in range(seeds)]
    scores = [KNeighborsClassifier(1).fit(*sample).score(X_test, y_test) for sample in samples]
    print_table(
        ["data", "1-NN on the sampler's points"], [["mnist, 600", f"{100 * np.mean(scores):.2f}"]]
    )


def workers_table(names: Sequence[str], seeds: int, threads: int) -> None:
    """The command on workers so small that the rows go to scratch files, and the estimator."""
    if "covertype" not in names:
        return
    X, y, X_test, y_test = load("covertype")
    with tempfile.TemporaryDirectory() as home:
        np.savez(f"{home}/rows.npz", x=X, label=y)
        options = [
            "--label",
            "label",
            "--budget",
            "4648",
            "--workers",
            "2",
            "--memory-limit",
            "600MiB",
        ]
        fit = sys.executable, "-m", "knc_dask", "fit", f"{home}/rows.npz", "--model", f"{home}/m"
        subprocess.run([*fit, *options], check=True, capture_output=True)
        models = timed_fit(X, y, 4648, 0, threads)[1], KNCClassifier.load(f"{home}/m")
    cells = [f"{100 * model.score(X_test, y_test):.2f}" for model in models]
    print_table(["data", "in memory", "two workers of 600 MiB"], [["covertype, 4,648", *cells]])


def general_table(names: Sequence[str], seeds: int, threads: int) -> None:
    """2% of the rows against 1-NN on all of them, on tables that need no download."""
    lines = []
    for name, (X, y) in other_tables():
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)
        peers = KNeighborsClassifier(1), make_pipeline(StandardScaler(), KNeighborsClassifier(1))
        cells = [100 * peer.fit(X, y).score(X_test, y_test) for peer in peers]
        models = [timed_fit(X, y, 0.02, seed, threads)[1] for seed in range(seeds)]
        cells.append(100 * np.mean([model.score(X_test, y_test) for model in models]))
        lines.append([name, f"{len(X):,} x {X.shape[1]}", *(f"{cell:.1f}" for cell in cells)])
    print_table(["data", "shape", "1-NN", "standardised 1-NN", "2% of the rows"], lines)


def speed_table(names: Sequence[str], seeds: int, threads: int) -> None:
    images = [name for name in ("mnist", "fashion_mnist") if name in names]
    if images:
        kmeans_table(threads)
    races = [(name, 600, "ClusterCentroids", cluster_centroids) for name in images]
    if "covertype" in names:
        races.append(("covertype", 4648, "faiss 1-NN of the test rows", faiss_neighbors))
    lines = []
    for name, budget, peer_name, peer in races:
        X, y, X_test, _ = load(name)
        seconds = timed_fit(X, y, budget, 0, threads)[0]
        floats = X.astype(np.float32), y, X_test.astype(np.float32)
        with threadpool_limits(threads):
            theirs = best_of(1, partial(peer, *floats, budget, threads))[0]
        cells = [f"{seconds:.1f}", peer_name, f"{theirs:.1f}", f"{seconds / theirs:.2f}"]
        lines.append([name, f"{budget:,}", *cells])
    print_table(["data", "budget", "default fit, s", "peer", "peer, s", "ratio"], lines)


def cluster_centroids(X: np.ndarray, y: np.ndarray, _: Any, budget: int, threads: int) -> None:
    from imblearn.under_sampling import ClusterCentroids

    labels = np.unique(y)
    shares = dict.fromkeys(labels, budget // len(labels))
    ClusterCentroids(sampling_strategy=shares, random_state=0).fit_resample(X, y)


def faiss_neighbors(X: np.ndarray, _: Any, X_test: np.ndarray, budget: int, threads: int) -> None:
    import faiss

    faiss.omp_set_num_threads(threads)
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    index.search(X_test, 1)


def other_tables() -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    rng = np.random.default_rng(0)
    blobs = partial(datasets.make_classification, 8000, n_redundant=0, random_state=0)
    yield "digits", datasets.load_digits(return_X_y=True)
    yield "breast cancer", datasets.load_breast_cancer(return_X_y=True)
    yield "95 of 100 features noise", blobs(100, n_informative=5, n_classes=3)
    X, y = blobs(12, n_informative=8, n_classes=4)
    yield "log-normal, mixed units", (np.exp(X) * 10.0 ** rng.integers(-3, 4, 12), y)
    yield "skewed classes", blobs(10, n_informative=6, n_classes=3, weights=[0.94, 0.05, 0.01])
    yield "100 classes", blobs(20, n_informative=16, n_classes=100, n_clusters_per_class=1)
    yield (
        "nested shells",
        datasets.make_gaussian_quantiles(n_samples=8000, n_features=6, random_state=0),
    )
    X = rng.random((8000, 6))
    yield "chequerboard, 4 of 6 features noise", (X, (4 * X[:, :2]).astype(int).sum(1) % 2)


def timed_fit(X: Any, y: Any, budget: float, seed: int, threads: int) -> tuple[float, Any]:
    return best_of(1, lambda: KNCClassifier(budget, n_jobs=threads, random_state=seed).fit(X, y))


def measures(model: KNCClassifier, X: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """Accuracy, balanced accuracy, and the expected calibration error over 15 equal bins."""
    predicted, confidence = model.predict(X), model.predict_proba(X).max(axis=1)
    bins = np.minimum(15 * confidence, 14).astype(int)
    error = np.abs(np.bincount(bins, confidence - (predicted == y))).sum() / len(y)
    return 100 * np.mean(predicted == y), 100 * balanced_accuracy_score(y, predicted), error


def model_bytes(model: KNCClassifier) -> int:
    parts = *vars(model.model_.cliques).values(), *vars(model.model_.scaling).values()
    return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))


TABLES = {
    "accuracy": accuracy_table,
    "noise": noise_table,
    "sampler": sampler_table,
    "workers": workers_table,
    "general": general_table,
    "speed": speed_table,
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--data", "names", multiple=True, type=click.Choice(NAMES), default=NAMES)
@click.option("--seeds", default=3)
@click.option("--threads", default=os.cpu_count())
def main(tables: tuple[str, ...], names: tuple[str, ...], seeds: int, threads: int) -> None:
    KNCClassifier().fit(*datasets.load_digits(return_X_y=True))  # loads the compiled kernels
    for table in tables or TABLES:
        TABLES[table](names, seeds, threads)


if __name__ == "__main__":
    main()
