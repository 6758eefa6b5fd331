"""Sobol indices from the rows of Saltelli's scheme, by SALib's estimators (Saltelli et al., 2010):

    first order   Sᵢ = E[f(B) (f(Aᵢ) − f(A))] / V,     total   Tᵢ = E[(f(A) − f(Aᵢ))²] / 2V,

where Aᵢ is A with input i from B, and V the variance of f. Intervals are Student's, from the replicates' own indices.
"""

import math

import numpy as np

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import student


def indices(values: np.ndarray, replicates: int, confidence: float) -> Arrays:
    """(row, variant, cell) outputs to (input, cell) indices. Failed rows are left out. A constant's indices are 0."""
    from SALib.analyze.sobol import first_order, total_order

    sound = ~np.isnan(values[:, 0, 0])
    # SALib takes a variance under 2e-16 for none, and its first-order estimator is noisy unless the mean is 0.
    centred = values - values[sound, :2].mean(axis=(0, 1), dtype=float)
    centred /= np.abs(centred[sound]).max(axis=(0, 1)) + 1e-300

    def estimate(rows: np.ndarray) -> np.ndarray:
        a, b, *mixed = rows.swapaxes(0, 1)
        if len(rows) < 2 or not np.ptp(rows[:, :2]):
            return np.zeros((2, len(mixed), values.shape[-1]))
        return np.array([[order(a, ab, b) for ab in mixed] for order in (first_order, total_order)])

    best = estimate(centred[sound])
    parts = [estimate(centred[first::replicates][sound[first::replicates]]) for first in range(replicates)]
    half = student(replicates, confidence) * np.std(parts, axis=0, ddof=1) / math.sqrt(replicates)
    ends = {"": best, "_low": best - half, "_high": best + half}
    return {f"sobol_{order}{end}": ends[end][place] for place, order in enumerate(("first", "total")) for end in ends}
