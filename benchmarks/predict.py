"""`KNCClassifier.predict` beside faiss and scikit-learn, on the same centres and threads.

    python -m benchmarks.predict [--threads 2] [--only TEXT] [--no-portable]

Rows are float32. Synthetic ones are independent normals, which is hard: nothing can be pruned, and
many cliques are nearly nearest. On real data the centres are sampled training rows, and the test
rows are repeated to length. Radii are uniform up to a tenth of the usual distance to the nearest
centre. The peers ignore them, and faiss only finds indices.

Each time is the best of `--repeats`, after a first call. A peer that would take seconds is timed on
the first rows, and its time scaled up. "Peak" is the products that a full search needs, over those
that the CPU could do in the time; pruning can take it beyond 100%.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import click
import faiss
import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.datasets import load
from benchmarks.peak import peak_products
from knc_dask import KNCClassifier
from knc_dask.search.kernels.paths import PATH
from tests import reference

PEER_PRODUCTS = 8e10
PEER_ROWS = 8192  # on small batches faiss leaves BLAS, and is several times slower
CHECKED_ROWS = 50


@dataclass(frozen=True)
class Case:
    group: str
    data: str
    n_rows: int
    n_cliques: int
    n_features: int = 0  # of synthetic data
    k: int = 1

    def __str__(self) -> str:
        return f"{self.group} {self.data} {self.n_features}x{self.n_cliques} k={self.k}"


SHAPES = [
    (200_000, 1000, 16),
    (100_000, 4000, 54),
    (40_000, 1000, 384),
    (30_000, 1000, 784),
    (60_000, 100, 784),
    (10_000, 10_000, 784),
]
CASES = [
    *(Case("shapes", "normal", *shape) for shape in SHAPES),
    Case("range", "normal", 1_000_000, 10, 2),
    Case("range", "normal", 500_000, 1000, 2),
    Case("range", "normal", 500_000, 100, 8),
    Case("range", "normal", 500_000, 10, 54),
    Case("range", "normal", 200_000, 500, 32),
    Case("range", "normal", 50_000, 2000, 128),
    Case("range", "normal", 10_000, 1000, 1536),
    Case("real", "letter", 200_000, 640),
    Case("real", "shuttle", 200_000, 1000),
    Case("real", "satimage", 100_000, 1000),
    Case("real", "banking77", 40_000, 1000),
    Case("real", "mnist", 60_000, 100),
    Case("real", "mnist", 30_000, 1000),
    Case("real", "fashion_mnist", 10_000, 10_000),
    *(Case("large", "covertype", 116_203, m) for m in (1000, 4000, 20_000, 100_000)),
    *(Case("vote", "normal", 50_000, 4000, 54, k) for k in (5, 25)),
    *(Case("vote", "normal", 20_000, 1000, 384, k) for k in (5, 25)),
    *(Case("vote", "mnist", 10_000, 1000, k=k) for k in (5, 25)),
    *(Case("vote", "covertype", 116_203, 4000, k=k) for k in (5, 25)),
    *(Case("awkward", data, 100_000, 1000, 54) for data in ("dominant", "tails", "groups")),
]
SYNTHETIC: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "normal": lambda rng, points: points,
    "dominant": lambda rng, points: points * np.where(np.arange(points.shape[1]), 1, 300),
    "tails": lambda rng, points: rng.standard_t(1.5, points.shape),
    "groups": lambda rng, points: points + rng.choice([0, 1e4], (len(points), 1)),
}


def make_data(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rows, and the cliques' centres, radii and labels."""
    rng, m = np.random.default_rng(0), case.n_cliques
    if case.data in SYNTHETIC:
        points = rng.standard_normal((m + case.n_rows, case.n_features), np.float32)
        points = SYNTHETIC[case.data](rng, points)
        X, centers, labels = points[m:], points[:m], rng.integers(10, size=m)
    else:
        train, labels, test, _ = load(case.data)
        chosen = rng.choice(len(train), m, replace=False)
        X = np.resize(test, (case.n_rows, test.shape[1]))
        centers, labels = train[chosen], labels[chosen]
    usual = np.median(reference.gaps(X[:15], centers).min(axis=1))
    radii = rng.uniform(0, 0.1, m) * usual
    return X.astype(np.float32), centers.astype(np.float32), radii, labels


