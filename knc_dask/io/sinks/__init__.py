"""Where predictions go. Workers stage parts out of sight, and one commit publishes them all."""

from knc_dask.io.folders import names_in
from knc_dask.io.sinks.base import Sink
from knc_dask.io.sinks.csv import CsvSink
from knc_dask.io.sinks.delta import DeltaSink
from knc_dask.io.sinks.parquet import ParquetSink
from knc_dask.io.sinks.zarr import ZarrSink
from knc_dask.io.storage import Url, absolute_url

_BY_SUFFIX: dict[str, type[Sink]] = {"csv": CsvSink, "zarr": ZarrSink, "delta": DeltaSink}


def open_sink(url: Url) -> Sink:
    """The sink that a URL's suffix, or the Delta table already there, asks for. Creates nothing."""
    url = absolute_url(url)
    if "_delta_log" in names_in(url):
        return DeltaSink(url)
    _, dot, suffix = url.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower() if dot else "", ParquetSink)(url)
