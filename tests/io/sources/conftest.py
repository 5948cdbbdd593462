import pytest

from knc_dask.io.sources import csv, csv_dialect, csv_text, npy, parquet, plan


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Cut kilobytes of data as gigabytes would be cut."""
    monkeypatch.setattr(plan, "PIECE_BYTES", 8_000)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 2_000)
    monkeypatch.setattr(npy, "BATCH_BYTES", 2_000)
    monkeypatch.setattr(csv, "_SAMPLE_BYTES", 1_000)
    monkeypatch.setattr(csv, "HEAD_BYTES", 1_000)
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 1_000)
    monkeypatch.setattr(csv_dialect, "WINDOW_BYTES", 300)
