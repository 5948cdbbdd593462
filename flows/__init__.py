"""Prefect flows: the only code that imports Prefect."""

import os

# Prefect starts its analytics when it is imported, so this comes first.
os.environ.setdefault("DO_NOT_TRACK", "1")

from .reduce import reduce_flow
from .score import score_flow
from .sweep import sweep_flow
from .update import update_flow

__all__ = ["reduce_flow", "score_flow", "sweep_flow", "update_flow"]
