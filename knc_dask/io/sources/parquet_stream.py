"""Decoding Parquet row groups in bounded memory, however long or wide they are."""

import tempfile
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

# An open column holds a dictionary and a page, packed and unpacked. Writers aim each at this size.
_PAGE_BYTES = 2**20
_OPEN_COLUMNS = 128  # of that size: about 400 MB in all
_SET_COLUMNS = 32


def stream_tables(
    reader: pq.ParquetFile, groups: list[int], columns: list[str], batch_rows: int
) -> Iterator[pa.Table]:
    """Tables of up to `batch_rows` rows. Columns that the file lacks are passed over."""
    largest = max(reader.metadata.row_group(group).total_byte_size for group in groups)
    if min(len(columns), largest / _PAGE_BYTES) <= _OPEN_COLUMNS:
        for batch in reader.iter_batches(batch_rows, groups, columns, use_threads=False):
            yield pa.Table.from_batches([batch])
    else:
        for group in groups:
            yield from _through_disk(reader, group, columns, batch_rows)


def _through_disk(
    reader: pq.ParquetFile, group: int, columns: list[str], batch_rows: int
) -> Iterator[pa.Table]:
    """Decode a few columns at a time into a temporary file, then join them side by side."""
    with tempfile.TemporaryFile() as spool:
        sets = []
        for first in range(0, len(columns), _SET_COLUMNS):
            chosen = columns[first : first + _SET_COLUMNS]
            offsets = []
            for batch in reader.iter_batches(batch_rows, [group], chosen, use_threads=False):
                offsets.append(spool.tell())
                with pa.ipc.new_stream(spool, batch.schema) as writer:
                    writer.write_batch(batch)
            sets.append(offsets)
        for offsets in map(list, zip(*sets, strict=True)):
            found: dict[str, pa.Array] = {}
            for offset in offsets:
                spool.seek(offset)
                batch = pa.ipc.open_stream(spool).read_next_batch()
                found |= dict(zip(batch.schema.names, batch.columns, strict=True))
            yield pa.table(found)
