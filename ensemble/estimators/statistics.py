"""Plain statistics of members, with intervals for sampling error.

Each takes a `Sample`, and gives named arrays whose last axis is its cells. n is the number of members, and R that of
the replicates of a Latin hypercube or a Sobol design.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik, ndtri

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import share_interval, student
from shoal.ensemble.estimators.sample import Request, Sample

_SORTED_AT_ONCE = 64


def mean(sample: Sample) -> Arrays:
    """x̄ ± t s/√n, by Student's t. With replicates, s²/n gives way to R/(R − 1) Σ nᵣ² (x̄ᵣ − x̄)² / n²."""
    count, request, best = sample.request.count, sample.request, sample.moments.mean
    variance = sample.moments.squares / (count - 1 or math.nan) / count
    if request.replicates:
        scatter = sum(np.square(part.count * (part.mean - best)) for part in sample.parts)
        variance = request.replicates / (request.replicates - 1) * scatter / count**2
    half = student(request.replicates or count, request.confidence) * np.sqrt(variance)
    return {"mean": best, "mean_low": best - half, "mean_high": best + half}


def spread(sample: Sample) -> Arrays:
    """s = √(Σ(x − x̄)² / (n − 1))."""
    return {"std": np.sqrt(sample.moments.squares / (sample.request.count - 1 or math.nan))}


def exceedance(sample: Sample) -> Arrays:
    """The share p of members above each threshold, with Clopper and Pearson's interval for a number of `trials`.

    That number is n. With replicates it is the effective size of Korn and Graubard (Survey Methodology 24, 1998),
    p (1 − p) / var(p) × (z/t)², with the variance from the scatter of the replicates' counts.
    """
    request, above = sample.request, sample.moments.above
    count, replicates, confidence = request.count, request.replicates, request.confidence
    trials = np.full(above.shape, float(count))
    if replicates:
        # Replicates often agree exactly, so one more member is taken to differ.
        scatter = 1 + sum(np.square(part.above - above * part.count / count) for part in sample.parts)
        wider = (student(replicates, confidence) / ndtri((1 + confidence) / 2)) ** 2
        worth = above * (count - above) / (wider * replicates / (replicates - 1) * scatter)
        trials = np.where(worth > 0, worth, count)
    low, high = share_interval(above / count, trials, confidence)
    return {"exceedance": above / count, "exceedance_low": low, "exceedance_high": high, "trials": trials}


def quantile(sample: Sample) -> Arrays:
    """NumPy's linear quantile of each level p, between the order statistics that bracket it.

    The number of members below the true quantile is Binomial(n, p), whose own quantiles are those ranks. With too few
    members an end is infinite. A vectorised sort beats NumPy's selection several times over.
    """
    values, count, levels = sample.values, sample.request.count, np.array(sample.request.levels)
    last, tail = count - 1, (1 - sample.request.confidence) / 2
    lows, highs = (
        np.where((1 - p) ** count <= tail, np.floor(bdtrik(tail, count, p)), -1) for p in (levels, 1 - levels)
    )
    ranks = np.concatenate([levels * last, np.nan_to_num(lows, nan=-1), last - np.nan_to_num(highs, nan=-1)])
    below, above = (rounded(ranks).clip(0, last).astype(int) for rounded in (np.floor, np.ceil))
    result = np.empty((len(ranks), values.shape[1]))
    for start in range(0, values.shape[1], _SORTED_AT_ONCE):
        columns = slice(start, start + _SORTED_AT_ONCE)
        ordered = values[:, columns].copy().T.copy()
        ordered.sort()  # failed members, being NaN, go past `count`
        low, high = ordered[:, below].astype(float), ordered[:, above].astype(float)
        result[:, columns] = (low + (high - low) * (ranks - below)).T
    result[ranks < 0], result[ranks > last] = -np.inf, np.inf
    return dict(zip(("quantile", "quantile_low", "quantile_high"), np.split(result, 3), strict=True))


class Statistic(NamedTuple):
    """One that is not `from_moments` needs the members' values, and is not given for a field that is not kept."""

    estimate: Callable[[Sample], Arrays]
    from_moments: bool = False
    is_asked: Callable[[Request], object] = bool


STATISTICS = {
    "mean": Statistic(mean, from_moments=True),
    "std": Statistic(spread, from_moments=True),
    "quantile": Statistic(quantile, is_asked=lambda request: request.levels),
    "exceedance": Statistic(exceedance, from_moments=True, is_asked=lambda request: request.thresholds),
}
STANDARD = tuple(STATISTICS)


def estimate(statistics: Sequence[Statistic], sample: Sample) -> Arrays:
    return {name: values for statistic in statistics for name, values in statistic.estimate(sample).items()}
