"""Time every feature through every interface, beside a peer or a floor, and rank the gaps.

    python -m benchmarks.features [--only start] [--only inputs] [--only options] [--only commands]

The inputs are synthetic, and nothing was tuned on them. A gap is our time over the reference's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit

import click
import dask.array as da
import faiss
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import zarr
from deltalake import write_deltalake
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.tables import print_table
from knc_dask import KNCClassifier
from knc_dask.model.settings import BUILDERS

Line = tuple[str, float, str, float]  # what, our seconds, the reference, its seconds

PLAIN = {"refine": False, "scale": "none", "rule": "center"}
INPUTS = {  # rows, features, classes, cliques, and what is done to the rows and labels
    "100 rows": (100, 8, 2, 10, lambda X, y: (X, y)),
    "10M x 2": (10_000_000, 2, 2, 200, lambda X, y: (X, y)),
    "4,096 features": (8000, 4096, 4, 200, lambda X, y: (X, y)),
    "10,000 classes": (100_000, 32, 10_000, 10_000, lambda X, y: (X, y)),
    "text labels": (200_000, 32, 20, 1000, lambda X, y: (X, np.char.add("class ", y.astype(str)))),
    "float64, Fortran": (200_000, 32, 20, 1000, lambda X, y: (np.asfortranarray(X, "f8"), y)),
    "uint8": (100_000, 200, 20, 1000, lambda X, y: ((X * 20 + 128).clip(0, 255).astype("u1"), y)),
}


def make_rows(n_rows: int, n_features: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping float32 clusters near a subspace of at most 12 dimensions."""
    rng, depth = np.random.default_rng(0), min(n_features, 12)
    means = rng.standard_normal((max(n_classes, min(200, n_rows // 25)), depth), "f4")
    modes = rng.permutation(n_rows) % len(means)
    latent = means[modes] + rng.standard_normal((n_rows, depth), "f4") * (depth / 24)
    X = latent @ rng.standard_normal((depth, n_features), "f4") / depth**0.5
    return X + rng.standard_normal(X.shape, "f4") / 50, modes % n_classes


def seconds(work: Callable[..., object], *args: object, patience: float = 0.5) -> float:
    """The best of as many runs as fit in `patience` seconds, and of two if the first was short."""
    times: list[float] = []
    while sum(times) < (max(patience, 3) if len(times) < 2 else patience):
        start = time.perf_counter()
        work(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def run(*args: object, **env: str) -> None:
    command = [sys.executable, *map(str, args)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | env)


def knc(*args: object, **env: str) -> None:
    run("-m", "knc_dask", *args, **env)


def faiss_predict(model: KNCClassifier, X: np.ndarray, k: int = 1) -> float:
    index, labels = faiss.IndexFlatL2(X.shape[1]), model.clique_labels_
    index.add(model.centers_.astype("f4"))
    return seconds(lambda: labels[index.search(np.ascontiguousarray(X, "f4"), k)[1]])


def per_class(
    fit: Callable[[np.ndarray, int], object], X: np.ndarray, y: np.ndarray, m: int
) -> None:
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]):
        fit(np.ascontiguousarray(X[rows], "f4"), m // len(classes))


def faiss_kmeans(X: np.ndarray, m: int) -> None:
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    faiss.Kmeans(X.shape[1], m, niter=10, **limits).train(X)


def sklearn_kmeans(X: np.ndarray, m: int) -> None:
    KMeans(m, random_state=0).fit(X)


def start_up(home: Path) -> Iterator[Line]:
    X, y = make_rows(4000, 32, 5)
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_parquet(data := home / "small.parquet")
    fit = "fit", data, "--label", "label", "--model", home / "small"
    score = "score", data, "--model", home / "small", "--out", home / "scores", "--overwrite"
    cold = {"NUMBA_CACHE_DIR": str(home / "cache")}
    yield "first `knc fit`, compiling", seconds(partial(knc, *fit, **cold)), "the target", 30
    yield "first `knc score` after it", seconds(partial(knc, *score, **cold)), "the target", 30
    imports = seconds(run, "-c", "import pandas, sklearn.neighbors", patience=4)
    yield "`knc --help`", seconds(knc, "--help"), "0.3x importing pandas, sklearn", 0.3 * imports
    ours = seconds(partial(knc, *score, **cold), patience=4)
    yield "`knc score`, 4,000 rows", ours, "2x importing pandas, sklearn", 2 * imports
    model = KNCClassifier(1000, **PLAIN).fit(X, y)
    peer = KNeighborsClassifier(1).fit(model.centers_, model.clique_labels_)
    ours, theirs = (seconds(each.predict, X[:1]) for each in (model, peer))
    yield "predict, one row", ours, "a fifth of scikit-learn's k-NN", theirs / 5


def inputs(home: Path) -> Iterator[Line]:
    for name, (*shape, budget, convert) in INPUTS.items():
        yield from _one_input(name, budget, *convert(*make_rows(*shape)))


def _one_input(name: str, budget: int, X: np.ndarray, y: np.ndarray) -> Iterator[Line]:
    plain, model = KNCClassifier(budget, **PLAIN), KNCClassifier(budget)
    fit, peer = seconds(plain.fit, X, y), seconds(per_class, faiss_kmeans, X, y, budget)
    yield f"unrefined fit, {name}", fit, "per-class faiss k-means", peer
    ours, peer = seconds(model.fit, X, y), seconds(per_class, sklearn_kmeans, X, y, budget)
    yield f"default fit, {name}", ours, "per-class scikit-learn k-means", peer
    predict = seconds(model.predict, X)
    yield f"predict, {name}", predict, "faiss flat", faiss_predict(model, X)
    part = X[: 50_000_000 // len(model.classes_)]
    floor = seconds(model.predict, part) + seconds(np.ones, (len(part), len(model.classes_)))
    ours = seconds(model.predict_proba, part)
    yield f"predict_proba, {name}", ours, "predict, and filling the result", floor

    frame, chunk = pd.DataFrame(X).add_prefix("x"), -(-len(X) // 4)
    lazy, lazy_y = da.from_array(X, (chunk, -1), name=False), da.from_array(y, chunk, name=False)
    ours = seconds(lambda: model.predict(lazy).compute())
    yield f"predict, {name}, Dask", ours, "on NumPy", predict
    yield f"unrefined fit, {name}, Dask", seconds(plain.fit, lazy, lazy_y), "on NumPy", fit
    yield f"unrefined fit, {name}, pandas", seconds(plain.fit, frame, y), "on NumPy", fit
    floor = seconds(KNCClassifier(budget, **PLAIN).fit(X, y).predict, X)
    yield f"predict, {name}, pandas", seconds(plain.predict, frame), "on NumPy", floor


def options(home: Path) -> Iterator[Line]:
    X, y = make_rows(100_000, 48, 10)
    model = KNCClassifier(1000, **PLAIN)
    kmeans = seconds(model.fit, X, y)
    for builder in BUILDERS[1:]:
        other = KNCClassifier(1000, builder, **PLAIN).fit(X[:2000], y[:2000])
        yield f"builder {builder}", seconds(other.fit, X, y), "10x kmeans", 10 * kmeans
    for rule, k in (("nearest", 1), ("vote", 5), ("potential", 5), ("potential", 0)):
        ours = seconds(model.set_params(rule=rule, k=k).predict, X[:20_000])
        peer = faiss_predict(model, X[:20_000], k or len(model.radii_))
        yield f"rule {rule}, k = {k}", ours, "faiss flat, same k", peer
    for scale in ("standard", "log", "rank"):
        scaled = KNCClassifier(1000, **PLAIN | {"scale": scale})
        yield f"fit, scale {scale}", seconds(scaled.fit, X, y), "unscaled", kmeans
        ours, peer = seconds(scaled.predict, X), faiss_predict(scaled, X)
        yield f"predict, scale {scale}", ours, "faiss flat, unscaled", peer

    whole = seconds((updated := KNCClassifier(1000)).fit, X[:50_000], y[:50_000])
    ours = seconds(updated.partial_fit, X[50_000:], y[50_000:])
    yield "partial_fit", ours, "a fit of as many rows", whole
    arrays = {f"a{i}": model.radii_ if i else model.centers_ for i in range(12)}
    floor = seconds(lambda: zarr.save_group(home / f"zarr-{time.time_ns()}", **arrays))
    yield "save", seconds(model.save, home / "saved"), "zarr, 12 arrays", floor
    group = next(home.glob("zarr-*"))
    floor = seconds(lambda: [array[:] for _, array in zarr.open_group(group, mode="r").arrays()])
    yield "load", seconds(KNCClassifier.load, home / "saved"), "zarr, 12 arrays", floor


def commands(home: Path) -> Iterator[Line]:
    """Floors are the same work in a running process, plus starting Python with our libraries."""
    X, y = make_rows(500_000, 32, 10)
    table = pa.table({**{f"x{j}": column for j, column in enumerate(X.T)}, "label": y})
    table.to_pandas().to_parquet(data := home / "rows.parquet", row_group_size=50_000)
    table.slice(0, 50_000).to_pandas().to_parquet(few := home / "few.parquet")
    pyarrow.csv.write_csv(table, home / "rows.csv")
    write_deltalake(home / "rows.delta", table)
    np.savez(home / "rows.npz", **{name: table[name].to_numpy() for name in table.column_names})
    zarr.save_group(home / "rows.zarr", **np.load(home / "rows.npz"))
    start, where = (
        seconds(run, "-c", "import numba, pyarrow.dataset, zarr"),
        ("--model", home / "m"),
    )

    clf, fit = KNCClassifier(1000), ("fit", data, "--label", "label", "--budget", 1000, *where)
    in_python = start + seconds(clf.fit, X, y)
    yield "`knc fit`", seconds(knc, *fit), "the estimator, and start-up", in_python
    on_workers = seconds(knc, *fit, "--workers", 2)
    yield "`knc fit --workers 2`", on_workers, "the estimator, and start-up", in_python
    scoring = start + seconds(clf.predict_proba, X) + seconds(pd.read_parquet, data)

    def score(source: Path, out: str, *more: object) -> None:
        knc("score", source, *where, "--out", home / out, "--overwrite", *more)

    plain = seconds(score, data, "out", patience=3)
    yield "`knc score`", plain, "reading, the estimator, and start-up", scoring
    yield "`knc score --proba`", seconds(score, data, "out", "--proba"), "without", plain
    for kind in ("csv", "delta", "npz", "zarr"):
        yield f"score from {kind}", seconds(score, home / f"rows.{kind}", "out"), "Parquet", plain
    for kind in ("csv", "delta", "zarr"):
        yield f"score to {kind}", seconds(score, data, f"out.{kind}"), "Parquet", plain
    yield "`knc evaluate`", seconds(knc, "evaluate", data, *where), "`knc score`", plain
    export = "export", home / "m", "--out", home / "cliques.parquet", "--overwrite"
    yield "`knc export`", seconds(knc, *export), "start-up", start
    yield "`knc inspect`", seconds(knc, "inspect", home / "m"), "start-up", start

    one_fit = seconds(KNCClassifier(1000).fit, X[:50_000], y[:50_000])
    ours = timeit(partial(knc, "update", few, *where), number=1)  # a second would find nothing new
    yield "`knc update`", ours, "a fit of as many rows, and start-up", start + one_fit
    sweep = "sweep", few, "--label", "label", "--test", few, "--out", home / "sweep"
    ours = seconds(knc, *sweep, "--budget", 1000, "--builder", "kmeans", "--trials", 2)
    yield "`knc sweep`", ours, "its two fits, and start-up", start + 2 * one_fit

    quiet = {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    empty_flow = partial(
        run, "-c", "import prefect; prefect.flow(lambda: 0, name='empty')()", **quiet
    )
    empty_flow()  # creates the database
    prefect = seconds(empty_flow)
    shutil.rmtree(home / "m")
    ours = seconds(partial(knc, *fit, "--workers", 2, "--prefect", **quiet))
    yield "reduce flow", ours, "`knc fit`, and an empty flow", on_workers + prefect
    ours = seconds(
        partial(knc, "score", data, *where, "--out", home / "flow", "--prefect", **quiet)
    )
    yield "score flow", ours, "`knc score`, and an empty flow", plain + prefect


GROUPS = {"start": start_up, "inputs": inputs, "options": options, "commands": commands}


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(GROUPS), default=tuple(GROUPS))
def main(only: tuple[str, ...]) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as home:
        for line in (line for group in only for line in GROUPS[group](Path(home))):
            print(f"{line[0]}: {line[1]:.3g} s against {line[3]:.3g} s", file=sys.stderr)
            lines.append(line)
    lines.sort(key=lambda line: line[3] / line[1])
    rows = ([what, f"{a:.3g}", peer, f"{b:.3g}", f"{a / b:.2f}"] for what, a, peer, b in lines)
    print_table(["feature", "seconds", "reference", "seconds", "gap"], rows)


if __name__ == "__main__":
    main()
