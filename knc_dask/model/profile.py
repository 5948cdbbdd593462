"""What one pass over the training table finds out."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knc_dask.model.schema import Schema


@dataclass(frozen=True, eq=False)
class Profile:
    """Schema, class counts and float64 feature statistics of the usable training rows.

    Classes are in order of first appearance, so that nothing in a fit depends on how labels are
    spelled. Statistics skip missing values, and are rounded enough that they do not depend on how
    the table was cut into pieces.
    """

    schema: Schema  # without fills
    classes: pa.Array  # (c,) in the label's own type
    class_counts: np.ndarray  # (c,) int64 rows
    class_weights: np.ndarray  # (c,) float64 total sample weight
    piece_counts: list[tuple[np.ndarray, np.ndarray]]  # per piece: the codes in it, their rows
    means: np.ndarray  # (d,)
    deviations: np.ndarray  # (d,)
    minima: np.ndarray  # (d,)
    maxima: np.ndarray  # (d,)
    dtype: str  # the narrowest of uint8, float32 and float64 that holds every feature exactly
    n_missing: int  # feature values that need a fill
    notes: tuple[str, ...]  # for the summary: what was done with each column, rows left out

    @property
    def n_rows(self) -> int:
        return int(self.class_counts.sum())
