"""How a CSV is written: its separators, where its header is, and where its rows end."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median_high
from typing import Any, BinaryIO

from knc_dask.model.errors import UserError

WINDOW_BYTES = 2**20  # searched for a header or a row's end; no quoted cell may be longer
_SNIFF_CHARACTERS = 2**16
_HEADER_ROWS = 200  # among which the header is sought
_NUMERIC = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_COMMA_NUMBER = re.compile(
    r"(?<=[;\t|])[ \d.-]+,\d+ *(?=[;\t|\r\n])|^[ \d.-]+,\d+ *(?=[;\t|])", re.M
)


@dataclass(frozen=True)
class Header:
    names: list[str]
    n_bytes: int  # up to the first row
    title_rows: int


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None  # other than doubling the quote
    padded_quotes: bool = False  # a, "b"

    def header(self, head: bytes, name: str) -> Header:
        """The first row that fills most of the table's width. What is above it is a title."""
        lines = head.splitlines(keepends=True)
        rows = [(row, end) for row, end in islice(self._rows(lines), _HEADER_ROWS) if any(row)]
        if not rows:
            return Header([], len(head), 0)
        width = median_high(len(row) for row, _ in rows)
        at = _header_index([row for row, _ in rows], width)
        names, end = rows[at]
        n_bytes = sum(map(len, lines[:end]))
        head[:n_bytes].decode()  # names in another encoding must not pass
        below = [row for row, _ in rows[at + 1 :] if len(row) == width]
        if len(names) == width - 1 and below:  # rows end in a separator, or begin with R's row name
            names = ["", *names] if any(row[-1] for row in below) else [*names, ""]
        _check_names(names, name)
        return Header([cell or f"Unnamed: {i}" for i, cell in enumerate(names)], n_bytes, at)

    def finish_row(self, stream: BinaryIO) -> tuple[bytes, bytes]:
        """From any byte of a CSV: the text up to the end of a row, and what was read beyond."""
        window = b""
        while more := stream.read(max(WINDOW_BYTES, len(window))):
            window += more
            if (end := self._row_end(window)) is not None:
                return window[:end], window[end:]
        return window, b""

    def _row_end(self, window: bytes) -> int | None:
        # Line breaks inside quotes end no row. A quote between a separator and an ordinary
        # character can only open a cell, and the reverse can only close one, so start from there.
        q, d = re.escape(self.quote), re.escape(self.delimiter)
        edge, other = rf"[{d}\r\n]", rf"[^{d}{q}\r\n\\]"
        known = re.search(
            rf"{q}(?:(?<={other}.)(?={edge})()|(?<={edge}.)(?={other}))".encode(), window
        )
        start = 0 if not known else known.end() if known.lastindex else known.start()
        rest = re.compile(rf"(?:[^{q}\r\n]++|{self._quoted})*+[\r\n]".encode(), re.S)
        found = rest.match(window, start) or (
            None if known and not known.lastindex else re.compile(rb"[\r\n]").search(window, start)
        )
        return found.end() if found else None

    @property
    def _quoted(self) -> str:
        q = re.escape(self.quote)
        return rf"{q}(?:[^{q}\\]|\\.)*+{q}" if self.escape else rf"{q}[^{q}]*+{q}"

    def unpad_quotes(self, block: bytes) -> bytes:
        """Arrow takes a quote as one only at the very start of a cell."""
        return re.sub(rf" *((?:{self._quoted})+) *".encode(), rb"\1", block)

    def drop_empty_rows(self, block: bytes) -> bytes:
        """Rows of separators alone, as spreadsheets write them."""
        d, q = re.escape(self.delimiter), re.escape(self.quote)
        return re.sub(rf"(?<![^\r\n])(?:[ \t{d}]|{q}{q})++(?![^\r\n])".encode(), b"", block)

    def check_quotes(self, block: bytes, name: str) -> None:
        """Arrow would take all rows after an unclosed quote for one cell, and say nothing."""
        quote = self.quote.encode()
        if quote not in block or block.count(quote) % 2 == 0:
            return
        start = rf"(?<![^{re.escape(self.delimiter)}\r\n])"
        for cell in re.finditer(
            rf"{start}(?:(?:{self._quoted})+|({self.quote}.*))".encode(), block
        ):
            if cell[1]:
                text = cell[1][:60].decode(errors="replace").strip()
                raise UserError(f"A quote in {name} is never closed: {text}. Close or remove it.")

    def _rows(self, lines: list[bytes]) -> Iterator[tuple[list[str], int]]:
        """Each row's trimmed cells, and how many lines it ends after."""
        csv.field_size_limit(max(csv.field_size_limit(), 4 * WINDOW_BYTES))
        reader = csv.reader(
            (line.decode(errors="replace").lstrip("\ufeff") for line in lines),
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
        )
        for row in reader:
            yield [cell.strip() for cell in row], reader.line_num


