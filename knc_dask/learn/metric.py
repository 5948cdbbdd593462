"""Learning feature weights, or a full metric, from the pulls between rows and cliques.

Directions in which rows differ from the rival cliques that they push, more than from the cliques
that they pull, are lengthened. The step is relative to the spread in each direction, so it needs
no units, and the total spread is held constant, so that margins keep their meaning.
"""

import numpy as np

_RATE = 4.0
_LARGEST_STEP = 0.3  # in the logarithm of a length
_DAMPING = 0.02  # of the mean spread: directions with far less than that move slowly
_STEADY_WIDTH = 60  # a wider metric has noisier gradients, and takes smaller steps
_PAIR_CELLS = 2**20


def scatters(
    Z: np.ndarray, centers: np.ndarray, lists: np.ndarray, pulls: np.ndarray, full: bool
) -> np.ndarray:
    """The spread of row-to-centre offsets over pulls and over pushes: `(2, d)` or `(2, d, d)`."""
    sides = []
    for side in (pulls > 0, pulls < 0):
        rows, slots = np.nonzero(side)
        every = len(rows) // min(10_000, max(_PAIR_CELLS // Z.shape[1], 256)) + 1
        forces = np.abs(pulls[rows, slots])
        rows, slots, share = rows[::every], slots[::every], forces[::every]
        offsets = Z[rows] - centers[lists[rows, slots]]
        lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        # Dividing by the whole length caps the say of far-out rows.
        share = share / (share.sum() + 1e-9) / (np.maximum(lengths, lengths**2 / 4) + 1e-6)
        offsets *= np.sqrt(share)[:, None]
        sides.append(offsets.T @ offsets if full else np.einsum("ij,ij->j", offsets, offsets))
    return np.array(sides, np.float64)


def stretch_step(pulled: np.ndarray, pushed: np.ndarray, pace: float) -> np.ndarray:
    """The next factor of the stretch, in float32 and shaped like the scatters."""
    total, contrast = pulled + pushed, pushed - pulled
    if total.ndim == 1:
        if not total.any():
            return np.ones(len(total), np.float32)
        contrast -= total * contrast.sum() / total.sum()
        step = _lengths(contrast / (total + _DAMPING * total.mean()), pace)
        return (step * np.sqrt(total.sum() / (total @ step**2))).astype(np.float32)
    if not total.any():
        return np.eye(len(total), dtype=np.float32)
    contrast -= total * contrast.trace() / total.trace()
    spreads, axes = np.linalg.eigh(total)
    whiten = axes / np.sqrt(spreads + _DAMPING * spreads.mean()) @ axes.T
    ratios, axes = np.linalg.eigh(whiten @ contrast @ whiten)
    step = axes * _lengths(ratios, pace * min(1, _STEADY_WIDTH / len(total)) ** 2) @ axes.T
    return (step * np.sqrt(total.trace() / (step @ total @ step).trace())).astype(np.float32)


def _lengths(ratios: np.ndarray, pace: float) -> np.ndarray:
    return np.exp(np.clip(_RATE * pace * ratios, -_LARGEST_STEP, _LARGEST_STEP))
