"""Columns as text, for the formats that lack their type."""

import json

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^\s*[=+@-]|^[\t\r]"
_HARMLESS = r"^\s*[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?\s*$"  # a signed number, or a lone sign


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's own spelling where it has one, and else JSON. Nulls stay null."""
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # nested, or bytes that are not UTF-8
        values = column.to_pylist()
        texts = [None if value is None else json.dumps(value, default=str) for value in values]
        return pa.chunked_array([texts], pa.string())


def defuse_formulas(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before each string that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
