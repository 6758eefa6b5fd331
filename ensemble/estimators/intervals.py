"""The classical intervals that the estimators share."""

import numpy as np
from scipy.special import betaincinv, stdtrit


def share_interval(share: np.ndarray, trials: np.ndarray | float, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's, for numbers of trials that need not be whole. With none, it is 0 to 1."""
    tail = (1 - confidence) / 2
    pairs, where = np.unique(share * trials + 1j * (1 - share) * trials, return_inverse=True)
    hits, misses = pairs.real, pairs.imag
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1.0)
    return low[where], high[where]


def student(count: int, confidence: float) -> float:
    """The half-width of Student's interval for the mean of `count` values, in standard errors."""
    return float(stdtrit(count - 1, (1 + confidence) / 2))
