"""Which input columns make the features, and how each is encoded."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from knc_dask.model.settings import TableSettings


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

    def reading(self, table: TableSettings) -> TableSettings:
        """`table`, asking for these features and, unless it names another, this label."""
        features = [column.name for column in self.columns if self.named]
        return replace(table, label=table.label or self.label, features=features)
