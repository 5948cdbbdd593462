"""Reduce labelled data to a few cliques, and classify new rows by their nearest cliques."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from knc_dask.model.errors import UserError
from knc_dask.model.version import VERSION as __version__

if TYPE_CHECKING:
    from knc_dask.estimator import KNCClassifier
    from knc_dask.sampler import KNCSampler

__all__ = ["KNCClassifier", "KNCSampler", "UserError", "__version__"]

# Imported on first use, so that the command line and the workers do not pay for scikit-learn.
_HOMES = {"KNCClassifier": "knc_dask.estimator", "KNCSampler": "knc_dask.sampler"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knc_dask' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
