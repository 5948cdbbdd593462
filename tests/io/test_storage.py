import os

import pytest

from knc_dask.io.storage import absolute_url, locate, overlaps, redact, write_atomic
from knc_dask.model.errors import UserError


@pytest.mark.parametrize(
    "url",
    [
        "memory://key:hunter2@bucket/t",
        "memory://key:a/hunter2@bucket/t",
        "memory://bucket/t?X-Amz-Date=1&X-Amz-Signature=hunter2",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    assert redact(url) == "memory://bucket/t"
    with pytest.raises(UserError, match="environment") as error:
        locate(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", ["s3://b/year=202?/day=1", "abfs://box@account/t", "x://h:80/a@b"])
def test_other_urls_are_left_alone(url):
    assert redact(url) == url


def test_an_unknown_scheme_is_a_message():
    with pytest.raises(UserError, match="nowhere"):
        locate("nowhere://a")


def test_overlap_follows_links_and_whole_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink("data", "link")
    assert absolute_url("data/") == absolute_url(f"file://{tmp_path}/data") == f"{tmp_path}/data"
    assert absolute_url(f"file:{tmp_path}") == str(tmp_path)
    assert overlaps("link/out", "data")
    assert overlaps(".", "data")
    assert not overlaps("data", "data2")
    assert not overlaps(f"memory://{tmp_path}", ".")


@pytest.mark.parametrize("place", ["tmp_path", "s3_url"])
def test_an_atomic_write_replaces_and_leaves_no_draft(place, request):
    url = f"{request.getfixturevalue(place)}/folder/pointer"
    write_atomic(url, b"old")
    write_atomic(url, b"new")
    fs, path = locate(url)
    assert fs.cat_file(path) == b"new"
    assert fs.ls(path.removesuffix("/pointer"), detail=False) == [path]
