import json
import pickle

import numpy as np
import pytest
import zarr

from knc_dask.model.errors import UserError
from tests.io.sources.tables import read, rows_of, source_at

IMAGES = np.arange(600 * 6).reshape(600, 2, 3)


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda a: a.astype(">f4")])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_layout_gives_vectors(tmp_path, save, layout):
    save(tmp_path / "t", layout(IMAGES))
    assert list(read(tmp_path).values()) == [IMAGES.reshape(600, 6).tolist()]


def test_a_structured_array_with_a_vector_field(tmp_path):
    records = np.array([([1, 2], b"a"), ([3, 4], b"bc")], [("größe π", "f2", 2), ("label", "S2")])
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "t", records)
    assert read(tmp_path) == {"größe π": [[1, 2], [3, 4]], "label": ["a", "bc"]}


def test_the_label_chooses_among_arrays_of_several_lengths(tmp_path):
    np.savez(tmp_path / "t", X=np.ones((3, 2)), X_test=np.eye(2), y_test=[[7], [8]], version=1)
    source = source_at(tmp_path, label="y_test")
    assert rows_of(source) == {"X_test": [[1, 0], [0, 1]], "y_test": [7, 8]}
    assert "Left out 'X': it has 3 rows, not 2." in source.notes
    assert source_at(tmp_path).schema.names == ["X"]


def test_a_label_of_another_length_is_refused(tmp_path):
    np.savez(tmp_path / "t", X=np.ones((3, 2)), y=[1, 2])
    with pytest.raises(UserError, match="'X' has 3 rows, but 'y' has 2"):
        source_at(tmp_path, label="y")


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("A stored object was unpickled.",)


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "t", X=np.ones((1, 2)), y=np.array([Tripwire()]))
    assert read(tmp_path) == {"X": [[1, 1]]}
    with pytest.raises(UserError, match=r"'y' in .*pickled objects"):
        source_at(tmp_path, label="y")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_with_unaligned_chunks(tmp_path, version, tiny_pieces):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    shards = {"shards": (300, 2, 3)} if version == 3 else {}
    group.create_array("X", data=IMAGES, chunks=(100, 2, 3), **shards)
    group.create_array("y", data=np.arange(600), chunks=(170,))
    assert read(tmp_path) == {"X": IMAGES.reshape(600, 6).tolist(), "y": list(range(600))}
    assert read(tmp_path / "y") == {"x": list(range(600))}


def test_a_zarr_coordinate_is_an_index(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    for name in ("sample", "height"):
        group.create_array(name, data=np.arange(3), dimension_names=["sample"])
    assert source_at(tmp_path).schema.pandas_metadata["index_columns"] == ["sample"]


@pytest.mark.parametrize(
    "codecs",
    [{"compressor": {"id": "pickle"}}, {"compressor": None, "filters": [{"id": "pickle"}]}],
)
def test_a_pickle_codec_is_refused(tmp_path, codecs):
    zarr.open_group(tmp_path, mode="w", zarr_format=2).create_array("X", data=np.ones(3))
    metadata = json.loads((tmp_path / "X/.zarray").read_text())
    (tmp_path / "X/.zarray").write_text(json.dumps(metadata | codecs))
    (tmp_path / "X/0").write_bytes(pickle.dumps(Tripwire()))
    with pytest.raises(UserError, match="'pickle'"):
        read(tmp_path)
