"""What a CSV's cells mean: each column's type, and how its numbers are spelt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.model.errors import UserError

Cells: TypeAlias = pa.ChunkedArray

_SPREADSHEET_MARKERS = ("#n/a", "#nv", "#n/d", "#n/b", "#i/t")  # #N/A in Excel's languages
MARKERS = (
    *("na", "n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "--", "."),
    *_SPREADSHEET_MARKERS,
)
_GAP = "[ '\u2019\u00a0\u202f]"  # that may stand between thousands
_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_GROUPED = rf"^[+-]?[1-9]\d{{0,2}}((,\d{{3}})+|({_GAP}\d{{3}})+)(\.\d*)?$"
_COMMA = rf"^[+-]?(\d+|[1-9]\d{{0,2}}((\.|{_GAP})\d{{3}})+|\B)(,\d+)?([eE][+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234
_INTEGER = r"^(0|-?[1-9]\d*)$"
_CODE = r"^(0\d+|\d{19,})$"  # a number would lose its zeros or its last digits
_UNITS = "$€£¥₹%"
_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Column:
    """How to read a column.

    A `mixed` one holds numbers and words. It stays text, with its numbers spelt plainly, for the
    profile to judge. `decimal` is "." or ",", or "?" if the file does not show which.
    """

    kind: str  # integer, float, boolean, mixed or text
    decimal: str = "."
    unit: str = ""  # a sign written beside each number

    @property
    def type(self) -> pa.DataType:
        types = {"integer": pa.int64(), "float": pa.float64(), "boolean": pa.bool_()}
        return types.get(self.kind, pa.string())

    def parse(self, written: Cells, place: Callable[[int], str]) -> Cells:
        """Values from text. `place` names the cell at an index, for the message if one is wrong."""

        def require(good: Cells, problem: str) -> None:
            if (index := pc.index(good, False).as_py()) >= 0:
                raise UserError(f"{place(index)} holds {written[index].as_py()[:80]!r}, {problem}")

        cells = trimmed(written)
        if self.kind == "text":
            return cells
        cells = _without_markers(cells)
        if self.kind == "boolean":
            cells = pc.ascii_lower(cells)
            require(
                _matches(cells, "^(true|false)$"), "but the column is true or false. Correct it."
            )
            return pc.equal(cells, "true")
        if self.kind == "integer":
            require(_matches(cells, _INTEGER), "but the column holds whole numbers. Correct it.")
            return cells.cast(self.type)
        cells = _leading_minus(_without_unit(cells, self.unit))
        if self.decimal == "?":
            require(
                pc.invert(_matches(cells, _EITHER)),
                "which may have a decimal mark or a thousands separator. Save the column "
                "without thousands separators, and with more or fewer than three decimals.",
            )
        cells = _spelt_plainly(cells, self.decimal)
        if self.kind == "float":
            require(
                _matches(cells, _PLAIN),
                "but the column is numeric. Put a plain number there or leave the cell empty, "
                "or do without the column.",
            )
        return cells.cast(self.type)


def trimmed(written: Cells) -> Cells:
    """Without outer spaces, and null if nothing is left."""
    cells = pc.utf8_trim_whitespace(pc.ascii_rtrim(written, "\0"))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def exact_kind(written: Cells) -> str:
    """The type that would be written back the same: `007`, `NA` and `yes` stay text."""
    cells = pc.unique(trimmed(written)).drop_null()
    if len(cells) and _all(cells, _INTEGER) and _casts(cells, pa.int64()):
        return "integer"
    return "boolean" if len(cells) and _all(cells, "^(true|false)$") else "text"


def survey(
    sample: dict[str, Cells], whole: bool, delimiter: str
) -> tuple[dict[str, Column], list[str]]:
    """Decide each column from a sample of its text, and say what was decided.

    Unless the sample is the `whole` table, whole numbers are read as floats, so that a later
    fraction is no surprise.
    """
    distinct = {name: pc.unique(trimmed(cells)).drop_null() for name, cells in sample.items()}
    values = {name: _without_markers(cells).drop_null() for name, cells in distinct.items()}
    units = {name: _unit(cells) for name, cells in values.items()}
    numbers = {name: _numbers(_without_unit(cells, units[name])) for name, cells in values.items()}
    numeric = [name for name in sample if 2 * len(numbers[name]) >= len(values[name])]
    marks = {name: _decimal_marks(numbers[name]) for name in numeric}
    in_file = set().union(*marks.values())

    columns = {}
    for name, cells in values.items():
        shown = marks.get(name) or in_file
        if name in marks and not shown:
            # 1,234 alone could be either. So could 1.234 between semicolons, which spreadsheets
            # write where the decimal mark is a comma; elsewhere it is a fraction.
            doubtful = "[.,]" if delimiter == ";" else ","
            shown = {".", ","} if _any(numbers[name], doubtful) else {"."}
        decimal = min(shown) if len(shown) == 1 else "?"
        if len(cells) and _all(cells, "(?i)^(true|false)$"):
            columns[name] = Column("boolean")
        elif (
            name not in marks
            or (_any(cells, _CODE) and not _is_long_integer(cells))
            or (whole and not len(cells))
        ):
            columns[name] = Column("text")
        elif not 0 < len(cells) == len(numbers[name]):
            columns[name] = Column("mixed", decimal, units[name])
        elif _is_long_integer(cells) or (whole and _all(cells, _INTEGER)):
            columns[name] = Column("integer")
        else:
            columns[name] = Column("float", decimal, units[name])
    return columns, _notes(columns, distinct)


def _notes(columns: dict[str, Column], distinct: dict[str, Cells]) -> list[str]:
    numeric = {name: c for name, c in columns.items() if c.kind in ("integer", "float", "mixed")}
    notes = [f"Read {name!r} without its {c.unit} signs." for name, c in numeric.items() if c.unit]
    if any(column.decimal == "," for column in numeric.values()):
        notes.append("Numbers have decimal commas.")
    markers = {
        marker
        for name in numeric
        for marker in distinct[name].filter(_without_markers(distinct[name]).is_null()).to_pylist()
    }
    if markers:
        notes.append(f"In numeric columns, {', '.join(map(repr, sorted(markers)))} means missing.")
    return notes


def _numbers(cells: Cells) -> Cells:
    """Those that are a number in some spelling."""
    if _casts(cells, pa.float64()):
        return cells
    cells = _leading_minus(cells)
    return cells.filter(_matches(cells, f"{_PLAIN}|{_GROUPED}|{_COMMA}"))


def _decimal_marks(numbers: Cells) -> set[str]:
    """The marks that some number cannot be read without."""
    marks = set()
    if _any(numbers, ",|\\..*\\.") and not _all(numbers, f"{_PLAIN}|{_GROUPED}"):
        marks.add(",")
    if not _all(numbers, f"{_COMMA}|(?i:inf)"):
        marks.add(".")
    return marks


def _spelt_plainly(cells: Cells, decimal: str) -> Cells:
    pattern, separator = (_COMMA, r"\.") if decimal == "," else (_GROUPED, ",")
    bare = pc.replace_substring_regex(cells, f"{separator}|{_GAP}", "")
    return pc.if_else(_matches(cells, pattern), pc.replace_substring(bare, ",", "."), cells)


def _leading_minus(cells: Cells) -> Cells:
    """Typesetters and accountants write -5 with a longer dash, as (5), or as 5-."""
    pattern = r"^(?:\x{2212}(.*)|\((\d[\d.,]*)\)|(\d[\d.,]*)-)$"
    return pc.replace_substring_regex(cells, pattern, r"-\1\2\3")


def _unit(cells: Cells) -> str:
    """The currency or percent sign that every cell has, if any."""
    first = cells[0].as_py() if len(cells) else ""
    return next((unit for unit in _UNITS if unit in first and _all(cells, f"[{unit}]")), "")


def _without_unit(cells: Cells, unit: str) -> Cells:
    return pc.replace_substring_regex(cells, f"{_GAP}?[{unit}]{_GAP}?", "") if unit else cells


def _is_long_integer(cells: Cells) -> bool:
    """Whether these are int64, and a float would round some."""
    if not (_any(cells, r"^-?\d{16,}$") and _all(cells, _INTEGER) and _casts(cells, pa.int64())):
        return False
    return any(
        abs(end) > _EXACT_FLOAT for end in pc.min_max(cells.cast(pa.int64())).as_py().values()
    )


def _without_markers(cells: Cells) -> Cells:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MARKERS)), None, cells)


def _casts(cells: Cells, type: pa.DataType) -> bool:
    try:
        cells.cast(type)
    except pa.ArrowInvalid:
        return False
    return True


def _matches(cells: Cells, pattern: str) -> Cells:
    return pc.match_substring_regex(cells, pattern)


def _all(cells: Cells, pattern: str) -> bool:
    return pc.all(_matches(cells, pattern), min_count=0).as_py()


def _any(cells: Cells, pattern: str) -> bool:
    return pc.any(_matches(cells, pattern), min_count=0).as_py()
