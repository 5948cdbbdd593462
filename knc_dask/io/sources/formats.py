"""What a URL holds: its format and, for loose files, which ones."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import fsspec

from knc_dask.io.sources.files import DataFile, natural_key, reading
from knc_dask.io.sources.hive import enclosing_partitions, with_partitions
from knc_dask.io.storage import Url, absolute_url, check_no_credentials, is_local, locate, redact
from knc_dask.model.errors import UserError

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
CATALOG_SCHEME = "iceberg://"


@dataclass(frozen=True)
class Format:
    title: str
    module: str  # has `plan(Request) -> Plan`; imported on use, as some take a second to load
    files: str | None = None  # a pattern for the names of its files
    marker: str | None = None  # or one for a file that marks a folder as a table of this format
    snapshots: bool = False
    extra: str | None = None  # that installs its library


_PACKED = f"({'|'.join(map(re.escape, COMPRESSIONS))})?"
_ICEBERG_METADATA = r"[^/]*\.metadata\.json(\.gz)?"
PARQUET = Format("Parquet", "knc_dask.io.sources.parquet", files=r".*\.(parquet|parq|pq)")
CSV = Format("CSV", "knc_dask.io.sources.csv", files=rf".*\.(csv|tsv){_PACKED}")
ICEBERG = Format(
    "an Iceberg table",
    "knc_dask.io.sources.iceberg",
    marker=f"metadata/{_ICEBERG_METADATA}",
    snapshots=True,
    extra="iceberg",
)
FORMATS = (
    PARQUET,
    CSV,
    Format("NumPy", "knc_dask.io.sources.npy", files=r".*\.np[yz]"),
    Format("Zarr", "knc_dask.io.sources.zarr", marker=r"zarr\.json|\.zgroup|\.zarray"),
    Format(
        "a Delta table",
        "knc_dask.io.sources.delta",
        marker=r"_delta_log/[^/]+",
        snapshots=True,
        extra="delta",
    ),
    ICEBERG,
)
_LOOSE_TEXT = rf".*\.(txt|tab|dat|data|psv|part){_PACKED}"  # CSV, if there is nothing else
_WORKBOOK = r".*\.(xls[xmb]?|ods|numbers)"
_REMEDY = "knc reads Parquet, CSV, TSV, .npy, .npz, Zarr, Delta and Iceberg."


@dataclass(frozen=True)
class Found:
    url: str  # absolute
    format: Format
    files: tuple[DataFile, ...] = ()  # in natural order
    notes: tuple[str, ...] = ()


def find_table(url: Url, enclosing: bool = False) -> Found:
    """List a URL and tell its format. Nothing is created, and a wrong path is a `UserError`.

    With `enclosing`, a URL that is one partition of a table keeps the columns in its own path.
    """
    check_no_credentials(url)
    if str(url).startswith(CATALOG_SCHEME):
        return Found(str(url), ICEBERG)
    url = absolute_url(url)
    fs, path = locate(url)
    try:
        root, listing = _list(fs, path)
    except Exception as error:  # each file system has its own kinds
        may_pass = re.search("Connect|Timeout", type(error).__name__)  # so a flow tries again
        raise (ConnectionError if may_pass else UserError)(
            f"Cannot list {url}: {redact(str(error)).rstrip('.')}. Check the path and, for object "
            "storage, the endpoint and credentials in the environment."
        ) from error
    if not listing:
        raise UserError(f"There is no file at {url}. Check the path.")
    entries = {
        name[len(root) :].lstrip("/"): listing[name] for name in sorted(listing, key=natural_key)
    }
    folder = posixpath.dirname(path) if path in listing else root
    above = enclosing_partitions(folder) if enclosing else ""
    if path in listing:
        file = DataFile.listed(fs, url, listing[path])
        if re.fullmatch(_ICEBERG_METADATA, posixpath.basename(path)):
            return Found(url, ICEBERG, (file,))
        return _loose_files(url, {above + posixpath.basename(path): file})

    for format in FORMATS:
        if format.marker and root == path and any(re.fullmatch(format.marker, e) for e in entries):
            return Found(url, format, tuple(DataFile.listed(fs, url, e) for e in entries.values()))
    _refuse_part_of_table(fs, url, root, list(entries))
    visible = {above + n: DataFile.listed(fs, url, e) for n, e in entries.items() if _visible(n)}
    return _loose_files(url, visible)


def _list(fs: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """Every file at a path or glob, and the folder that they are named relative to."""
    wildcard = re.search(r"[*?\[]", path)
    if not wildcard or fs.exists(path):
        root, matches = path, {path: fs.info(path)} if fs.exists(path) else {}
    else:
        root, matches = posixpath.dirname(path[: wildcard.start()]), fs.glob(path, detail=True)
    strict = {"on_error": "raise"} if is_local(fs) else {}  # or locked folders are left out
    listing = {}
    pending = list(matches.items())
    while pending:
        name, info = pending.pop()
        if info["type"] == "directory" or (info.get("islink") and fs.isdir(name)):
            found = fs.find(name, detail=True, **strict)
            pending += [item for item in found.items() if item[0] != name]
        elif not name.endswith("/"):  # a folder's placeholder in an object store
            listing[name] = {**info, "name": name}
    return root, listing


def _visible(relative: str) -> bool:
    """Writers keep their bookkeeping and unfinished work under names like _SUCCESS and .crc."""
    return not any(
        part.startswith(".") or (part.startswith("_") and "=" not in part)
        for part in relative.split("/")
    )


def _refuse_part_of_table(
    fs: fsspec.AbstractFileSystem, url: str, root: str, names: list[str]
) -> None:
    """A lake table's folder keeps deleted rows, so its files must not be read loose."""
    above = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", root, count=1)
    with reading(url):
        for folder in {root, above, re.sub(r"(/[^/]*=[^/]*)*$", "", root, count=1)}:
            try:
                inside = fs.exists(f"{folder}/_delta_log") or fs.glob(
                    f"{folder}/metadata/*.metadata.json"
                )
            except PermissionError:  # access may begin at the table's own folder
                continue
            if inside:
                raise UserError(
                    f"{url} is part of the Delta or Iceberg table at {folder}, and its files may "
                    "hold deleted rows. Give the table's folder, and choose rows with --where."
                )
    markers = "|".join(format.marker for format in FORMATS if format.snapshots and format.marker)
    for name in names:
        if name.startswith(".hoodie/"):
            raise UserError(f"{url} is a Hudi table, which is not supported. {_REMEDY}")
        if (nested := re.fullmatch(f"(.*)/({markers})", name)) and _visible(nested[1]):
            raise UserError(f"{url} holds a Delta or Iceberg table, {nested[1]}. Give its folder.")


