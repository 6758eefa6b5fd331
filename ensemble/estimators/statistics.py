"""Plain statistics of members, with intervals for sampling error.

Each takes a `Sample`, and gives named arrays whose last axis is its cells. n is the number of members that have a
value, and R that of the replicates of a Latin hypercube or a Sobol design. Means and spreads are of those members. In
the bounds of a probability or a quantile, the others may have any value.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik, ndtri

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import Margins, ratio, share_interval, skewness, student, with_interval
from shoal.ensemble.estimators.sample import Request, Sample

# How far a long tail lengthens the intervals of a mean and a variance. With these, 1,000 values of a lognormal are
# enough for 95% coverage up to σ = 3 and σ = 2.
_MEAN_LEAN, _VARIANCE_LEAN = 15.0, 5.0
# The upper 97.5% limit of a count that is 1.
_UNSEEN = 5.6


def mean(sample: Sample) -> Arrays:
    """x̄, with `mean_margins`. `_mean_skewness` tells whether those can be relied on."""
    moments = sample.moments
    best = moments.mean if sample.count else moments.mean * math.nan
    return mean_margins(sample).around("mean", best) | {"_mean_skewness": skewness(moments.squares, moments.cubes)}


def mean_margins(sample: Sample) -> Margins:
    """t s/√n, by Student's t. With replicates, s²/n gives way to R/(R − 1) Σ nᵣ² (x̄ᵣ − x̄)² / n².

    A sample from a long tail mostly lacks its largest values, and then has too small a mean and too small an s. So with
    γ the sample's skewness and a = |γ|/√n that of its mean, t is raised on the side of the tail by
    a (2.3 + 15 a ln⁺|γ|). The first term is exact for a count of rare events.
    """
    moments, count = sample.moments, sample.count or math.nan
    variance = moments.squares / (count - 1 or math.nan) / count
    if sample.request.replicates:
        variance = _scatter([part.count * (part.mean - moments.mean) for part in sample.parts]) / count**2
    skew = skewness(moments.squares, moments.cubes)
    longer = np.abs(skew) * (2.3 + _MEAN_LEAN * np.abs(skew) * np.log(np.maximum(np.abs(skew) * count**0.5, 1)))
    t, error = _student(sample), np.sqrt(variance)
    least = _UNSEEN * _largest_jump(sample) / count
    return Margins(*(np.maximum((t + longer * side) * error, least) for side in (skew < 0, skew > 0)))


def _largest_jump(sample: Sample) -> np.ndarray | float:
    """At a jump in an output, all replicates may by chance put as many members on one side, and show no scatter.

    So with replicates, a few members are taken to be on the wrong side of the widest gap between values. A jump of
    about s may leave no gap.
    """
    if not _has_parts(sample) or sample.count < 2:
        return 0.0
    return np.asarray(np.maximum(np.diff(sample.ordered).max(axis=1), 1.5 * np.sqrt(variance_of(sample))))


def spread(sample: Sample) -> Arrays:
    """s = √(Σ(x − x̄)² / (n − 1)), with `variance_margins`."""
    variance = variance_of(sample)
    return {name: np.sqrt(values) for name, values in variance_margins(sample).around("std", variance).items()}


def variance_of(sample: Sample) -> np.ndarray:
    return sample.moments.squares / (sample.count - 1 if sample.count > 1 else math.nan)


def variance_margins(sample: Sample) -> Margins:
    """ln s² ± t r, where r² = (κ − (n − 3)/n) / (n − 1) for the kurtosis κ, or comes from the replicates' scatter.

    This is after Bonett (Computational Statistics & Data Analysis 50, 2006). A small sample understates κ, so one under
    3 is drawn towards that. For a long tail, t is raised upwards by 5 √r ln⁺(κ/3).
    """
    moments, count = sample.moments, sample.count if sample.count > 1 else math.nan
    kurtosis = count * ratio(moments.fourths, moments.squares**2)
    kurtosis = np.maximum(kurtosis, (count * kurtosis + 30) / (count + 10))
    error = np.sqrt(np.maximum(kurtosis - (count - 3) / count, 0) / (count - 1))
    t = _student(sample)
    longer = _VARIANCE_LEAN * np.sqrt(error) * np.log(np.maximum(kurtosis / 3, 1))
    if sample.request.replicates:
        gaps = [p.squares + p.count * ((p.mean - moments.mean) ** 2 - moments.squares / count) for p in sample.parts]
        error = ratio(np.maximum(np.sqrt(_scatter(gaps)), _UNSEEN / t * _largest_jump(sample) ** 2), moments.squares)
    return Margins(-np.expm1(-t * error), np.expm1((t + longer) * error)) * variance_of(sample)


def exceedance(sample: Sample) -> Arrays:
    """The share of members above each threshold, with `share_bounds`."""
    return as_probabilities(sample.request, *_shares(sample))


def _shares(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    share = sample.moments.above / (sample.count or math.nan)
    trials = effective_trials(sample, np.array([part.above for part in sample.parts]) if _has_parts(sample) else None)
    return share, *share_bounds(sample, np.nan_to_num(share), trials)


def as_probabilities(request: Request, best: np.ndarray, low: np.ndarray, high: np.ndarray, suffix: str = "") -> Arrays:
    """From the shares above the request's cuts, to the probabilities above its thresholds and below its limits."""
    upper, lower = slice(len(request.thresholds)), slice(len(request.thresholds), None)
    found = with_interval(f"exceedance{suffix}", best[upper], low[upper], high[upper])
    found |= with_interval(f"below{suffix}", 1 - best[lower], 1 - high[lower], 1 - low[lower])
    return {name: values for name, values in found.items() if len(values)}


