"""A model's home: immutable versions, and a pointer to the current one that moves atomically.

    zarr.json             the pointer: a Zarr group whose attribute `current` names a version
    v0001-3fa85f64/       a version, which exists once its own zarr.json does
    _rejected/VERSION     why a version is not to be used

Whoever writes, promotes or deletes a version holds a lease on its name meanwhile.
"""

import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from knc_dask.io.folders import names_in, read_file, remove, writable, write_file
from knc_dask.io.lease import LEASE_PREFIX, Lease, holding, leased_names
from knc_dask.io.model_format import (
    METADATA,
    damaged,
    decode_group,
    decode_model,
    encode_group,
    encode_model,
)
from knc_dask.io.sources.formats import CATALOG_SCHEME
from knc_dask.io.storage import Url, absolute_url, locate, overlaps
from knc_dask.io.workspace import WORK_PREFIX
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model

_VERSION = re.compile(r"v(\d{4,})-[0-9a-f]{8}")
_REJECTED = "_rejected"
_HINT = "Each subgroup is one version of the model. Open the one that `current` names."


@dataclass(frozen=True)
class Version:
    """What is known of a stored version without reading its arrays."""

    version: str
    current: bool
    created: str  # ISO 8601 in UTC; empty if the version is damaged
    n_cliques: int
    rejected: str | None  # why it is not to be used
    provenance: dict[str, Any]  # without "files"


def check_destination(url: Url, data_url: Url | None = None) -> None:
    """Refuse to put a model in the input, on a file, or in a folder of other files."""
    url = absolute_url(url)
    if data_url and not str(data_url).startswith(CATALOG_SCHEME) and overlaps(url, data_url):
        raise UserError(f"The model's place, {url}, overlaps the input. Choose another folder.")
    fs, path = locate(url)
    if fs.isfile(path):
        raise UserError(f"{url} is a file, and a model is a folder. Choose another path.")
    if _is_version(url):
        raise UserError(f"{url} is one version of a model. Give the folder above it.")
    names = names_in(url)
    if any(_VERSION.fullmatch(name) for name in names):
        return
    ours = (".", WORK_PREFIX, LEASE_PREFIX, _REJECTED)
    if others := [name for name in names if not name.startswith(ours)]:
        raise UserError(
            f"{url} holds other files, such as {others[0]}. Give a new or empty folder, or one "
            "that holds a model."
        )


def write_model(model: Model, url: Url, promote: bool = True, reason: str = "not promoted") -> str:
    """Store a new version and return its name. Unless promoted, it is rejected for `reason`."""
    url = absolute_url(url)
    check_destination(url)
    number = max(map(_number, _version_names(url)), default=0) + 1
    version = f"v{number:04d}-{uuid.uuid4().hex[:8]}"
    files = encode_model(model, version, datetime.now(UTC).isoformat(timespec="microseconds"))
    with writable(url), holding(url, version):
        try:
            if not promote:
                reject(url, version, reason)
            for path, data in files.items():
                write_file(f"{url}/{version}/{path}", data)
        except BaseException:
            _delete(url, version)
            raise
        if promote:
            _point_to(url, version)
    return version


def read_model(url: Url, version: str | None = None) -> Model:
    """The current version, or the one named, with every checksum verified."""
    url = absolute_url(url)
    if _is_version(url) and version in (None, url.rpartition("/")[2]):
        return _read_group(url)
    name = resolve_version(url, version)
    try:
        return _read_group(f"{url}/{name}")
    except UserError:
        if version is None and current_version(url) != name:  # replaced and pruned meanwhile
            return read_model(url)
        raise


def current_version(url: Url) -> str | None:
    """The version that the pointer names, or None if there is no model or none was promoted."""
    url = absolute_url(url)
    data = read_file(f"{url}/{METADATA}")
    if data is None or not _version_names(url):
        return None
    return decode_group(data, url)["current"]


def resolve_version(url: Url, version: str | None = None) -> str:
    """The full name of the current version, or of one given by name or by number, as in `v3`."""
    url = absolute_url(url)
    names = _version_names(url)
    if not names:
        raise no_model(url)
    if version is None:
        if (current := current_version(url)) is None:
            raise UserError(f"No version of the model at {url} is current; see knc versions.")
        return current
    number = version.removeprefix("v").lstrip("0")
    matches = [name for name in names if version == name or number == str(_number(name))]
    if len(matches) != 1:
        raise UserError(
            f"The model at {url} has no version {version!r}. Give one of "
            f"{', '.join(matches or names[-5:])}; knc versions lists them all."
        )
    return matches[0]


