"""A folder of Parquet parts, whose sorted names give input order.

    part-00002-000017.parquet   run 2, part 17
    _manifest.parquet           no rows; its footer names the parts and the input files
    _SUCCESS                    empty

No file system replaces many files at once. So while parts move, the folder also holds a guard:
a `.parquet` file that is not Parquet, on which every reader fails. Writing the manifest decides
the commit, and `_settle` then keeps the parts that it names, whichever run those are from.
"""

import base64
import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from knc_dask.io.folders import names_in, read_file, remove, write_file
from knc_dask.io.sinks.base import (
    VERSION_COLUMN,
    Commit,
    Contents,
    RunTasks,
    Sink,
    check_not_file,
    move_files,
    other_files,
)
from knc_dask.io.storage import is_local, locate
from knc_dask.model.errors import UserError

MANIFEST = "_manifest.parquet"  # Polars refuses a folder with a file of any other kind
GUARD = "0-INCOMPLETE.parquet"  # sorts first, where readers look for the schema

_GUARD_TEXT = b"knc score is changing this folder, or was killed doing so. Run it again.\n"
_PART = re.compile(r"part-\d{5,}-\d{6,}\.parquet")
_KEY = "knc-dask"


class ParquetSink(Sink):
    can_append = True

    def contents(self) -> Contents | None:
        check_not_file(self.url)
        if GUARD in names_in(self.url):
            _settle(self.url)
        parts, contents = _read_manifest(self.url)
        for name in names_in(self.url):
            # Without our manifest, a hidden name may be another tool's table, such as _SUCCESS.
            if name not in parts and not name.startswith((".", "_") if contents else "."):
                raise other_files(self.url, name)
        return contents

    def write_part(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        write_parquet(file, schema, tables)

    def commit(self, commit: Commit, run_tasks: RunTasks) -> None:
        fs, path = locate(self.url)
        if is_local(fs) and not fs.exists(path):  # a new local folder can appear all at once
            draft = f"{commit.work_url}/output"
            remove(draft)
            _publish(draft, commit)
            move_files([draft], [self.url])
        else:
            _publish(self.url, commit)


def write_parquet(file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write for speed: floats plain, as they barely compress, and dictionaries as their codes."""
    floats = [column.name for column in schema if pa.types.is_floating(column.type)]
    others = [column.name for column in schema if column.name not in floats]
    ours = ("prediction", "clique", "n_missing", VERSION_COLUMN)
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    with pq.ParquetWriter(
        file,
        first.schema,
        use_dictionary=[name for name in ours if name in others],
        compression=dict.fromkeys(others, "snappy"),
        write_statistics=False,
        store_schema=False,
    ) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
        # What `store_schema` adds, but with each column's own type in place of a dictionary.
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})


def _publish(url: str, commit: Commit) -> None:
    names = [f"part-{commit.contents.run:05d}-{i:06d}.parquet" for i in range(len(commit.parts))]
    earlier = _read_manifest(url)[0] if commit.append else set()
    manifest = {"parts": sorted(earlier) + names, **asdict(commit.contents)}
    footer = pa.BufferOutputStream()
    with pq.ParquetWriter(footer, commit.schema) as writer:
        writer.add_key_value_metadata({_KEY: json.dumps(manifest)})
    write_file(f"{url}/{GUARD}", _GUARD_TEXT)
    try:
        remove(f"{url}/_SUCCESS")
        move_files([part.url for part in commit.parts], [f"{url}/{name}" for name in names])
        write_file(f"{url}/{MANIFEST}", footer.getvalue().to_pybytes())
    finally:
        _settle(url)


def _settle(url: str) -> None:
    """Leave the parts that the manifest names, and lift the guard."""
    parts, contents = _read_manifest(url)
    for name in names_in(url):
        if _PART.fullmatch(name) and name not in parts:
            remove(f"{url}/{name}")
    if contents:
        write_file(f"{url}/_SUCCESS", b"")
    remove(f"{url}/{GUARD}")


def _read_manifest(url: str) -> tuple[set[str], Contents | None]:
    if (data := read_file(f"{url}/{MANIFEST}")) is None:
        return set(), None
    try:
        manifest = json.loads(pq.read_metadata(pa.BufferReader(data)).metadata[_KEY.encode()])
        return set(manifest.pop("parts")), Contents(**manifest)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{url}/{MANIFEST} is damaged, so knc cannot tell which files there are its own. "
            "Remove the folder yourself, or choose another."
        ) from error
