"""The reference's quantiles and probabilities, from the members and an audit's `Pairs`.

With G the distribution function of the members' values h, that of the reference is

    F(t) = G(t) + E[S(t − f) − S(t − h)],

where S steps from 0 to 1, so that only pairs which cross t count. This is the estimator of Rao, Kovar and Mantel
(Biometrika 77, 1990). A quantile is where F reaches its level, and its bounds are where F reaches that level less and
plus the margins of F (Woodruff, JASA 47, 1952).

When errors are small, few random pairs cross a quantile. So there S is a ramp over a window that holds about a dozen
pairs, and each of those tells how far the members near it are off.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import ndtri

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import Margins, ratio, share_interval, with_interval
from shoal.ensemble.estimators.pairs import Pairs
from shoal.ensemble.estimators.sample import Sample
from shoal.ensemble.estimators.statistics import (
    as_probabilities,
    at_ranks,
    effective_trials,
    quantile_ranks,
    share_bounds,
)
from shoal.ensemble.estimators.strata import CERTAIN

# A window holds this many times the root of the number of pairs, and at most this share of the tail beyond its level.
_WINDOW_PAIRS, _WINDOW_OF_TAIL = 1.1, 0.8
# Hidden errors are taken to lie near a cut up to this many times as often as elsewhere.
_HIDDEN_NEARNESS = 3.0


def corrected_probabilities(sample: Sample, pairs: Pairs) -> Arrays:
    """1 − F at each cut, within the shares of members that the error bound leaves above it for sure and at most."""
    request, line, kept = sample.request, pairs.line, len(sample.values) > 0
    cuts = np.broadcast_to(np.array(request.cuts)[:, np.newaxis], sample.moments.above.shape).copy()
    plain, counts = sample.moments.above / sample.count, None
    if kept:
        plain = 1 - _share_up_to(sample.ordered, *line, cuts)
        counts = sample.above_by_replicate(ratio(cuts - line.offset, line.slope)) if request.replicates else None
    trials, sharp = effective_trials(sample, counts), np.zeros(cuts.shape)
    members = _Members.of(sample, pairs) if kept else None
    # Where the reference fails, it is taken to lie below the cut for the lower bound, and above it for the upper one.
    sides = [_crossings(members, pairs.with_failures_at(end), cuts, sharp, sample) for end in _ends(pairs)]
    least, most = (np.clip(plain - side.shift, 0, 1) for side in (sides[0], sides[-1]))
    low, high = share_bounds(sample, least, trials)[0], share_bounds(sample, most, trials)[1]
    sampling = np.hypot((high - most + least - low) / 2, sides[0].sampling)
    # The bounds' own distance from the estimates, for members that failed, is no error that adds in squares.
    least, most = least * (1 - sample.unknown), most * (1 - sample.unknown) + sample.unknown
    best = np.clip(ratio(plain - sides[0].shift, 1 - pairs.unknown), 0, 1)
    low, high = (
        least - np.hypot(least - low, sides[0].margins.above),
        most + np.hypot(high - most, sides[-1].margins.below),
    )
    if kept and not pairs.unknown:
        sure, possible = (1 - _share_up_to(sample.ordered, *line, cuts + gap) for gap in (pairs.bound, -pairs.bound))
        best_low, best_high = share_bounds(sample, best, trials)
        floor = np.minimum(share_bounds(sample, sure, request.members)[0], best_low)
        ceiling = np.maximum(share_bounds(sample, possible, request.members)[1], best_high)
        low, high = np.maximum(low, floor), np.minimum(high, ceiling)
    found = as_probabilities(request, best, np.clip(low, 0, best), np.clip(high, best, 1))
    parts = {"exceedance": slice(len(request.thresholds)), "below": slice(len(request.thresholds), None)}
    return found | {f"_{name}_sampling": sampling[rows] for name, rows in parts.items() if name in found}


def corrected_quantiles(sample: Sample, pairs: Pairs) -> Arrays:
    """No bound lies further from the members' own than the error bound, unless the reference fails on some."""
    ordered, line, last = sample.ordered, pairs.line, max(sample.count - 1, 1)
    ranks = quantile_ranks(sample)
    levels, members = (
        np.broadcast_to(np.array(sample.request.levels)[:, np.newaxis], ranks[0].shape),
        _Members.of(sample, pairs),
    )
    with np.errstate(invalid="ignore"):
        plain, plain_low, plain_high = (
            np.where(np.isinf(values), values, line(values)) for values in (at_ranks(ordered, some) for some in ranks)
        )
    widths = _windows(sample, pairs, levels, plain)
    span = np.abs(line(ordered[:, [0, -1]].T) - plain[:, np.newaxis]).max(axis=1) + pairs.bound
    bound = pairs.bound + (span if pairs.unknown else 0)
    # Where the reference fails, it is taken to lie first for the lower bound, and last for the upper one.
    ends = [pairs.with_failures_at(end) for end in _ends(pairs)]
    best = _solve(ordered, ends[-1], widths, levels * (1 - pairs.unknown), plain - bound, plain + bound)
    sides = [_crossings(members, side, best, widths, sample) for side in ends]
    # A member that failed moves a rank by its whole, and not in squares.
    failed = (sample.request.members - sample.count) / last
    below, above = (ranks[0] - ranks[1]) / last - failed * (1 - levels), (ranks[2] - ranks[0]) / last - failed * levels
    lowest = levels - failed * (1 - levels) - np.hypot(below, sides[0].margins.above)
    highest = levels + failed * levels + np.hypot(above, sides[-1].margins.below)
    start, stop = np.minimum(plain_low - bound, best), np.maximum(plain_high + bound, best)
    low = _solve(ordered, ends[0], widths, lowest, np.where(np.isinf(start), best, start), best)
    high = _solve(ordered, ends[-1], widths, highest, best, np.where(np.isinf(stop), best, stop))
    low = np.where(np.isinf(start) | ((lowest <= pairs.unknown) & (pairs.unknown > 0)), -np.inf, low)
    high = np.where(np.isinf(stop) | ((highest >= 1 - pairs.unknown) & (pairs.unknown > 0)), np.inf, high)
    with np.errstate(invalid="ignore"):  # both ends may be infinite
        sampling = (plain_high - plain_low) / 2 * np.hypot(1, ratio(2 * sides[0].sampling, below + above))
    least = _least_margins(pairs, best, widths, sample.request.confidence) * ~np.isin(levels, pairs.aimed_levels or ())
    low, high = np.minimum(low, best - least), np.maximum(high, best + least)
    return with_interval("quantile", best, low, high) | {
        "quantile_bound": pairs.bound,
        "_quantile_sampling": sampling,
    }