def list_versions(url: Url) -> list[Version]:
    """The whole versions, oldest first; none if there is no model."""
    url = absolute_url(url)
    try:
        current = current_version(url)
    except UserError:  # the list is what one needs to mend a damaged pointer
        current = None
    versions = []
    rejected = set(names_in(f"{url}/{_REJECTED}"))
    for name in _version_names(url):
        if (data := read_file(f"{url}/{name}/{METADATA}")) is None:
            continue
        note = read_file(f"{url}/{_REJECTED}/{name}") if name in rejected else None
        reason = None if note is None or name == current else note.decode()
        try:
            group = decode_group(data, f"{url}/{name}")
        except UserError as error:
            group, reason = {"created": "", "n_cliques": 0, "provenance": {}}, str(error)
        created, n_cliques, provenance = group["created"], group["n_cliques"], group["provenance"]
        versions.append(Version(name, name == current, created, n_cliques, reason, provenance))
    return sorted(versions, key=lambda entry: (_number(entry.version), entry.created))


def promote(url: Url, version: str) -> str:
    """Make a version current, once it has passed its checksums. Returns its full name."""
    url = absolute_url(url)
    version = resolve_version(url, version)
    with holding(url, version):
        read_model(url, version)
        _point_to(url, version)
        remove(f"{url}/{_REJECTED}/{version}")
    return version


def reject(url: Url, version: str, reason: str) -> None:
    """Record why a version is not to be used, so that `rollback` passes over it."""
    write_file(f"{absolute_url(url)}/{_REJECTED}/{version}", reason.encode())


def rollback(url: Url, to: str | None = None) -> str:
    """Make `to` current, or else the newest accepted version before the current one.

    The version that is stepped back from counts as rejected from then on. If none is current, as
    when the pointer is damaged, the newest accepted version is taken.
    """
    versions = list_versions(url)
    if not versions:
        raise no_model(url)
    if to is None:
        older = takewhile(lambda entry: not entry.current, versions)
        accepted = [entry.version for entry in older if entry.rejected is None]
        if not accepted:
            raise UserError(
                f"The model at {absolute_url(url)} has no accepted version before the current "
                "one. Name one with --to; knc versions lists them."
            )
        to = accepted[-1]
    to = promote(url, to)
    for entry in versions:
        if entry.current and _number(entry.version) > _number(to):
            reject(url, entry.version, f"rolled back to {to}")
    return to


def prune(url: Url, keep: int) -> list[str]:
    """Delete old versions, and what killed writers left. Returns the versions deleted.

    The newest `keep` accepted and `keep` rejected versions stay, so that a run of rejections
    cannot use up the versions to roll back to. So do the current one and any being written.
    """
    if keep < 1:
        raise UserError(f"keep is {keep}; at least 1 version must be kept.")
    url = absolute_url(url)
    versions = list_versions(url)
    accepted = [entry.version for entry in versions if entry.rejected is None]
    rejected = [entry.version for entry in versions if entry.rejected is not None]
    old = accepted[:-keep] + rejected[:-keep]
    started = {*_version_names(url), *filter(_VERSION.fullmatch, leased_names(url))}
    deleted = []
    for version in [*old, *sorted(started.difference(accepted, rejected))]:
        lease = Lease(url, version)
        if not lease.acquire():
            continue
        try:
            # Looked at again under the lease: it may have been finished or promoted since.
            is_whole = read_file(f"{url}/{version}/{METADATA}") is not None
            if (version in old or not is_whole) and version != current_version(url):
                _delete(url, version)
                deleted.append(version)
        finally:
            lease.release()
    return [version for version in deleted if version in old]


def no_model(url: Url) -> UserError:
    return UserError(
        f"There is no model at {absolute_url(url)}. Check the path, or make one with knc fit."
    )


def _point_to(url: str, version: str) -> None:
    write_file(f"{url}/{METADATA}", encode_group({"current": version, "about": _HINT}))


def _delete(url: str, version: str) -> None:
    remove(f"{url}/{version}/{METADATA}")  # first, so that half a version is never listed
    remove(f"{url}/{version}")
    remove(f"{url}/{_REJECTED}/{version}")


def _read_group(url: str) -> Model:
    if (data := read_file(f"{url}/{METADATA}")) is None:
        raise damaged(url, f"{METADATA} is missing")
    attributes = decode_group(data, url)
    fs, root = locate(url)
    paths = list(attributes["checksums"])
    files = {}
    contents = fs.cat_ranges([f"{root}/{path}" for path in paths], None, None, on_error="return")
    for path, content in zip(paths, contents, strict=True):
        if isinstance(content, bytes):
            files[path] = content
        elif not isinstance(content, FileNotFoundError):
            raise content
    return decode_model(attributes, files, url)


def _version_names(url: str) -> list[str]:
    """The folders of versions, whole or not, in order."""
    return sorted(filter(_VERSION.fullmatch, names_in(url)), key=_number)


def _is_version(url: str) -> bool:
    return bool(_VERSION.fullmatch(url.rpartition("/")[2]))


def _number(version: str) -> int:
    return int(version[1:].partition("-")[0])
