import datetime
import decimal
import json
import warnings
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import zarr

from knc_dask import UserError
from knc_dask.io import model_format
from knc_dask.io.store import list_versions, read_model, write_model
from knc_dask.search.scorer import Scorer
from tests.io.models import full_model, plain_model

FIXTURES = Path(__file__).parent / "fixtures"


def assert_same(actual, expected):
    if is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def test_every_field_comes_back_from_several_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(model_format, "_CHUNK_BYTES", 70)
    version = write_model(full_model(), tmp_path)
    assert (tmp_path / version / "knots/c/2/0").exists()
    assert_same(read_model(tmp_path), replace(full_model(), version=version))


@pytest.mark.parametrize(
    "classes",
    [
        pa.array(["", "NA", "None", "a", "a/b", "ab", "no", "yes", "é"]),
        pa.array(["01", "1"], pa.large_string()),
        pa.array([False, True]),
        pa.array([2**53 + 1, 2**63 - 1]),
        pa.array([0, 2**64 - 1], pa.uint64()),
        pa.array([0.1, 2.0], pa.float32()),
        pa.array([datetime.date(1999, 12, 31), datetime.date(2000, 1, 1)]),
        pa.array([1, 2], pa.timestamp("ns", "Europe/Paris")),
        pa.array([decimal.Decimal("1.10"), decimal.Decimal("20.25")]),
        pa.array([b"\x00", b"\xff"]),
    ],
    ids=lambda classes: str(classes.type),
)
def test_labels_come_back_in_their_own_type(classes):
    files = model_format.encode_model(plain_model(classes), "v", "now")
    attributes = model_format.decode_group(files["zarr.json"], "here")
    assert model_format.decode_model(attributes, files, "here").classes.equals(classes)


def test_zarr_and_xarray_open_it_alone(tmp_path):
    xarray = pytest.importorskip("xarray")
    model = full_model()
    write_model(model, tmp_path)
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(tmp_path, mode="r")
        assert list(root.group_keys()) == [root.attrs["current"]]
        data = xarray.open_zarr(
            tmp_path, group=root.attrs["current"], consolidated=False, chunks=None
        )
    np.testing.assert_array_equal(data["centers"], model.cliques.centers)
    np.testing.assert_array_equal(data["log_densities"], model.cliques.log_densities)
    assert data["labels"].values.tolist() == ["NA", "NA", "a/b", "a/b", "é", "é"]
    assert data.attrs["rule"] == {"name": "vote", "k": 3, "weighting": "count"}


def test_any_missing_file_or_flipped_bit_is_reported(tmp_path):
    write_model(plain_model(), tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 25
    rng = np.random.default_rng(0)
    for path in files:
        whole = path.read_bytes()
        flipped = bytearray(whole)
        flipped[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        path.write_bytes(flipped)
        with pytest.raises(UserError, match="damaged"):
            read_model(tmp_path)
        path.unlink()
        with pytest.raises(UserError, match=r"is missing|is current"):
            read_model(tmp_path)
        path.write_bytes(whole)


def test_edited_attribute_is_reported(tmp_path):
    path = tmp_path / write_model(full_model(), tmp_path) / "zarr.json"
    path.write_text(path.read_text().replace('"k": 3', '"k": 2'))
    with pytest.raises(UserError, match=r"zarr\.json does not match its checksum"):
        read_model(tmp_path)


@pytest.mark.parametrize("in_version", [False, True])
def test_newer_format_says_to_upgrade(in_version, tmp_path):
    version = write_model(plain_model(), tmp_path)
    zarr.open_group(tmp_path / (version if in_version else "")).attrs["format_version"] = 2
    with pytest.raises(UserError, match=r"format version 2.*upgrade"):
        read_model(tmp_path)


def test_provenance_is_strict_json_and_its_files_stay_out_of_the_metadata(tmp_path):
    files = {f"s3://lake/table/part-{i}.parquet": f"{i}-etag" for i in range(20_000)}
    figures = {"share": np.float32(0.5), "none": float("nan"), "counts": np.arange(2)}
    version = write_model(plain_model(provenance={"files": files, "figures": figures}), tmp_path)
    text = (tmp_path / version / "zarr.json").read_text()
    assert len(text) < 10_000
    assert "NaN" not in text
    figures = {"share": 0.5, "none": None, "counts": [0, 1]}
    assert list_versions(tmp_path)[0].provenance == {"figures": figures}
    assert read_model(tmp_path).provenance == {"files": files, "figures": figures}


def test_model_of_format_1_still_opens_and_predicts():
    """The fixture stands for users' stored models. Never write it again."""
    model = read_model(FIXTURES / "format-1")
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    scores = Scorer.for_model(model).score(np.array(expected["features"]))
    assert model.classes.take(scores.codes).to_pylist() == expected["prediction"]
    assert scores.clique.tolist() == expected["clique"]
    np.testing.assert_allclose(scores.distance, expected["distance"], rtol=1e-9)