def _least_margins(pairs: Pairs, best: np.ndarray, widths: np.ndarray, confidence: float) -> np.ndarray:
    """Members that crowd at one value share one error, and only the pairs among them tell it.

    So where a ramp is narrower than a typical error, a quantile is known no better than the mean of as many
    such errors as there are pairs near it.
    """
    typical = pairs.typical_error
    reach = np.maximum(widths, 2 * typical)[:, np.newaxis]
    near = sum((np.abs(block.before - best[:, np.newaxis]) <= reach).sum(axis=1) for block in pairs.blocks)
    return np.where(widths < typical, ndtri((1 + confidence) / 2) * typical / np.sqrt(np.maximum(near, 1)), 0)


def _ends(pairs: Pairs) -> tuple[float, ...]:
    return (-np.inf, np.inf) if pairs.unknown else (np.inf,)


def _windows(sample: Sample, pairs: Pairs, levels: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """The (level, cell) half-widths of the ramps. A ramp takes the mean error to change little along it.

    So it shrinks where the errors of pairs with neighbouring values are alike, which shows that they follow the value.
    It shrinks too where the reference's answers crowd within an error's reach, as at a cap, and there is none where
    they repeat. Where the audit has aimed at the level, there are pairs enough without one.
    """
    top, last, line = pairs.top, sample.count - 1, pairs.line
    order = np.argsort(top.first.T.copy())
    gaps = np.take_along_axis((top.upper - line(top.first)).T, order, axis=1)
    gaps -= gaps.mean(axis=1, keepdims=True)
    alike = ratio(np.einsum("ij,ij->i", gaps[:, 1:], gaps[:, :-1]), np.einsum("ij,ij->i", gaps, gaps))
    shrunk = np.clip((0.7 - alike) / 0.4, 0, 1)
    reach = np.minimum(_WINDOW_PAIRS / 2 / len(top.fresh) ** 0.5, _WINDOW_OF_TAIL * np.minimum(levels, 1 - levels))
    ends = (line(at_ranks(sample.ordered, (levels + side * reach * shrunk) * last)) for side in (-1, 1))
    widths = np.minimum(*(np.abs(end - plain) for end in ends))
    answers = np.sort(top.upper.T.copy())
    run = max(round(_WINDOW_PAIRS * len(top.fresh) ** 0.5), 2)
    for width, centre in zip(widths, plain, strict=True):
        near = np.abs(answers - centre[:, np.newaxis]) <= (width + np.abs(gaps).max(axis=1))[:, np.newaxis]
        spans = np.where(near[:, run:] | near[:, :-run], answers[:, run:] - answers[:, :-run], np.inf)
        np.minimum(width, spans.min(axis=1, initial=np.inf), out=width)
        width[(near[:, 2:] & (answers[:, 2:] == answers[:, :-2])).any(axis=1)] = 0
    return np.where(np.isin(levels, pairs.aimed_levels or ()), 0, widths)


class _Members(NamedTuple):
    """The (cell, member) values in ascending order: of all members, and of those in each stratum."""

    whole: np.ndarray
    strata: dict[int, np.ndarray]

    @classmethod
    def of(cls, sample: Sample, pairs: Pairs) -> "_Members":
        """A field has no part in the strata, so each of them is taken to be like the whole."""
        if pairs.aimed_levels is None or all(block.stratum <= CERTAIN for block in pairs.blocks):
            return cls(sample.ordered, {})
        values = sample.values[~np.isnan(sample.values[:, 0])] if sample.unknown else sample.values
        sampled = {block.stratum for block in pairs.blocks if block.unsolved}
        return cls(sample.ordered, {key: np.sort(values[pairs.strata == key].T.copy()) for key in sampled})


class _Crossings(NamedTuple):
    """F − G at each (cut, cell), its margins, and the part of those that only more members would narrow."""

    shift: np.ndarray
    margins: Margins
    sampling: np.ndarray


def _crossings(
    members: _Members | None, pairs: Pairs, cuts: np.ndarray, widths: np.ndarray, sample: Sample
) -> _Crossings:
    """The pairs may by chance have no crossing, so the variance is at least `_moved_variance`.

    Without the `members`' values, the margins are at least those of one crossing. A replicated design evens out the
    members that cross less well than it does the others, so half their variance in a random sample is added.
    """
    confidence, line, count = sample.request.confidence, pairs.line, len(pairs.top.fresh)
    z, found = ndtri((1 + confidence) / 2), []
    for cut, width in zip(cuts, widths, strict=True):
        gaps = [_ramp(cut - block.after, width) - _ramp(cut - block.before, width) for block in pairs.blocks]
        total = pairs.total(gaps)
        if members:
            margins = Margins.of(
                np.maximum(total.variance, _moved_variance(members, pairs, cut, width)), total.third, z
            )
            near = np.diff(_share_up_to(members.whole, *line, cut + np.outer([-1, 0, 1], pairs.known[1])), axis=0)
            hidden = np.minimum(near, pairs.hidden_share * np.minimum(_HIDDEN_NEARNESS * near.max(axis=0), 1.25))
            margins += Margins(*hidden)
        else:
            unseen = share_interval(np.zeros(1), count, confidence)[1]
            margins = Margins.of(total.variance, total.third, z) + Margins(unseen, unseen)
        targeted = [
            b.share * np.square(gap).mean(axis=0) for b, gap in zip(pairs.blocks, gaps, strict=True) if b.stratum
        ]
        uneven = z * np.sqrt(sum(targeted, np.zeros(len(cut))) / 2 / sample.count) * bool(sample.request.replicates)
        margins += Margins(uneven, uneven)
        found.append((total.value, margins.below, margins.above, uneven))
    shift, below, above, sampling = np.transpose(found, (1, 0, 2))
    return _Crossings(shift, Margins(below, above), sampling)


def _moved_variance(members: _Members, pairs: Pairs, cut: np.ndarray, width: np.ndarray) -> np.ndarray:
    """The variance of F(cut) if each pair's error had fallen on any member of its stratum.

    An error e carries over the cut the members within |e| of it on one side. The fuller side is taken, as a large error
    may be just what has put a member in a thin tail. Under a ramp of half-width w their mean square
    step is less than 1: x/2 − x²/12 for x = |e|/w ≤ 2, and else 1 − 2/(3x).
    """
    variance = np.zeros(len(cut))
    for block in (block for block in pairs.blocks if block.unsolved):
        ordered = members.strata.get(block.stratum, members.whole)
        steps = _mean_square_steps(ordered, *pairs.line, cut, width, np.subtract(block.after, block.before, order="C"))
        variance += block.share**2 * block.unsolved / len(block.after) * steps
    return variance


def _solve(
    ordered: np.ndarray, pairs: Pairs, widths: np.ndarray, levels: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """The (level, cell) values from `start` to `stop` at which F reaches `levels`."""
    before, after = (np.concatenate([getattr(b, side) for b in pairs.blocks]).T.copy() for side in ("before", "after"))
    weights = np.concatenate([np.full(len(block.after), block.share / len(block.after)) for block in pairs.blocks])
    return _bisect(ordered, *pairs.line, before, after, weights, widths, np.array(levels), start, stop)


def _ramp(gaps: np.ndarray, width: np.ndarray) -> np.ndarray:
    """S at the (pair, cell) `gaps`, for each cell's half-width."""
    if not width.any():
        return (gaps >= 0).astype(float)
    return np.where(width > 0, 0.5 + gaps.clip(-width, width) * ratio(0.5, width), gaps >= 0)


@njit(inline="always")
def _count_up_to(row: np.ndarray, offset: float, slope: float, cut: float) -> int:
    low, size = 0, len(row)
    while size > 1:
        half = size // 2
        low += half * (offset + slope * row[low + half - 1] <= cut)
        size -= half
    return low + int(offset + slope * row[low] <= cut)


@njit(cache=True, nogil=True)
def _share_up_to(ordered: np.ndarray, offset: np.ndarray, slope: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """G at the (cut, cell) `cuts`."""
    shares = np.empty(cuts.shape)
    for cell in range(len(ordered)):
        for index in range(len(cuts)):
            shares[index, cell] = _count_up_to(ordered[cell], offset[cell], slope[cell], cuts[index, cell])
    return shares / ordered.shape[1]


@njit(inline="always")
def _linear_share(row: np.ndarray, offset: float, slope: float, cut: float) -> float:
    """G as the inverse of NumPy's linear quantile."""
    count = _count_up_to(row, offset, slope, cut)
    if count == 0 or count == len(row):
        return count / len(row)
    low, high = offset + slope * row[count - 1], offset + slope * row[count]
    return float((count - 1 + (cut - low) / (high - low)) / (len(row) - 1))


@njit(cache=True, nogil=True)
def _mean_square_steps(
    ordered: np.ndarray, offset: np.ndarray, slope: np.ndarray, cut: np.ndarray, width: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Within a ramp, the members are taken to be evenly spread."""
    steps = np.zeros(len(cut))
    for cell, row in enumerate(ordered):
        a, b, t, w = offset[cell], slope[cell], cut[cell], width[cell]
        here = _count_up_to(row, a, b, t) / len(row)
        density = (_linear_share(row, a, b, t + w) - _linear_share(row, a, b, t - w)) / (2 * w) if w > 0 else 0.0
        for error in errors[:, cell]:
            if abs(error) < 2 * w:
                steps[cell] += density * error**2 / w * (1 / 2 - abs(error) / (12 * w))
            elif error != 0 and np.isfinite(error):
                down, up = _count_up_to(row, a, b, t - abs(error)), _count_up_to(row, a, b, t + abs(error))
                crossing = max(here - down / len(row), up / len(row) - here)
                steps[cell] += crossing * (1 - 2 * w / (3 * abs(error)))
    return steps / len(errors)


@njit(cache=True, nogil=True, fastmath={"reassoc", "nsz"})
def _pairs_share(before: np.ndarray, after: np.ndarray, weights: np.ndarray, cut: float, width: float) -> float:
    """F − G. The loops are `_ramp`, in the form that is vectorised."""
    total = 0.0
    if width > 0:
        for pair in range(len(weights)):
            gaps = min(max(cut - after[pair], -width), width) - min(max(cut - before[pair], -width), width)
            total += weights[pair] * gaps
        return total / (2 * width)
    for pair in range(len(weights)):
        total += weights[pair] * ((1.0 if after[pair] <= cut else 0.0) - (1.0 if before[pair] <= cut else 0.0))
    return total


@njit(cache=True, nogil=True)
def _bisect(
    ordered: np.ndarray,
    offset: np.ndarray,
    slope: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    weights: np.ndarray,
    widths: np.ndarray,
    levels: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """It ends once the bracket holds less than a member. At a jump of F, the answer is the value that causes it."""
    found = np.empty(levels.shape)
    for cell, row in enumerate(ordered):
        a, b = offset[cell], slope[cell]
        for index in range(len(levels)):
            level, low, high = levels[index, cell], start[index, cell], stop[index, cell]
            under, over = -np.inf, np.inf
            for _ in range(60):
                middle = low + (high - low) / 2
                if not low < middle < high or over - under < 0.5 / len(row):
                    break
                share = _linear_share(row, a, b, middle)
                share += _pairs_share(before[cell], after[cell], weights, middle, widths[index, cell])
                if share < level:
                    low, under = middle, share
                else:
                    high, over = middle, share
            if over - under < 0.5 / len(row):
                found[index, cell] = low + (high - low) * (level - under) / (over - under)
                continue
            value = a + b * row[max(_count_up_to(row, a, b, high) - 1, 0)]
            found[index, cell] = value if low <= value <= high else high
            for value in after[cell]:
                if low <= value <= high:
                    found[index, cell] = value
    return found