def sniff(head: bytes) -> Dialect:
    """The dialect of a file that begins with these UTF-8 bytes."""
    import duckdb  # slow to load, and workers never need it

    text = io.StringIO(head.decode(errors="replace").lstrip("\ufeff"), newline=None)
    sample = "".join([text.readline(), *text.readlines(_SNIFF_CHARACTERS)])
    settings: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}
    with tempfile.NamedTemporaryFile() as file, duckdb.connect(config=settings) as connection:
        # DuckDB can take the commas of 1,5;2,5 for separators, so it is not shown them.
        file.write(_COMMA_NUMBER.sub("0", sample).encode())
        file.flush()
        query = (
            "SELECT Delimiter, Quote, Escape "
            "FROM sniff_csv(?, all_varchar = true, null_padding = true, ignore_errors = true)"
        )
        try:
            ((delimiter, quote, escape),) = connection.execute(query, [file.name]).fetchall()
        except duckdb.Error as error:
            raise ValueError("it does not look like CSV") from error
    quote = quote if len(quote) == 1 else '"'
    padded = re.search(rf"{re.escape(delimiter)} +{quote}", sample)
    return Dialect(delimiter, quote, "\\" if escape == "\\" else None, bool(padded))


def _header_index(rows: list[list[str]], width: int) -> int:
    # A saved index has no name, so an empty first cell counts as filled.
    filled = [1 + sum(map(bool, row[1:])) for row in rows]
    usual = median_high(filled)
    for i, (row, below) in enumerate(pairwise(rows)):
        sparse = 2 * filled[i] <= usual or len(row) < min(usual, width - 1)
        outdone = filled[i + 1] > filled[i] and not any(map(_NUMERIC.fullmatch, below))
        has_numbers = any(map(_NUMERIC.fullmatch, rows[-1]))
        if not sparse and not (outdone and has_numbers):
            return i
    return len(rows) - 1


def _check_names(names: list[str], file: str) -> None:
    named = [name for name in names if name]
    numbers = [name for name in named if _NUMERIC.fullmatch(name)]
    values = [
        float(name.replace(",", "").replace(".", "", name.count(".") - 1)) for name in numbers
    ]
    # Numbered columns (0, 1, 2; years; wavelengths) are in order, and a row of values seldom is.
    steps = {b - a for a, b in pairwise(values)}
    evenly = len(values) > 2 and len(steps) == 1 and min(steps) > 0
    in_order = ((evenly or steps <= {1}) and all(map(str.isdigit, numbers))) or (
        len(values) > 8 and (min(steps) > 0 or max(steps) < 0)
    )
    if 2 * len(numbers) >= len(named) and not in_order:
        raise UserError(
            f"{file} seems to have no header: its first row is {', '.join(names[:6])}. "
            "Add a line of column names."
        )
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise UserError(f"{file} has two columns called {twice!r}. Rename one.")
