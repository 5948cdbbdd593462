"""A stored model, read and made ready once per process however many tasks use it."""

import functools
import threading
from typing import TYPE_CHECKING

from knc_dask.io.store import read_model
from knc_dask.model.model import Model
from knc_dask.model.settings import Rule

if TYPE_CHECKING:
    from knc_dask.search.scorer import Scorer

_lock = threading.Lock()  # or each of a worker's threads would load its own copy


def load_scorer(url: str, version: str, rule: Rule) -> tuple[Model, "Scorer"]:
    """`version` is a full name, whose content never changes, so the cache cannot go stale."""
    with _lock:
        return _load(url, version, rule)


@functools.lru_cache(maxsize=2)
def _load(url: str, version: str, rule: Rule) -> tuple[Model, "Scorer"]:
    from knc_dask.search.scorer import Scorer  # a driver with workers has no use for Numba

    model = read_model(url, version)
    return model, Scorer.for_model(model, rule)
