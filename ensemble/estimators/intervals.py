"""The intervals that the estimators share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from shoal.core.problem import Arrays

# The exact upper limit of a Poisson count k lies about z + 2.3/√k standard errors above it, and its skewness is 1/√k.
_POISSON_LEAN = 2.3


@dataclass(frozen=True)
class Margins:
    """How far the truth may lie `below` and `above` an estimate.

    Those of independent sources add in squares, side by side (Zou and Donner, Statistics in Medicine 27, 2008).
    """

    below: Any = 0.0
    above: Any = 0.0

    @classmethod
    def of(cls, variance: np.ndarray, third: np.ndarray, t: Any, lean: Any = _POISSON_LEAN) -> "Margins":
        """t standard errors either way, and `lean` × its skewness more on the side to which the estimate is skewed.

        `third` is the estimate's third cumulant. A sum of a few large terms is more often too small than too large.
        """
        skew, error = skewness(variance, third), np.sqrt(variance)
        return cls((t + lean * np.maximum(-skew, 0)) * error, (t + lean * np.maximum(skew, 0)) * error)

    def __add__(self, other: "Margins") -> "Margins":
        return Margins(np.hypot(self.below, other.below), np.hypot(self.above, other.above))

    def __mul__(self, factor: Any) -> "Margins":
        return Margins(self.below * factor, self.above * factor)

    @property
    def half_width(self) -> np.ndarray:
        return np.asarray((self.below + self.above) / 2)

    def around(self, name: str, best: np.ndarray) -> Arrays:
        return with_interval(name, best, best - self.below, best + self.above)


def with_interval(name: str, best: np.ndarray, low: np.ndarray, high: np.ndarray) -> Arrays:
    return {name: best, f"{name}_low": low, f"{name}_high": high}


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """0 where `bottom` is."""
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom != 0)


def skewness(variance: np.ndarray, third: np.ndarray) -> np.ndarray:
    """0 where it is not known."""
    return np.nan_to_num(ratio(third, variance * np.sqrt(variance))).clip(-1, 1)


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
