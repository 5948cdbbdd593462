"""Parquet to Parquet: the whole `knc score` command beside two Dask scripts, on one warm cluster.

    python -m benchmarks.files [--rows 16000000] [--data covertype] [--slow-share 0.125]

Our time includes starting Python and connecting. The peers run in this process, which is already
connected, and they ignore radii and write only the label. Each figure is the best of `--repeats`.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import dask.dataframe as dd
import faiss
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask_ml.wrappers import ParallelPostFit
from distributed import Client, LocalCluster
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info

from benchmarks.datasets import load
from knc_dask import KNCClassifier

FILE_ROWS = 250_000
N_CLIQUES = 4000
SMALL_ROWS = 4000
KNC = Path(sys.executable).with_name("knc")


def make_rows(data: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised float32 training rows and labels, and other rows to draw the input from."""
    if data == "synthetic":
        rng = np.random.default_rng(0)
        modes = rng.integers(700, size=400_000)
        X = rng.standard_normal((700, 54))[modes] + rng.standard_normal((len(modes), 54))
        X, y, others = X[:100_000], modes[:100_000] % 7, X[100_000:]
    else:
        X, y, others, _ = load(data)
    mean, deviation = X.mean(axis=0, dtype=float), X.std(axis=0, dtype=float)
    deviation[deviation == 0] = 1
    return ((X - mean) / deviation).astype("f4"), y, ((others - mean) / deviation).astype("f4")


def make_model(X: np.ndarray, y: np.ndarray, url: Path) -> tuple[np.ndarray, np.ndarray]:
    """Store k-means cliques with small unequal radii. Returns their centres and labels."""
    fitted = KNCClassifier(N_CLIQUES, refine=False, scale="none", rule="center").fit(X, y)
    centers, labels = fitted.centers_, fitted.clique_labels_
    spacing = np.median(KNeighborsClassifier(1).fit(centers, labels).kneighbors()[0])
    radii = np.random.default_rng(0).uniform(0.01, 0.1, len(centers)) * spacing
    KNCClassifier.from_cliques(as_frame(centers), labels, radii).save(url)
    return centers.astype("f4"), labels


def as_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])


def write_input(X: np.ndarray, n_rows: int, folder: Path) -> list[Path]:
    """Rows drawn with replacement, written with pyarrow's defaults."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for i, start in enumerate(range(0, n_rows, FILE_ROWS)):
        rows = X[rng.integers(len(X), size=min(FILE_ROWS, n_rows - start))]
        as_frame(rows).to_parquet(folder / f"{i:05d}.parquet", index=False)
    return sorted(folder.iterdir())


def faiss_file(path: Path, out: Path, centers: np.ndarray, labels: np.ndarray) -> None:
    (batch,) = pq.read_table(path).combine_chunks().to_batches()
    index = faiss.IndexFlatL2(centers.shape[1])
    index.add(centers)
    _, nearest = index.search(batch.to_tensor(row_major=True).to_numpy(), 1)
    out.mkdir(exist_ok=True)
    pq.write_table(pa.table({"prediction": labels[nearest[:, 0]]}), out / path.name)


def best_seconds(run: Callable[[], object], out: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*args: object) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, args)), check=True, capture_output=True)


def predictions(out: Path) -> np.ndarray:
    return pq.read_table(out, columns=["prediction"])["prediction"].to_numpy()


@click.command()
@click.option("--rows", default=16_000_000, show_default=True)
@click.option("--data", default="covertype", show_default=True, help="A data set, or synthetic.")
@click.option("--slow-share", default=0.125, show_default=True, help="Of the files, for dask-ml.")
@click.option("--repeats", default=2, show_default=True)
def main(rows: int, data: str, slow_share: float, repeats: int) -> None:
    X, y, others = make_rows(data)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with tempfile.TemporaryDirectory() as name, cluster, Client(cluster) as client:
        home = Path(name)
        model, out = home / "model", home / "out"
        centers, labels = make_model(X, y, model)
        files = write_input(others, rows, home / "input")
        small = write_input(others, SMALL_ROWS, home / "small")
        share = files[: max(2, round(len(files) * slow_share / 2) * 2)]  # keeps both workers busy
        neighbors = KNeighborsClassifier(1, algorithm="brute").fit(as_frame(centers), labels)

        def with_knc(source: Path, *more: object) -> Callable[[], object]:
            return command(KNC, "score", source, "--model", model, "--out", out, *more)

        def with_faiss() -> None:
            calls = [(path, out, centers, labels) for path in files]
            client.gather([client.submit(faiss_file, *args, pure=False) for args in calls])

        def with_dask_ml() -> None:
            predicted = ParallelPostFit(neighbors).predict(dd.read_parquet(share))
            dd.from_dask_array(predicted, columns="prediction").to_frame().to_parquet(out)

        on_cluster = with_knc(home / "input", "--scheduler", cluster.scheduler_address)
        ours = best_seconds(on_cluster, out, repeats)
        own_labels = predictions(out)
        by_faiss = best_seconds(with_faiss, out, repeats)
        agreement = np.mean(own_labels == predictions(out))
        share_seconds = best_seconds(with_dask_ml, out, min(repeats, 2))
        share_rows = len(predictions(out))
        blas = next(iter(client.run(threadpool_info).values()))
        start_up = best_seconds(with_knc(small[0]), out, repeats + 1)
        imports = command(sys.executable, "-c", "import pandas, sklearn.neighbors")
        by_imports = best_seconds(imports, out, repeats + 1)

    by_dask_ml = share_seconds * rows / share_rows
    print(f"{data}: {rows:,} rows x {X.shape[1]}, {len(centers):,} cliques, 2 workers.\n")
    print("| tool | seconds | million rows/s | knc is | target |\n|---|---|---|---|---|")
    print(f"| `knc score` | {ours:.2f} | {rows / ours / 1e6:.2f} | | |")
    for tool, seconds, target in (
        ("Dask + faiss", by_faiss, 3),
        (f"dask-ml `ParallelPostFit`, scaled up from {share_rows:,} rows", by_dask_ml, 10),
    ):
        speed = rows / seconds / 1e6
        print(f"| {tool} | {seconds:.2f} | {speed:.2f} | {seconds / ours:.1f}x | {target}x |")
    kernels = sorted({str(info["architecture"]) for info in blas if "architecture" in info})
    print(f"\nThe peers' BLAS kernels: {', '.join(kernels)}.")
    print(f"Labels equal to those of faiss, which knows no radii: {agreement:.2%}.")
    print(
        f"`knc score` on {SMALL_ROWS:,} rows takes {start_up:.2f} s, {start_up / by_imports:.2f}x "
        f"the {by_imports:.2f} s of importing pandas and sklearn.neighbors (target: under 2x)."
    )


if __name__ == "__main__":
    main()