def _loose_files(url: str, files: dict[str, DataFile]) -> Found:
    """The files of the one format that is there. `files` are keyed by relative path."""
    groups: dict[Format | None, dict[str, DataFile]] = {}
    for name, file in files.items():
        if file.size:
            groups.setdefault(_format_of(name, file), {})[name] = file
    others = groups.pop(None, {})
    if not groups and (text := [n for n in others if re.fullmatch(_LOOSE_TEXT, n, re.I)]):
        groups[CSV] = {name: others.pop(name) for name in text}
    if not groups:
        if others:
            name = next(iter(others.values())).name
            if re.fullmatch(_WORKBOOK, name, re.I):
                raise UserError(f'{name} is a workbook. Save its sheet as "CSV UTF-8".')
            raise UserError(f"Cannot tell the format of {name}. {_REMEDY}")
        raise UserError(f"{url} is empty: it holds no data.")
    if len(groups) > 1:
        examples = " and ".join(next(iter(group)) for group in groups.values())
        raise UserError(
            f"{url} holds files of several formats, such as {examples}. "
            "Give one file, or a glob such as 'folder/*.parquet'."
        )
    ((format, chosen),) = groups.items()
    assert format is not None
    notes = [f"Left out {len(others):,} file(s) that are not {format.title}, such as {name}."
             for name in list(others)[:1]]  # fmt: skip
    return Found(url, format, with_partitions(chosen), tuple(notes))


def _format_of(name: str, file: DataFile) -> Format | None:
    for format in FORMATS:
        if format.files and re.fullmatch(format.files, name, re.I):
            return format
    with reading(file.name), file.open() as stream:  # Hive and Athena write no suffix
        return PARQUET if stream.read(4) == b"PAR1" else None
