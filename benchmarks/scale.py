"""Fit and score tables far larger than memory, on two workers of 1 GiB each.

    python -m benchmarks.scale [--gb 1 --gb 10] [--form balanced] [--no-peer]

Needs free disk of 2.5 times the largest size. Memory is the sum of the resident sets of the
command and all its children, sampled five times a second.
"""

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

N_FEATURES = 100
GROUP_ROWS = 125_000


@dataclass(frozen=True)
class Form:
    """One awkward way for a table to be laid out."""

    n_classes: int = 10
    budget: int = 1000
    top_share: float = 0.0  # of the rows, moved to the first class
    by_label: bool = False
    files_per_gb: float = 4
    group_rows: int = GROUP_ROWS


FORMS = {
    "balanced": Form(),
    "skewed": Form(top_share=0.889),
    "many-classes": Form(n_classes=10_000, budget=10_000),
    "sorted": Form(by_label=True),
    "huge-file": Form(files_per_gb=0, group_rows=1_250_000),
    "small-files": Form(files_per_gb=500),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    restarts: int
    output: str


def write_table(folder: Path, form: Form, gb: float) -> None:
    """Overlapping Gaussian clusters, at least 2,000 of them, as plain float32 columns."""
    rng, n_rows = np.random.default_rng(0), int(gb * 1e9 / 4 / N_FEATURES)
    n_modes = max(2000 // form.n_classes, 1)
    mixing = rng.standard_normal((16, N_FEATURES), np.float32) / 4
    means = (rng.standard_normal((form.n_classes * n_modes, 16), np.float32) @ mixing).T.copy()
    noise = mixing.T @ rng.standard_normal((16, 2**18), np.float32) / 2
    noise += rng.standard_normal(noise.shape, np.float32) / 4

    def make(start: int, end: int) -> pa.Table:
        labels = rng.integers(form.n_classes, size=end - start)
        labels[rng.random(len(labels)) < form.top_share] = 0
        if form.by_label:
            labels = np.arange(start, end) * form.n_classes // n_rows
        modes = labels * n_modes + rng.integers(n_modes, size=len(labels))
        draws = rng.integers(noise.shape[1], size=len(labels))
        columns = {f"x{j}": means[j].take(modes) + noise[j].take(draws) for j in range(N_FEATURES)}
        return pa.table({**columns, "label": labels})

    folder.mkdir()
    schema, n_files = make(0, 1).schema, max(round(gb * form.files_per_gb), 1)
    for number in range(n_files):
        start, end = (n_rows * edge // n_files for edge in (number, number + 1))
        with pq.ParquetWriter(folder / f"{number}.parquet", schema, use_dictionary=False) as file:
            for first in range(start, end, form.group_rows):
                file.write_table(make(first, min(first + form.group_rows, end)), form.group_rows)


def run(*args: object) -> Run:
    """Run a command of this interpreter, watching its memory."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *map(str, args)], stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(output)
    return Run(time.perf_counter() - start, peak / 1e6, output.count("Restarting worker"), output)


def fit_and_score(folder: Path, form: Form, workers: int) -> tuple[Run, Run]:
    data, model = folder / "data", folder / f"model-{workers}"
    shared = "--model", model, "--workers", workers, "--memory-limit", "1GiB"
    fit = run("-m", "knc_dask", "fit", data, "--label", "label", "--budget", form.budget, *shared)
    return fit, run("-m", "knc_dask", "score", data, "--out", folder / f"out-{workers}", *shared)


def dask_ml_fit(data: str) -> None:
    """The peer: one dask-ml `KMeans` for each class, with no memory limit and 10 iterations."""
    import dask.dataframe as dd
    from dask_ml.cluster import KMeans
    from distributed import Client

    form = FORMS["balanced"]
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        frame = dd.read_parquet(data).persist()
        for label in range(form.n_classes):
            X = frame[frame.label == label].drop(columns="label").to_dask_array(lengths=True)
            peer = KMeans(
                form.budget // form.n_classes, init_max_iter=2, max_iter=10, random_state=0
            )
            peer.fit(X.persist())


def against_one_worker(folder: Path, gb: float, fit: Run, score: Run) -> str:
    lone_fit, lone_score = fit_and_score(folder, FORMS["balanced"], 1)
    return (
        f"Balanced, {gb:g} GB: two workers fit {lone_fit.seconds / fit.seconds:.2f}x and score "
        f"{lone_score.seconds / score.seconds:.2f}x as fast as one."
    )


def against_dask_ml(folder: Path, gb: float, fit: Run) -> str:
    peer = run("-c", f"from benchmarks.scale import *; dask_ml_fit({str(folder / 'data')!r})")
    return (
        f"Balanced, {gb:g} GB: per-class dask-ml KMeans takes {peer.seconds:.0f} s, "
        f"{peer.seconds / fit.seconds:.1f}x the whole fit."
    )


@click.command(help=__doc__)
@click.option("--gb", "sizes", type=float, multiple=True, default=(1, 10))
@click.option("--form", "names", type=click.Choice(FORMS), multiple=True, default=tuple(FORMS))
@click.option("--peer/--no-peer", default=True, help="dask-ml, at the first size.")
def main(sizes: tuple[float, ...], names: tuple[str, ...], peer: bool) -> None:
    print("| form | GB | fit s | fit MB | score s | score MB | restarts | held-out accuracy |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    remarks = []
    for name in names:
        for gb in sizes:
            folder = Path(tempfile.mkdtemp(prefix="knc-scale-"))
            try:
                write_table(folder / "data", FORMS[name], gb)
                os.sync()  # or the first run would pay for writing the table to disk
                fit, score = fit_and_score(folder, FORMS[name], 2)
                accuracy = fit.output.partition("Held-out accuracy: ")[2].partition(" ")[0]
                print(
                    f"| {name} | {gb:g} | {fit.seconds:.0f} | {fit.peak_mb:,.0f} "
                    f"| {score.seconds:.1f} | {score.peak_mb:,.0f} "
                    f"| {fit.restarts + score.restarts} | {accuracy} |",
                    flush=True,
                )
                if peer and (name, gb) == ("balanced", sizes[0]):
                    remarks.append(against_dask_ml(folder, gb, fit))
                if (name, gb) == ("balanced", sizes[-1]):
                    remarks.append(against_one_worker(folder, gb, fit, score))
            finally:
                shutil.rmtree(folder)
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
