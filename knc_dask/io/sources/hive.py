"""Columns that are written in folder names: `day=3/label=cat/part-0.parquet`."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from knc_dask.io.sources.files import DataFile

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def with_partitions(files: dict[str, DataFile]) -> tuple[DataFile, ...]:
    """Give each file the values in its relative path, which is its key.

    A column becomes integers or booleans only if every value would be written back the same,
    so that `01`, `1` and `001` stay three values.
    """
    written = [_parse(relative) for relative in files]
    converters = {
        column: _converter({row[column] for row in written if column in row} - {_NULL})
        for column in {column for row in written for column in row}
    }
    return tuple(
        replace(
            file, constants={c: None if v == _NULL else converters[c](v) for c, v in row.items()}
        )
        for file, row in zip(files.values(), written, strict=True)
    )


def enclosing_partitions(folder: str) -> str:
    """The `column=value` folders that a path ends in, as a prefix for relative paths."""
    names = takewhile(lambda name: "=" in name, reversed(folder.rstrip("/").split("/")))
    return "".join(f"{name}/" for name in reversed(list(names)))


def _parse(relative: str) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder)
    return {unquote(column): unquote(value) for column, value in pairs}


def _converter(values: set[str]) -> Callable[[str], Any]:
    if all(_INTEGER.fullmatch(value) and -(2**63) <= int(value) < 2**63 for value in values):
        return int
    if values <= {"true", "false"}:
        return "true".__eq__
    return str
