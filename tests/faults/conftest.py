import pytest

from tests.operations import reduce, write_blobs


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for part in range(3):
        write_blobs(folder / f"{part}.parquet", 300, seed=part)
    return folder


@pytest.fixture(scope="session")
def expected(data, tmp_path_factory):
    """The model of an undisturbed fit, which also leaves the kernels compiled."""
    return reduce(data, tmp_path_factory.mktemp("model")).model
