"""`knc demo`."""

import shlex
from pathlib import Path

import click

from knc_dask.cli.display import note, print_summary
from knc_dask.cli.flows import run_flow
from knc_dask.model.errors import UserError

BUDGET = 50
_MARKER = ".knc-demo"


@click.command()
@click.option("--out", default="knc-demo", metavar="DIR", help="Default: knc-demo.")
def demo(out: str) -> None:
    """Run both flows on handwritten digits that come with scikit-learn."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    folder = Path(out).expanduser()
    if "://" in out or folder.is_file():
        raise UserError("The demo needs a local folder. Give one with --out.")
    train, test = folder / "train.parquet", folder / "test.parquet"
    model, predictions = folder / "model", folder / "predictions"
    _claim(folder, [train, test, model, predictions])
    write_digits(train, test)

    print_summary(
        run_flow("reduce_flow", data=train, label="digit", model=model, budget=BUDGET, gate=False)
    )
    print_summary(
        run_flow(
            "score_flow", data=test, model=model, out=predictions, keep=["digit"], overwrite=True
        )
    )
    scored = pq.read_table(predictions)
    accuracy = pc.mean(pc.equal(scored["prediction"], scored["digit"])).as_py()
    data, url, page = (shlex.quote(str(path)) for path in (test, model, folder / "model.html"))
    click.echo(
        f"\nAccuracy on {len(scored):,} digits that the model never saw: {accuracy:.2%}.\n"
        f"The tables, the model and the predictions are in {folder}. To look further:\n"
        f"  knc evaluate {data} --model {url}\n"
        f"  knc inspect {url} --html {page} --image-shape 8x8\n"
        "  PREFECT_SERVER_ANALYTICS_ENABLED=false prefect server start  # the runs' artifacts"
    )


def _claim(folder: Path, outputs: list[Path]) -> None:
    """The demo replaces its own files, and so must be sure that they are."""
    taken = [path for path in outputs if path.exists()]
    if taken and not (folder / _MARKER).exists():
        raise UserError(f"{taken[0]} is not from the demo. Give another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()


def write_digits(train: Path, test: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    pixels = pa.FixedSizeListArray.from_arrays(X.astype("uint8").ravel(), X.shape[1])
    table = pa.table({"id": range(len(y)), "pixels": pixels, "digit": y})
    held = [row % 4 == 0 for row in range(len(y))]
    pq.write_table(table.filter([not flag for flag in held]), train)
    pq.write_table(table.filter(held), test)
    note(f"Wrote {len(y):,} images of 8 x 8 pixels: three quarters to train on, the rest to score.")
