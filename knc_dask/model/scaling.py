"""The map from encoded rows to the space that the cliques live in."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Scaling:
    """`z = (warp((x - offsets) * factors) * weights) @ metric`, in float64.

    `kind` names the warp, which acts on each feature alone: nothing for "none" and "standard",
    `sign(t) * log1p(|t|)` for "log", and for "rank" the line through `(knots[j], levels[j])`,
    whose end segments run on without bound so that nothing is clipped.
    """

    kind: str
    offsets: np.ndarray  # (d,)
    factors: np.ndarray  # (d,) positive
    weights: np.ndarray  # (d,) positive
    knots: np.ndarray | None = None  # (d, q), each row strictly increasing; "rank" only
    levels: np.ndarray | None = None  # (d, q), each row strictly increasing; "rank" only
    metric: np.ndarray | None = None  # (d, r); None is the identity

    @property
    def is_identity(self) -> bool:
        plain = self.kind in ("none", "standard") and self.metric is None and not self.offsets.any()
        return plain and bool((self.factors == 1).all() and (self.weights == 1).all())

    @staticmethod
    def identity(n_features: int) -> "Scaling":
        return Scaling("none", np.zeros(n_features), np.ones(n_features), np.ones(n_features))
