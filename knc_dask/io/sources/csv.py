"""CSV and TSV. The driver decides dialect and types from a sample; workers parse with Arrow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from knc_dask.io.sources import csv_text
from knc_dask.io.sources.base import Batch
from knc_dask.io.sources.csv_cells import MARKERS, Column, exact_kind, survey, trimmed
from knc_dask.io.sources.csv_dialect import Dialect, Header, sniff
from knc_dask.io.sources.csv_text import HEAD_BYTES, is_compressed, open_text
from knc_dask.io.sources.files import DataFile
from knc_dask.io.sources.names import find_name, is_id_name
from knc_dask.io.sources.plan import Plan, Request, ScatteredBatch, piece_bytes, unify_schemas
from knc_dask.model.errors import UserError

_SAMPLE_BYTES = 4 * 2**20
_SAMPLE_FILES = 100
_LABEL_CHECK_BYTES = 2**30  # up to which the driver reads on, to be sure of the label's type
_COMPRESSION_RATIO = 4  # assumed, for sizing pieces
_NULLS = ["", *{spelt for m in MARKERS for spelt in (m, m.upper(), m.title())}]
_TEXT = Column("text")


@dataclass(frozen=True)
class CsvPart:
    """A whole file, or the rows between two byte offsets of a plain one."""

    file: DataFile
    encoding: str
    dialect: Dialect
    columns: Mapping[str, Column]
    span: tuple[int, int] | None = None

    @property
    def n_bytes(self) -> int:
        size = self.span[1] - self.span[0] if self.span else self.file.size
        return size * _COMPRESSION_RATIO if is_compressed(self.file) else size

    def read(self, columns: Sequence[str]) -> Iterator[Batch]:
        rows_before = cache(self._rows_before)
        row = 0
        for header, block in self.blocks():
            place = partial(lambda row, index: rows_before() + row + index, row)
            wanted = [name for name in columns if name in header.names]
            table = self._arrow(block, header, wanted or header.names[:1], typed=True)
            for i, name in enumerate(wanted):
                if table.field(i).type == pa.string():
                    cell = partial(self._cell, name, place)
                    table = table.set_column(i, name, self.columns[name].parse(table[i], cell))
            yield ScatteredBatch(table.select(wanted), self.file.name, row, place)
            row += table.num_rows

    def blocks(self) -> Iterator[tuple[Header, bytes]]:
        """Each file has its own header, so its columns may come in another order."""
        with open_text(self.file, self.encoding) as stream:
            head = stream.read(HEAD_BYTES)
            header = self.dialect.header(head, self.file.name)
            if not header.names:
                return
            if self.span:
                blocks = csv_text.blocks_between(stream, self.dialect, header.n_bytes, *self.span)
            else:
                blocks = csv_text.blocks(stream, self.dialect, head[header.n_bytes :])
            for block in blocks:
                yield header, block

    def text(self, block: bytes, header: Header, names: Sequence[str]) -> pa.Table:
        """Those columns of a block, as written."""
        return self._arrow(block, header, names, typed=False)

    def _arrow(self, block: bytes, header: Header, names: Sequence[str], typed: bool) -> pa.Table:
        """Let Arrow convert the floats if it can; they stay text in a block with an odd cell."""
        dialect = self.dialect
        block = dialect.unpad_quotes(block) if dialect.padded_quotes else block
        dialect.check_quotes(block, self.file.name)
        floats = [n for n in names if typed and self.columns.get(n, _TEXT).kind == "float"]
        decimal = self.columns[floats[0]].decimal if floats else "."
        floats = [name for name in floats if self.columns[name].decimal == decimal != "?"]
        try:
            table = self._parse(block, header, names, floats, decimal)
        except pa.ArrowInvalid:
            floats = []
            table = self._parse(block, header, names, floats, decimal)
        first = table[0] if names[0] in floats else trimmed(table[0])
        if first.null_count and (tidy := dialect.drop_empty_rows(block)) != block:
            table = self._parse(tidy, header, names, floats, decimal)
        return table

    def _parse(
        self, block: bytes, header: Header, names: Sequence[str], floats: list[str], decimal: str
    ) -> pa.Table:
        dialect, ragged = self.dialect, []

        def on_ragged(row: csv.InvalidRow) -> str:
            if not row.text.replace(dialect.delimiter, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        try:
            return csv.read_csv(
                pa.BufferReader(block or b"\n"),
                csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 2, column_names=header.names
                ),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                csv.ConvertOptions(
                    include_columns=names,
                    column_types=dict.fromkeys(names, pa.string())
                    | dict.fromkeys(floats, pa.float64()),
                    null_values=_NULLS,
                    decimal_point=decimal if floats else ".",
                ),
            )
        except pa.ArrowInvalid as error:
            if ragged:
                raise UserError(
                    f"A row of {self.file.name} has {ragged[0].actual_columns} cell(s), but the "
                    f"header has {len(header.names)}: {ragged[0].text[:80]!r}. Correct it."
                ) from None
            if "invalid UTF8" in str(error):
                raise csv_text.wrong_encoding(self.file, self.encoding) from None
            raise

    def _rows_before(self) -> int:
        if not self.span or not self.span[0]:
            return 0
        earlier = replace(self, span=(0, self.span[0]))
        return sum(batch.table.num_rows for batch in earlier.read([]))

    def _cell(self, name: str, place: "partial[int]", index: int) -> str:
        return f"Column {name!r} in row {place(index) + 1:,} of {self.file.name}"


def plan(request: Request) -> Plan:
    encoding = csv_text.canonical_encoding(request.table.encoding)
    # Types come from the table's start whichever files are wanted, so a filter cannot change them.
    with open_text(request.files[0], encoding) as stream:
        head = stream.read(HEAD_BYTES)
        if head.count(0) > len(head) // 4:  # UTF-16 without a mark can be valid UTF-8
            raise csv_text.wrong_encoding(request.files[0], encoding)
        dialect = sniff(head)
        header = dialect.header(head, request.files[0].name)
    untyped = [CsvPart(file, encoding, dialect, {}) for file in request.files]
    sample, whole = _sample(untyped)
    sample = sample or {name: pa.chunked_array([], pa.string()) for name in header.names}
    if not sample:
        raise UserError(f"{request.url} is empty: it holds no data.")

    label = request.table.label and find_name(request.table.label, list(sample))
    exact = [name for name in sample if name == label or is_id_name(name)]
    others = {name: cells for name, cells in sample.items() if name not in exact}
    columns, notes = survey(others, whole, dialect.delimiter)
    columns |= {name: Column(exact_kind(sample[name])) for name in exact}
    if label and not whole and columns[label] != _TEXT:
        if sum(part.n_bytes for part in untyped) > _LABEL_CHECK_BYTES:
            columns[label] = _TEXT
            notes.append(f"Labels are kept as text, as {label!r} is too long to check beforehand.")
        else:
            columns[label] = Column(exact_kind(_distinct(untyped, label)))

    if whole and (word := _totals_word(sample)):
        notes.append(
            f"The last row begins with {word!r}. It is read as data; remove it if it is not."
        )

    files = request.wanted(request.files)
    parts = [CsvPart(file, encoding, dialect, columns) for file in files]
    limit = piece_bytes(sum(part.n_bytes for part in parts))
    schema = pa.schema({name: columns[name].type for name in sample})
    skipped = f", below {header.title_rows} title row(s)" if header.title_rows else ""
    return Plan(
        unify_schemas({request.url: schema}, request.files),
        [share for part in parts for share in _split(part, limit)],
        files,
        [f"Read as {encoding} CSV separated by {dialect.delimiter!r}{skipped}.", *notes],
    )


def _sample(parts: Sequence[CsvPart]) -> tuple[dict[str, pa.ChunkedArray], bool]:
    """The text of each column at the table's start, and whether that is all of it."""
    tables, n_bytes, whole = [], 0, len(parts) <= _SAMPLE_FILES
    for part, (header, block) in ((p, b) for p in parts[:_SAMPLE_FILES] for b in p.blocks()):
        if n_bytes >= _SAMPLE_BYTES:
            whole = False
            break
        tables.append(part.text(block, header, header.names))
        n_bytes += len(block)
    if not tables:
        return {}, whole
    table = pa.concat_tables(tables, promote_options="default")
    return {
        name: cells
        for name, cells in zip(table.column_names, table.columns, strict=True)
        # A separator at the end of each row makes no column.
        if not (name.startswith("Unnamed: ") and trimmed(cells).null_count == len(cells))
    }, whole


def _totals_word(sample: dict[str, pa.ChunkedArray]) -> str | None:
    first = trimmed(next(iter(sample.values()))).to_pylist()
    totals = [cell for cell in first if cell and cell.lower() in ("total", "grand total", "sum")]
    return totals[0] if totals and totals == first[-1:] else None


def _distinct(parts: Sequence[CsvPart], name: str) -> pa.ChunkedArray:
    found = pa.array([], pa.string())
    for part in parts:
        for header, block in part.blocks():
            if name in header.names:
                cells = part.text(block, header, [name])[0]
                found = pc.unique(pa.chunked_array([found, *cells.chunks]))
    return pa.chunked_array([found])


def _split(part: CsvPart, limit: int) -> list[CsvPart]:
    size = part.file.size
    if is_compressed(part.file) or part.encoding != "utf-8" or size <= limit:
        return [part]
    n = -(-size // limit)
    return [replace(part, span=(size * i // n, size * (i + 1) // n)) for i in range(n)]
