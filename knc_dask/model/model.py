"""Everything needed to classify a row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from knc_dask.model.cliques import Cliques
from knc_dask.model.scaling import Scaling
from knc_dask.model.schema import Schema
from knc_dask.model.settings import Rule


@dataclass(frozen=True)
class Calibration:
    """Turns a rule's evidence into probabilities.

    A class that trails the winner by `deficit` gets odds of `exp(-deficit / temperature)`, and
    `floor` of the probability is then spread evenly over all classes.
    """

    temperature: float = 1.0
    floor: float = 0.0


@dataclass(frozen=True, eq=False)
class Model:
    """Cliques, with the encoding and scaling they live in and the rule to classify by."""

    cliques: Cliques
    classes: pa.Array  # (c,) sorted, in the label's own type
    class_counts: np.ndarray  # (c,) int64 training rows
    schema: Schema
    scaling: Scaling
    rule: Rule
    calibrations: dict[Rule, Calibration] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)  # JSON: source, settings, figures
    version: str | None = None  # set once it has been stored