def share_bounds(sample: Sample, share: np.ndarray, trials: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's. Members without a value count against the lower bound, and for the upper one.

    Those are the worst-case bounds of Manski (Journal of Human Resources 24, 1989).
    """
    confidence, unknown = sample.request.confidence, sample.unknown
    low, high = share_interval(share * (1 - unknown), trials, confidence)
    if unknown:
        high = share_interval(np.minimum(share * (1 - unknown) + unknown, 1), trials, confidence)[1]
    return low, high


def effective_trials(sample: Sample, above: np.ndarray | None) -> np.ndarray | float:
    """The size of a random sample that would be as good, given the (replicate, ...) counts of members `above` a cut.

    It is p (1 − p) / var(p) × (z/t)², after Korn and Graubard (Survey Methodology 24, 1998). The replicates tell
    nothing of members that failed, so with those there is no more credit than leaves their number as unsure as in a
    random sample.
    """
    request, count = sample.request, sample.count
    if above is None or not count:
        return float(request.members)
    whole = above.sum(axis=0)
    # Replicates often agree exactly, so one more member is taken to differ.
    gaps = [*(own - whole * part.count / count for own, part in zip(above, sample.parts, strict=True))]
    scatter = 1 + _scatter(gaps) + (request.members - count)
    wider = (_student(sample) / ndtri((1 + request.confidence) / 2)) ** 2
    worth = whole * (count - whole) / (wider * scatter)
    return np.where(worth > 0, worth, request.members)


def quantile(sample: Sample) -> Arrays:
    """NumPy's linear quantile of each level, between the order statistics of `quantile_ranks`."""
    best, low, high = quantile_ranks(sample)
    return with_interval("quantile", *(at_ranks(sample.ordered, ranks) for ranks in (best, low, high)))


def quantile_ranks(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (level, cell) ranks from 0 of each quantile and its bounds. With too few members, a bound's is outside.

    The number of members below the true quantile is Binomial(n, p), whose own quantiles are those ranks. With
    replicates, the scatter of their counts may give nearer ones (Woodruff, JASA 47, 1952). Members without a value are
    put first for the lower bound, and last for the upper one.
    """
    request, count, cells = sample.request, sample.count, sample.values.shape[1]
    levels, members, tail = np.array(request.levels)[:, np.newaxis], request.members, (1 - request.confidence) / 2
    low, high = (
        np.nan_to_num(np.where((1 - p) ** members <= tail, np.floor(bdtrik(tail, members, p)), -1), nan=-1)
        for p in (levels, 1 - levels)
    )
    best, high = np.broadcast_to(levels * (count - 1), (len(levels), cells)), members - 1 - high
    if _has_parts(sample) and count:
        trials = effective_trials(sample, sample.above_by_replicate(at_ranks(sample.ordered, best)))
        margin = 0.5 + ndtri(1 - tail) * members * np.sqrt(levels * (1 - levels) / trials)
        low = np.where(low < 0, low, np.maximum(low, levels * (members - 1) - margin))
        high = np.where(high >= members, high, np.minimum(high, levels * (members - 1) + margin))
    return best, np.broadcast_to(low - (members - count), best.shape), np.broadcast_to(high, best.shape)


def at_ranks(ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each cell's values at its (level, cell) `ranks`: linear between two members, and infinite beyond all."""
    if (last := ordered.shape[1] - 1) < 0:
        return np.full(ranks.shape, np.nan)
    below, above = (rounded(ranks).clip(0, last).astype(int) for rounded in (np.floor, np.ceil))
    low, high = (ordered[np.arange(len(ordered)), places].astype(float) for places in (below, above))
    return np.where(ranks < 0, -np.inf, np.where(ranks > last, np.inf, low + (high - low) * (ranks - below)))


def _has_parts(sample: Sample) -> bool:
    return sample.request.replicates > 0


def _student(sample: Sample) -> float:
    return student(sample.request.replicates or sample.count, sample.request.confidence)


def _scatter(gaps: Sequence[np.ndarray]) -> np.ndarray:
    """The variance of a total, from the `gaps` of the replicates' parts to their shares of it."""
    return len(gaps) / (len(gaps) - 1) * np.square(gaps).sum(axis=0)


class Statistic(NamedTuple):
    """One that is not `from_moments` needs the members' values, and is not given for a field that is not kept.

    Arrays whose names begin with `_` are for the study's own use, and are not stored.
    """

    estimate: Callable[[Sample], Arrays]
    from_moments: bool = False
    is_asked: Callable[[Request], object] = bool


STATISTICS = {
    "mean": Statistic(mean, from_moments=True),
    "std": Statistic(spread, from_moments=True),
    "quantile": Statistic(quantile, is_asked=lambda request: request.levels),
    "exceedance": Statistic(exceedance, from_moments=True, is_asked=lambda request: request.cuts),
}
STANDARD = tuple(STATISTICS)


def estimate(statistics: Sequence[Statistic], sample: Sample) -> Arrays:
    return {name: values for statistic in statistics for name, values in statistic.estimate(sample).items()}
