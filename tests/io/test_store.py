import errno
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from knc_dask import UserError
from knc_dask.io import folders, store
from knc_dask.io.folders import names_in
from knc_dask.io.store import (
    check_destination,
    current_version,
    list_versions,
    prune,
    read_model,
    rollback,
    write_model,
)
from tests.io.models import plain_model


@pytest.fixture(params=["disk", "s3", "memory"])
def url(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3_url") + "/model"
    return str(tmp_path / "model") if request.param == "disk" else f"memory://{uuid.uuid4()}/model"


def named(label):
    return plain_model(pa.array([label]))


def label_of(url, version=None):
    return read_model(url, version).classes[0].as_py()


def test_racing_first_publishers_all_end_whole_with_one_current(url):
    with ThreadPoolExecutor(2) as pool:
        versions = list(pool.map(lambda label: write_model(named(label), url), "ab"))
    assert [label_of(url, version) for version in versions] == ["a", "b"]
    assert sorted(entry.current for entry in list_versions(url)) == [False, True]
    assert names_in(url) == [*sorted(versions), "zarr.json"]


def test_rejection_rollback_and_retention(url):
    first = write_model(named("first"), url)
    worse = write_model(named("worse"), url, promote=False, reason="accuracy fell")
    assert current_version(url) == first
    third = write_model(named("third"), url)
    assert [(entry.version, entry.current, entry.rejected) for entry in list_versions(url)] == [
        (first, False, None),
        (worse, False, "accuracy fell"),
        (third, True, None),
    ]
    assert rollback(url) == first
    assert label_of(url) == "first"
    assert prune(url, keep=1) == [worse]
    assert rollback(url, "v3") == third
    assert [entry.rejected for entry in list_versions(url)] == [None, None]


def test_rollback_passes_over_a_version_that_was_rolled_back_from():
    url = f"memory://{uuid.uuid4()}"
    good, _ = write_model(named("good"), url), write_model(named("bad"), url)
    rollback(url)
    write_model(named("new"), url)
    assert rollback(url) == good
    with pytest.raises(UserError, match="no accepted version before"):
        rollback(url)
    with pytest.raises(UserError, match="no version 'v9'"):
        rollback(url, "v9")


@pytest.mark.parametrize("damaged", ["version", "pointer"])
def test_rollback_mends_a_damaged_model(damaged, tmp_path):
    good, bad = write_model(named("good"), tmp_path), write_model(named("bad"), tmp_path)
    (tmp_path / (bad if damaged == "version" else "") / "zarr.json").write_text("{")
    assert rollback(tmp_path, None if damaged == "version" else good) == good
    assert label_of(tmp_path) == "good"


@pytest.mark.parametrize("is_lost", [False, True])
def test_plain_rollback_mends_the_pointer_with_the_newest_accepted_version(is_lost, tmp_path):
    write_model(named("old"), tmp_path)
    newest = write_model(named("new"), tmp_path)
    write_model(named("worse"), tmp_path, promote=False)
    pointer = tmp_path / "zarr.json"
    pointer.unlink() if is_lost else pointer.write_text("{")
    assert rollback(tmp_path) == current_version(tmp_path) == newest


@pytest.mark.parametrize("moment", ["radii/zarr.json", "model/zarr.json"])
def test_retention_spares_a_version_being_written(moment, tmp_path, monkeypatch):
    url, interrupted = str(tmp_path / "model"), []

    def write_file(path, data):
        if path.endswith(moment) and not interrupted:
            interrupted.append(path)
            write_model(named("rival"), url)
            assert prune(url, keep=1) == []
        folders.write_file(path, data)

    monkeypatch.setattr(store, "write_file", write_file)
    write_model(named("slow"), url)
    assert interrupted
    assert label_of(url) == "slow"
    assert prune(url, keep=1) == []  # one is current and the other the newest


def test_reader_follows_the_pointer_if_its_version_is_pruned(tmp_path, monkeypatch):
    write_model(named("old"), tmp_path)
    read_group = store._read_group

    def publish_first(url):
        monkeypatch.undo()
        write_model(named("new"), tmp_path)
        prune(tmp_path, keep=1)
        return read_group(url)

    monkeypatch.setattr(store, "_read_group", publish_first)
    assert label_of(tmp_path) == "new"


KILLED_WRITER = """
import os, signal, sys
from knc_dask.io import folders, store
from tests.io.models import plain_model

def write_file(path, data):
    if path.endswith("radii/zarr.json"):
        os.kill(os.getpid(), signal.SIGKILL)
    folders.write_file(path, data)

store.write_file = write_file
store.write_model(plain_model(), sys.argv[1])
"""


def test_killed_writer_leaves_the_previous_model(tmp_path, pytestconfig):
    version = write_model(named("old"), tmp_path)
    run = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path], cwd=pytestconfig.rootpath)
    assert run.returncode == -signal.SIGKILL
    assert label_of(tmp_path) == "old"
    assert [entry.version for entry in list_versions(tmp_path)] == [version]
    assert len(names_in(str(tmp_path))) == 4  # with half a version and its lease
    prune(tmp_path, keep=5)
    assert names_in(str(tmp_path)) == [version, "zarr.json"]


def test_full_disk_names_the_file_and_leaves_the_previous_model(tmp_path, monkeypatch):
    version, write_atomic = write_model(named("old"), tmp_path), folders.write_atomic

    def fill_up(url, data):
        if url.endswith("radii/c/0"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_atomic(url, data)

    monkeypatch.setattr(folders, "write_atomic", fill_up)
    with pytest.raises(OSError, match=r"No space.*radii/c/0"):
        write_model(named("new"), tmp_path)
    assert names_in(str(tmp_path)) == [version, "zarr.json"]


@pytest.mark.parametrize("name", ["notes.txt", "zarr.json", "_delta_log"])
def test_folder_of_other_files_is_refused(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=f"other files, such as {name}"):
        write_model(plain_model(), tmp_path)
    with pytest.raises(UserError, match="is a file"):
        write_model(plain_model(), tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_input_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    for place in ("data", "data/model", "link", ""):
        with pytest.raises(UserError, match="overlaps the input"):
            check_destination(tmp_path / place, tmp_path / "data")
    check_destination(tmp_path / "data-model", tmp_path / "data")
    check_destination(tmp_path / "model", "iceberg://catalog/space.table")


def test_mistyped_path_creates_nothing(url):
    for action in (read_model, rollback):
        with pytest.raises(UserError, match="There is no model at"):
            action(url)
    assert (current_version(url), list_versions(url), prune(url, 1)) == (None, [], [])
    assert names_in(url.rpartition("/")[0]) == []


def test_one_version_opens_by_its_own_url_and_cannot_be_written_to(tmp_path):
    version = write_model(named("old"), tmp_path)
    assert label_of(tmp_path / version) == "old"
    with pytest.raises(UserError, match="one version of a model"):
        write_model(named("new"), tmp_path / version)
