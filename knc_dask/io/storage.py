"""URLs and the file systems behind them. Credentials come from the environment alone."""

import os
import re
import uuid

import fsspec
from fsspec.implementations.local import LocalFileSystem

from knc_dask.model.errors import UserError

Url = str | os.PathLike[str]

# Secret keys may hold a slash, so the password runs to the last "@"; "host:port/" is not one.
_PASSWORD = re.compile(r"(?<=://)[^/\s:@]*:(?!\d+/|/)\S*@")
_SIGNATURE = re.compile(r"\?(?:\S*&)?[\w-]*(?:sig|token|key|secret|cred|pass)[\w-]*=\S*", re.I)


def redact(url: Url) -> str:
    """The URL, or any text that quotes one, without passwords and signed queries."""
    return _SIGNATURE.sub("", _PASSWORD.sub("", os.fspath(url)))


def check_no_credentials(url: Url) -> None:
    """Refuse a URL that holds a secret, because URLs end up in models, logs and task graphs."""
    if "://" in os.fspath(url) and redact(url) != os.fspath(url):
        raise UserError(
            f"The URL of {redact(url)} holds credentials. Remove them, and set them in the "
            "environment instead (for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)."
        )


def locate(url: Url) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path within it. Creates nothing.

    Listings are not cached, so what another process has just written is seen.
    """
    check_no_credentials(url)
    url = re.sub("^file:/(?!/)", "/", os.fspath(url))  # as Hadoop writes a local path
    if not url:
        raise UserError("The path is empty. Give a file, a folder or a URL.")
    if "://" not in url:  # fsspec would take "a::b" for a chain of file systems
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(url))
    try:
        fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        remedy = " Install knc-dask[s3]." if url.startswith("s3") else ""
        raise UserError(f"Cannot open {url}: {error}.{remedy}") from error
    return fs, os.path.abspath(path) if is_local(fs) else path


def is_local(fs: fsspec.AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def absolute_url(url: Url) -> str:
    """The same place from any working directory: an absolute path, or the URL as it is."""
    fs, path = locate(url)
    return path if is_local(fs) else os.fspath(url).rstrip("/")


def write_atomic(url: Url, data: bytes) -> None:
    """Write a small file, and its folder, so that a reader sees the old or the new content."""
    fs, path = locate(url)
    if not is_local(fs):
        fs.pipe_file(path, data)  # an object appears whole or not at all
        return
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def overlaps(first: Url, second: Url) -> bool:
    """Whether the two are one place, or one lies inside the other. Follows symbolic links."""
    a, b = _canonical(first), _canonical(second)
    return a.startswith(b) or b.startswith(a)


def _canonical(url: Url) -> str:
    fs, path = locate(url)
    path = os.path.realpath(path) if is_local(fs) else path
    return f"{type(fs).__name__}:{path.rstrip('/')}/"
