"""Which input columns make the features, and how each is encoded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Column:
    """One input column, which fills `width` adjacent features."""

    name: str
    kind: Literal["number", "vector", "category"]
    width: int = 1
    categories: tuple[str, ...] = ()  # one-hot order, as text; "category" only


@dataclass(frozen=True, eq=False)
class Schema:
    """The feature columns in feature order, and the other columns that a model remembers."""

    columns: tuple[Column, ...]
    label: str
    ids: tuple[str, ...] = ()  # carried into the predictions when the scored table has them
    named: bool = True  # False when fitted on a bare array, so that the names are our own
    fills: np.ndarray | None = None  # (n_features,) training medians, for missing values

    @property
    def n_features(self) -> int:
        return sum(column.width for column in self.columns)
