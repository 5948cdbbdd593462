import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from click.testing import CliRunner

from knc_dask.cli.app import main
from knc_dask.io.store import read_model, write_model
from knc_dask.search.scale import apply_scaling
from tests.io.models import full_model, plain_model

LABELS = ["=1+1", "[bold]b", "c\x1b[2J"]


def knc(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(plain_model(pa.array(LABELS)), "model")
    rows = {"x": [0.0, 10, 20, 20, 0], "y": 0.0, "label": [*LABELS, "emu", None]}
    pd.DataFrame(rows).to_parquet("rows.parquet")
    return tmp_path


def test_evaluate(folder):
    found = json.loads(knc("evaluate rows.parquet --model model --json --html page.html"))
    assert (found["rows"], found["accuracy"], found["balanced_accuracy"]) == (4, 0.75, 0.75)
    assert (found["unknown_label_rows"], found["unlabelled_rows"]) == (1, 1)
    assert {"actual": "emu", "predicted": LABELS[2], "rows": 1} in found["confusion"]
    assert "75.00%" in (folder / "page.html").read_text()

    shown = knc("evaluate rows.parquet --model model --rule vote -k 1 --html page.html")
    assert all(text in shown for text in ("75.00%", "vote (k=1)", "[bold]b", r"c\x1b[2J"))


def test_inspect_shows_the_current_version_or_another():
    first = read_model("model").version
    write_model(full_model(), "model")
    found = json.loads(knc("inspect model --json"))
    assert (found["n_cliques"], found["features"]) == (6, ["size", "colour", "shape"])
    assert (found["classes"], found["class_counts"]) == (["NA", "a/b", "é"], [3, 7, 11])
    assert "[bold]b" in knc(f"inspect model --version {first}")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect model --html rows.parquet", "not a knc report"),
        ("inspect model --html page.html --image-shape 28", "28x28"),
        ("inspect model --html page.html --image-shape 3x3", "2 features"),
        ("evaluate rows.parquet --model model --html rows.parquet", "not a knc report"),
        ("evaluate rows.parquet --model model --label truth", "'truth' is missing"),
        ("export model --out model/cliques --overwrite", "overlaps"),
        ("export model --out rows.parquet --overwrite", "is a file"),
        ("sweep rows.parquet --label label --out rows.parquet", "is a file"),
        ("sweep rows.parquet --label label --out model/zarr.json/out", "Cannot write to"),
        ("sweep rows.parquet --label label --out out --test rows.parquet --budget 2", "4 classes"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(folder, command, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    assert message in knc(command, code=2)
    assert contents() == before


def test_export_gives_centres_in_the_inputs_units_and_names():
    model = full_model()
    write_model(model, "full")
    knc("export full --out cliques")
    knc("export full --out cliques.zarr")

    table = pd.read_parquet("cliques")
    assert list(table)[:6] == ["size", "colour", "shape", "kind", "clique", "radius"]
    assert table["kind"].tolist() == ["NA", "NA", "a/b", "a/b", "é", "é"]
    assert set(table["colour"]) <= {"blue", "red"}
    flat = zarr.open_group("cliques.zarr", mode="r")["shape1"][:]
    np.testing.assert_array_equal(flat, np.stack(table["shape"])[:, 1])


def test_export_to_csv_undoes_the_scaling_and_never_overwrites_silently():
    scaling = plain_model().scaling
    scaling = type(scaling)("log", scaling.offsets + 5, scaling.factors / 3, scaling.weights * 4)
    model = plain_model(pa.array(LABELS), scaling=scaling)
    write_model(model, "model")
    knc("export model --out cliques.csv")

    table = pd.read_csv("cliques.csv")
    centers = apply_scaling(scaling, table[["x", "y"]].to_numpy())
    np.testing.assert_allclose(centers, model.cliques.centers, atol=1e-9)
    assert table["label"][0] == "'=1+1"
    assert "--overwrite" in knc("export model --out cliques.csv", code=2)
    knc("export model --out cliques.csv --overwrite")


def test_sweep(folder):
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    pd.DataFrame({"x": rng.normal(20 * y), "kind": y}).to_csv("blobs.csv", index=False)
    command = "sweep blobs.csv --label kind --out out --budget 2 --budget 10% --folds 2 --no-refine"

    assert "Smallest model within 0.5 points of 100.00%: 2 cliques" in knc(command)
    results = pd.read_csv("out/results.csv")
    assert results["builder"].tolist() == ["kmeans", "kmeans", "random", "random"]
    assert results[["budget", "accuracy", "ci95"]].values.tolist() == [[2, 1, 0], [0.1, 1, 0]] * 2
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        "report.html",
        "results.csv",
    ]
    assert "--overwrite" in knc(command, code=2)
    (folder / "out/results.csv").write_text("mine")
    assert "not from a sweep" in knc(f"{command} --overwrite", code=2)


def test_reports_go_to_object_storage(s3_url):
    knc(f"export model --out {s3_url}/cliques")
    assert len(pd.read_parquet(f"{s3_url}/cliques")) == 3
    command = f"sweep {s3_url}/cliques --label label --features x --test rows.parquet --trials 1"
    for _ in range(2):
        knc(f"{command} --no-refine --out {s3_url}/sweep --overwrite")
    assert pd.read_csv(f"{s3_url}/sweep/results.csv")["accuracy"].tolist() == [0.75, 0.75]
