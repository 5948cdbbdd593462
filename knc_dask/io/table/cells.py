"""Reading one column's cells as numbers, vectors or text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import Batch
from knc_dask.io.table.columns import is_list, kind_of
from knc_dask.model.errors import UserError
from knc_dask.model.rows import row_major

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_NO_NUMBER = r"(?i)^(na|n/a|#n/a|<na>|nan|null|none)$"


def locate_cell(batch: Batch, name: str, row: int) -> str:
    """A cell's place, for a message."""
    return f"Column {name!r} in row {batch.row(int(row)) + 1:,} of {batch.file}"


def plain(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """One array, without dictionary encoding or an extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def to_mask(flags: pa.Array) -> np.ndarray:
    """Booleans, with null as false."""
    return _view(pc.and_kleene(flags, flags.is_valid()).cast(pa.uint8())).view(bool)


def read_text(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Trimmed strings, with null for an empty cell."""
    text = pc.utf8_trim_whitespace(plain(column).cast(pa.large_string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def parse_numbers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values, NaN where there is none, and a mask of the cells that hold words instead."""
    is_number = pc.match_substring_regex(text, _NUMBER)
    is_word = pc.invert(pc.or_(is_number, pc.match_substring_regex(text, _NO_NUMBER)))
    numbers = pc.utf8_ltrim(pc.if_else(is_number, text, None), "+").cast(pa.float64())
    return _to_floats(numbers), to_mask(is_word)


def read_numbers(batch: Batch, name: str) -> np.ndarray:
    """`(n,)` values, without a copy where Arrow allows; NaN for null. Dates become seconds."""
    column = plain(batch.table[name])
    kind = kind_of(column.type)
    if kind == "number" or column.type == pa.bool_():
        return _to_floats(column)
    if kind == "date" and not pa.types.is_time(column.type):
        times = column.to_numpy(zero_copy_only=False)
        return (times - np.zeros(1, times.dtype)) / np.timedelta64(1, "s")
    if kind != "text":
        raise UserError(f"Column {name!r} of {batch.file} has type {column.type}, not numbers.")
    text = read_text(column)
    numbers, is_word = parse_numbers(text)
    if is_word.any():
        row = int(is_word.argmax())
        raise stray_word(locate_cell(batch, name, row), text[row].as_py())
    return numbers


def read_alike(batch: Batch, names: Sequence[str]) -> np.ndarray | None:
    """As `read_numbers`, side by side, if all the columns have one type that kernels read.

    That spares a wide table the calls for each column, which would take most of its time.
    """
    table = batch.table.select(names)
    first, *others = table.schema.types
    if first not in (pa.uint8(), pa.float32(), pa.float64()) or any(t != first for t in others):
        return None
    with_nulls = first != pa.uint8() or any(column.null_count for column in table.columns)
    X = table.to_tensor(null_to_nan=with_nulls, row_major=False).to_numpy()
    return row_major(X, X.dtype)


def stray_word(cell: str, word: str) -> UserError:
    return UserError(
        f"{cell} holds {word[:80]!r}, but the column is numeric. Put a plain number there or "
        "leave the cell empty, or fit without the column."
    )


def vector_width(batch: Batch, name: str) -> tuple[int, int] | None:
    """The commonest length of a list column, and a row that has it. None if all are null."""
    column = plain(batch.table[name])
    if column.null_count == len(column):
        return None
    lengths = _to_floats(pc.list_value_length(column))
    values, counts = np.unique(lengths[~np.isnan(lengths)], return_counts=True)
    width = values[counts.argmax()]
    return int(width), int((lengths == width).argmax())


def read_vectors(batch: Batch, name: str, width: int) -> np.ndarray:
    """`(n, width)` values, without a copy where Arrow allows; NaN for a null vector or entry."""
    column = plain(batch.table[name])
    if column.null_count == len(column):
        return np.full((len(column), width), np.nan, np.float32)
    if not is_list(column.type):
        raise UserError(f"Column {name!r} of {batch.file} has type {column.type}, not vectors.")
    if getattr(column.type, "list_size", None) != width:
        lengths = _to_floats(pc.list_value_length(column))
        if (wrong := np.flatnonzero(np.abs(lengths - width) > 0)).size:
            raise wrong_length(locate_cell(batch, name, wrong[0]), int(lengths[wrong[0]]), width)
    present = _to_floats(column.flatten()).reshape(len(column) - column.null_count, width)
    if not column.null_count:
        return present
    vectors = np.full((len(column), width), np.nan, np.result_type(present, np.float32))
    vectors[to_mask(column.is_valid())] = present
    return vectors


def wrong_length(cell: str, length: int, width: int) -> UserError:
    return UserError(f"{cell} has {length} values, but the vectors have {width}.")


def _to_floats(numbers: pa.Array) -> np.ndarray:
    """Values in the narrowest of uint8, float32 and float64 that suits their type."""
    type_ = numbers.type
    if type_ == pa.uint8() and not numbers.null_count:
        return _view(numbers)
    narrow = type_ == pa.float32() or type_.bit_width <= 16
    floats = pa.float32() if narrow else pa.float64()
    numbers = numbers if type_ == floats else numbers.cast(floats, safe=False)
    return (
        np.where(to_mask(numbers.is_valid()), _view(numbers), np.nan)
        if numbers.null_count
        else _view(numbers)
    )


def _view(numbers: pa.Array) -> np.ndarray:
    """The values buffer, whatever lies under the nulls. `to_numpy` would import pandas."""
    dtype = np.dtype({8: np.uint8, 32: np.float32, 64: np.float64}[numbers.type.bit_width])
    if not len(numbers):
        return np.empty(0, dtype)
    return np.frombuffer(numbers.buffers()[1], dtype, len(numbers), numbers.offset * dtype.itemsize)
