import numpy as np

from knc_dask.search import jit


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.setattr(jit._Notice, "outlook", "")
    assert jit.kernel(lambda values: values.sum())(np.arange(4)) == 6
    assert "NUMBA_CACHE_DIR" in jit._Notice.outlook
