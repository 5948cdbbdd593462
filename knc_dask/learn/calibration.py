"""Fitting the temperature and floor that make probabilities mean what they say."""

import numpy as np

from knc_dask.model.model import Calibration
from knc_dask.search.rules import Evidence


def calibrate(
    evidence: Evidence, true_codes: np.ndarray, weights: np.ndarray, n_classes: int
) -> Calibration:
    """The calibration under which the true classes of held-out rows are likeliest."""
    deficits = evidence.deficits
    trailing = deficits[np.isfinite(deficits) & (deficits > 0)]
    unit = float(np.median(trailing)) if trailing.size else 1.0
    shares, is_true = weights / weights.sum(), evidence.codes == true_codes[:, None]
    # A flawless sample does not prove a flawless model, so the runner-up keeps a little doubt.
    doubt = 1 / (len(deficits) + 2)
    runner_up = np.minimum(deficits[:, 1:].min(axis=1, initial=np.inf), 1e3 * unit)

    def fit_floor(temperature: float) -> tuple[float, Calibration]:
        odds = np.exp(deficits / -temperature)
        totals = np.einsum("ij->i", odds)
        truth = np.einsum("ij,ij->i", odds, is_true) / totals
        floor = 0.01
        for _ in range(8):  # expectation-maximisation of a two-part mixture
            even = floor / n_classes
            floor = float(np.clip(shares @ (even / (even + (1 - floor) * truth)), doubt / 2, 0.9))
        losses = -np.log(floor / n_classes + (1 - floor) * truth)
        losses += doubt * np.minimum(runner_up / temperature, 50) * (runner_up < 1e3 * unit)
        return float(shares @ losses), Calibration(temperature, floor)

    best = Calibration(unit / 8)
    for step, reach in ((4.0, 3), (2.0, 1), (2**0.25, 2)):
        trials = [fit_floor(best.temperature * step**power) for power in range(-reach, reach + 1)]
        best = min(trials, key=lambda trial: trial[0])[1]
    return best
