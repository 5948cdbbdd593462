"""A row filter as a tree. It picks rows, and rules out whole files and row groups unread.

As in SQL, a null (or NaN) cell passes no comparison, negated or not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from re import match
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.names import find_name
from knc_dask.model.errors import UserError

# A column's least and greatest value in some rows, as two cells; None if they are not known.
Bounds = Callable[[str], pa.Array | None]

_FUNCTIONS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_OPPOSITES = {"=": "!=", "<": ">=", ">": "<=", "is null": "is not null"}
_OPPOSITES |= {opposite: operator for operator, opposite in _OPPOSITES.items()}
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_DATE = r"^\d{4}-\d\d-\d\d"


@dataclass(frozen=True)
class Comparison:
    """The value is kept as written, and read in the type of whichever column it meets."""

    column: str
    operator: str
    value: str = ""
    quoted: bool = False

    def negated(self) -> "Comparison":
        return Comparison(self.column, _OPPOSITES[self.operator], self.value, self.quoted)

    def columns(self, names: Sequence[str]) -> list[str]:
        found = find_name(self.column, names)
        if found is None:
            shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
            raise UserError(f"The filter names {self.column!r}, but the columns are {shown}.")
        return [found]

    def mask(self, table: pa.Table) -> pa.ChunkedArray:
        (name,) = self.columns(table.column_names)
        return self._test(table[name], self.operator)

    def may_match(self, bounds: Bounds, names: Sequence[str]) -> bool:
        """False only if no row within the bounds can pass. `names` are the bounded columns."""
        name = find_name(self.column, names)
        ends = None if name is None else bounds(name)
        if ends is None or (self.operator == "is null" and not ends.null_count):
            return True
        if ends[0] != ends[1]:
            if self._is_text_as_number(ends.type):
                return True  # text is bounded in another order than numbers
            if self.operator == "=":
                return self._test(ends, "<=")[0].as_py() and self._test(ends, ">=")[1].as_py()
        return pc.any(self._test(ends, self.operator)).as_py()

    def _is_text_as_number(self, type: pa.DataType) -> bool:
        return _is_text(type) and not self.quoted and bool(match(_NUMBER, self.value))

    def _test(self, cells: Any, operator: str) -> Any:
        absent = pc.is_null(cells, nan_is_null=True)
        if operator in ("is null", "is not null"):
            return absent if operator == "is null" else pc.invert(absent)
        if pa.types.is_null(cells.type):
            return pc.invert(absent)
        try:
            cells, value = self._operands(cells)
            passed = pc.call_function(_FUNCTIONS[operator], [cells, value])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise UserError(
                f"The filter compares {self.column!r}, which is {cells.type}, with {self.value!r}. "
                "Give a value of that type; dates are written 2024-01-31."
            ) from None
        return pc.and_not(passed.fill_null(operator == "!="), absent)

    def _operands(self, cells: Any) -> tuple[Any, pa.Scalar]:
        type, value = cells.type, pa.scalar(self.value)
        if self._is_text_as_number(type):  # month >= 3 must hold for "10"
            cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
            return cells.cast(pa.float64()), value.cast(pa.float64())
        if _is_text(type) and match(_DATE, self.value):
            others = cells.filter(pc.invert(pc.match_substring_regex(cells, _DATE)))
            if len(others):
                raise UserError(
                    f"The filter compares {self.column!r} with a date, but it holds "
                    f"{others[0].as_py()!r}. Only dates written 2024-01-31 can be compared."
                )
        if pa.types.is_timestamp(type):
            if match(r".*\d:\d\d.*(Z|[+-]\d\d:?\d*)$", self.value):
                return cells, value.cast(pa.timestamp("us", type.tz))
            value = value.cast(pa.timestamp("us"))
            return cells, pc.assume_timezone(value, type.tz) if type.tz else value
        if pa.types.is_float16(type):
            return cells.cast(pa.float32()), value.cast(type).cast(pa.float32())
        if pa.types.is_integer(type) or pa.types.is_decimal(type):
            try:
                return cells, value.cast(type)
            except pa.ArrowInvalid:  # a fraction, or a number beyond the type's range
                return cells.cast(pa.float64(), safe=False), value.cast(pa.float64())
        return cells, value.cast(type)


@dataclass(frozen=True)
class Junction:
    """Terms joined by AND if `every` must hold, or else by OR."""

    every: bool
    terms: tuple["Predicate", ...]

    def negated(self) -> "Junction":
        return Junction(not self.every, tuple(term.negated() for term in self.terms))

    def columns(self, names: Sequence[str]) -> list[str]:
        return [column for term in self.terms for column in term.columns(names)]

    def mask(self, table: pa.Table) -> pa.ChunkedArray:
        return reduce(pc.and_ if self.every else pc.or_, (term.mask(table) for term in self.terms))

    def may_match(self, bounds: Bounds, names: Sequence[str]) -> bool:
        return (all if self.every else any)(term.may_match(bounds, names) for term in self.terms)


Predicate = Comparison | Junction


def _is_text(type: pa.DataType) -> bool:
    return pa.types.is_string(type) or pa.types.is_large_string(type)