def best_ms(function: Callable[[np.ndarray], object], X: np.ndarray, repeats: int) -> float:
    time.sleep(0.2)  # lets the last contender's threads stop spinning
    function(X)
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(X)
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds)


def target(case: Case, n_features: int) -> int:
    """The least speed-up over faiss that we aim for."""
    if not PATH.dot or case.group == "awkward":
        return 1
    if case.n_cliques >= 100_000:
        return 20
    return 3 if case.k == 1 and n_features >= 32 and case.n_cliques >= 500 else 2


def measure(case: Case, n_threads: int, repeats: int, peak: float) -> list[str]:
    X, centers, radii, labels = make_data(case)
    (n, d), rule = X.shape, "vote" if case.k > 1 else "nearest"
    ours = KNCClassifier.from_cliques(centers, labels, radii, rule=rule, k=case.k)
    ours.set_params(n_jobs=n_threads)
    ms = best_ms(ours.predict, X, repeats)
    checked = slice(None, None, n // CHECKED_ROWS)
    expected = reference.predict(X[checked], centers, radii, labels, rule, case.k)
    np.testing.assert_array_equal(ours.predict(X)[checked], expected)

    some = X[: max(PEER_ROWS, int(PEER_PRODUCTS / centers.size))]
    flat = faiss.IndexFlatL2(d)
    flat.add(centers)
    faiss_ms = best_ms(lambda rows: flat.search(rows, case.k), some, repeats) * n / len(some)
    versus_sklearn = ""
    if case.group == "shapes" and PATH.dot:
        brute = KNeighborsClassifier(1, algorithm="brute").fit(centers, labels)
        versus_sklearn = f"{best_ms(brute.predict, some, 2) * n / len(some) / ms:.1f}x"
    goal = target(case, d)
    return [
        case.data + (f", vote of {case.k}" if case.k > 1 else ""),
        f"{n:,} x {d:,} x {case.n_cliques:,}",
        f"{ms:.1f}",
        f"{faiss_ms:.1f}",
        f"{faiss_ms / ms:.1f}x",
        f"{goal}x" + ("" if faiss_ms / ms >= goal else ", missed"),
        versus_sklearn,
        f"{n * centers.size / (ms / 1000) / peak:.0%}",
    ]


@click.command(help=__doc__)
@click.option("--threads", default=2, show_default=True)
@click.option("--repeats", default=4, show_default=True)
@click.option("--only", multiple=True, help="Cases that hold this text: real, mnist, 784x100, k=5.")
@click.option("--portable/--no-portable", default=True, help="Repeat some without the byte tile.")
def main(threads: int, repeats: int, only: tuple[str, ...], portable: bool) -> None:
    cases = [case for case in CASES if not only or any(text in str(case) for text in only)]
    if "KNC_DATA" not in os.environ:
        cases = [case for case in cases if case.data in SYNTHETIC]
        print("KNC_DATA is not set, so real data is left out.")
    peak = peak_products(threads)
    blas = {
        f"{info['prefix']} {info.get('architecture', '')}".strip() for info in threadpool_info()
    }
    print(f"\nPath {PATH.name}, {threads} threads, peak {peak / 1e9:.0f} G products a second.")
    print(f"faiss {faiss.__version__}; {', '.join(sorted(blas))}.\n")
    print("| data | rows x features x cliques | ms | faiss ms | vs faiss | target ", end="")
    print("| vs scikit-learn | of peak |\n|---|---|--:|--:|--:|---|--:|--:|")
    with threadpool_limits(threads):
        for case in cases:
            print(f"| {' | '.join(measure(case, threads, repeats, peak))} |", flush=True)
    if portable and PATH.dot:
        options = [f"--only={text}" for text in only or ("shapes", "awkward")]
        options += [f"--threads={threads}", f"--repeats={repeats}"]
        command = [sys.executable, "-m", "benchmarks.predict", *options]
        subprocess.run(command, env=os.environ | {"KNC_SEARCH_PATH": "float32"}, check=True)


if __name__ == "__main__":
    main()
