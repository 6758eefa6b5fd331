"""Plain statistics of members, with intervals for sampling error. Arrays here have a column for each cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrik, betaincinv, ndtri, stdtrit

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.moments import Moments

_SORTED_AT_ONCE = 64


def share_interval(share: np.ndarray, trials: np.ndarray | float, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's, for numbers of trials that need not be whole. With none, it is 0 to 1."""
    tail = (1 - confidence) / 2
    pairs, where = np.unique(share * trials + 1j * (1 - share) * trials, return_inverse=True)
    hits, misses = pairs.real, pairs.imag
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1.0)
    return low[where], high[where]


def student(count: int, confidence: float) -> float:
    return float(stdtrit(count - 1, (1 + confidence) / 2))


@dataclass(frozen=True)
class Estimator:
    """`count` members have not failed. With `replicates`, every so-manyth member is of one independent replicate."""

    count: int
    thresholds: Sequence[float]
    levels: Sequence[float]
    confidence: float
    replicates: int = 0

    @property
    def rows(self) -> int:
        return 2 + len(self.thresholds) + 3 * len(self.levels) + bool(self.replicates) * (1 + len(self.thresholds))

    def summarise(self, values: np.ndarray) -> np.ndarray:
        """(member, cell) values to rows: the moments' table, the quantiles, and the scatter of the replicates."""
        stride = self.replicates or 1
        whole, *parts = (Moments.empty(values.shape[1:], self.thresholds) for _ in range(1 + stride))
        for first, part in enumerate(parts):
            part.add(values[first::stride], self.thresholds)
            whole.merge(part)
        tables = [whole.table, self._quantiles(values)]
        if self.replicates:
            gaps = (_totals(part) - _totals(whole) * part.count / whole.count for part in parts)
            tables.append(sum(map(np.square, gaps), np.zeros(())))
        return np.concatenate(tables)

    def describe(self, table: np.ndarray) -> Arrays:
        """The statistics in a table of rows. `trials` is the number of independent members that they are worth."""
        count, levels = self.count, len(self.levels)
        (mean, squares), above, quantiles, scatter = np.split(table, np.cumsum([2, len(self.thresholds), 3 * levels]))
        variance, share = squares / (count - 1 or math.nan), above / count
        factor, uncertainty, trials = (
            student(count, self.confidence),
            variance / count,
            np.full(share.shape, float(count)),
        )
        if self.replicates:
            factor, inflation = student(self.replicates, self.confidence), self.replicates / (self.replicates - 1)
            uncertainty = inflation * scatter[0] / count**2
            # Korn and Graubard's effective size. Replicates often agree exactly, so one more is taken to differ.
            wider = (factor / ndtri((1 + self.confidence) / 2)) ** 2
            worth = above * (count - above) / (wider * inflation * (scatter[1:] + 1))
            trials = np.where(worth > 0, worth, count)
        half = factor * np.sqrt(uncertainty)
        described = {"mean": mean, "mean_low": mean - half, "mean_high": mean + half, "std": np.sqrt(variance)}
        if levels:
            described |= zip(("quantile", "quantile_low", "quantile_high"), np.split(quantiles, 3), strict=True)
        if self.thresholds:
            low, high = share_interval(share, trials, self.confidence)
            described |= {"exceedance": share, "exceedance_low": low, "exceedance_high": high, "trials": trials}
        return described

    def _quantiles(self, values: np.ndarray) -> np.ndarray:
        """NumPy's linear quantiles, and the order statistics that bracket them, or infinity if there are too few.

        A vectorised sort beats NumPy's selection several times over.
        """
        levels, last, tail = np.array(self.levels), self.count - 1, (1 - self.confidence) / 2
        lows, highs = (
            np.where((1 - p) ** self.count <= tail, np.floor(bdtrik(tail, self.count, p)), -1)
            for p in (levels, 1 - levels)
        )
        ranks = np.concatenate([levels * last, np.nan_to_num(lows, nan=-1), last - np.nan_to_num(highs, nan=-1)])
        below, above = (rounded(ranks).clip(0, last).astype(int) for rounded in (np.floor, np.ceil))
        result = np.empty((len(ranks), values.shape[1]))
        for start in range(0, values.shape[1], _SORTED_AT_ONCE) if len(levels) else ():
            columns = slice(start, start + _SORTED_AT_ONCE)
            ordered = values[:, columns].copy().T.copy()
            ordered.sort()  # failed members, being NaN, go past `count`
            low, high = ordered[:, below].astype(float), ordered[:, above].astype(float)
            result[:, columns] = (low + (high - low) * (ranks - below)).T
        result[ranks < 0], result[ranks > last] = -np.inf, np.inf
        return result


def _totals(moments: Moments) -> np.ndarray:
    return np.concatenate([moments.table[:1] * moments.count, moments.table[2:]])
