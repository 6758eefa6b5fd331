"""An audit's pairs, as a stratified sample of the gap between the members' model and the reference.

For any function ψ, with g the members' model and f the reference,

    E ψ(f) = E ψ(h) + E[ψ(f) − ψ(h)],   h = a + b g.

The members give the first term and the pairs the second, whatever g, a and b are. Those only set the width. This is the
difference estimator of survey sampling (Särndal, Swensson and Wretman, Model Assisted Survey Sampling, 1992), and with
b fitted, PPI++ (Angelopoulos, Duchi and Zrnic, 2023). Over a ladder of models the second term telescopes into one for
each step, as in multilevel Monte Carlo (Giles, Acta Numerica 24, 2015), and each step has pairs and a line of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from shoal.ensemble.estimators.intervals import Margins, ratio

# The stratum of all members that no part of the audit aims at. Only the random pairs fall in it.
BULK = 0
# The error bound: no error is taken to be more than this many times the largest that has been seen.
BOUND_FACTOR = 1.5
# A slope is used if it leaves at most this share of the errors, in their squares and in their sizes.
_SLOPE_GAIN = 0.9
_FEWEST_ON_A_STEP = 8


class Runs(NamedTuple):
    """(pair, cell) answers to the same inputs: of the members' model, and of the `lower` and `upper` one of a step.

    Each pair has its stratum and its number. It is `fresh` if it was drawn anew, and else it is one of the members.
    """

    first: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    stratum: np.ndarray
    fresh: np.ndarray
    number: np.ndarray

    def at(self, rows: np.ndarray) -> "Runs":
        return self if rows.all() else Runs(*(values[rows] for values in self))


class Line(NamedTuple):
    """offset + slope × g, for each cell."""

    offset: np.ndarray
    slope: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.offset + self.slope * values

    def after(self, inner: "Line") -> "Line":
        return Line(self(inner.offset), self.slope * inner.slope)


def fit_line(lower: np.ndarray, upper: np.ndarray) -> tuple[Line, np.ndarray]:
    """The line that takes `lower` nearest to `upper`, and 1/(1 − leverage), which undoes its fit to each pair.

    The slope is 1 unless least squares does clearly better on pairs that are left out. The offset is the median's. So a
    model that is exact but for a few members stays as it is, and whole numbers stay whole.
    """
    if len(lower) < 4:
        return no_line(lower, upper)
    centred, errors = lower - lower.mean(axis=0), upper - lower
    squares = np.einsum("ij,ij->j", centred, centred)
    tilt = np.maximum(ratio(np.einsum("ij,ij->j", centred, errors), squares), -1)
    tilted, freed = errors - tilt * lower, 1 / (1 - centred**2 * ratio(1, squares))
    middles = [_median(gaps) for gaps in (errors, tilted)]
    sizes = [np.abs(gaps - middle).sum(axis=0) for gaps, middle in zip((errors, tilted), middles, strict=True)]
    left_out = np.square((tilted - tilted.mean(axis=0)) * freed).mean(axis=0)
    better = (left_out < _SLOPE_GAIN * errors.var(axis=0)) & (sizes[1] < _SLOPE_GAIN**0.5 * sizes[0])
    return Line(np.where(better, middles[1], middles[0]), 1 + tilt * better), np.where(better, freed, 1)


def no_line(lower: np.ndarray, upper: np.ndarray) -> tuple[Line, np.ndarray]:
    return Line(np.zeros(lower.shape[1]), np.ones(lower.shape[1])), np.ones(lower.shape)


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values.T.copy())[:, len(values) // 2]


class Block(NamedTuple):
    """The pairs of one step in one stratum, which stand for the `share` of the members.

    `before` and `after` are (pair, cell) on the reference's scale, with NaN where the reference failed. `unsolved` is
    the share of the stratum that is not among them, `rows` are their numbers, and `freed` is `fit_line`'s.
    """

    stratum: int
    step: int
    share: float
    unsolved: float
    before: np.ndarray
    after: np.ndarray
    rows: np.ndarray
    freed: np.ndarray | float = 1.0

    @property
    def failed(self) -> np.ndarray:
        return np.isnan(self.after[:, :1])


class Total(NamedTuple):
    """An estimate from the pairs, its variance and third cumulant, and the degrees of freedom of that variance."""

    value: np.ndarray
    variance: np.ndarray
    third: np.ndarray
    freedom: np.ndarray

    def margins(self, confidence: float, hidden: np.ndarray) -> Margins:
        """With so much more variance for `hidden` errors."""
        freedoms, where = np.unique(self.freedom.clip(1, 1000).astype(int), return_inverse=True)
        t = stdtrit(freedoms, (1 + confidence) / 2)[where]
        return Margins.of(self.variance + hidden, self.third, t)


@dataclass(frozen=True)
class Pairs:
    """`lines` take each model of the ladder to the reference's scale, and the first is the members' `line`.

    `last` has the reference's runs. `known` is the spread and the largest size of that step's errors at validation, or
    zeros. `strata` has that of each member. `aimed_levels` are the quantiles that they aim at, or None for an output
    that has no part in them.
    """

    lines: list[Line]
    blocks: list[Block]
    last: Runs
    known: np.ndarray
    strata: np.ndarray
    aimed_levels: tuple[float, ...] | None = None

    @classmethod
    def of(cls, steps: Sequence[Runs], strata: np.ndarray, known: np.ndarray, fit: bool = True) -> "Pairs":
        """From the runs of each step up the ladder, and the stratum of each member that has the output.

        The last step ends at the reference, and has the targeted pairs too. In a stratum where another step has fewer
        pairs than it, its own go straight from the members' model to the reference. Without `fit`, every line leaves
        the values as they are.
        """
        *rungs, last = (runs.at(~np.isnan(runs.first[:, 0] + runs.lower[:, 0])) for runs in steps)
        steps = [*(runs.at(~np.isnan(runs.upper[:, 0])) for runs in rungs), last]
        lines, freed = [no_line(last.lower, last.upper)[0]], list[np.ndarray]()
        for runs in reversed(steps):
            fitted = runs.fresh & ~np.isnan(runs.upper[:, 0])
            freed.insert(0, np.ones(runs.upper.shape))
            line, freed[0][fitted] = (fit_line if fit else no_line)(runs.lower[fitted], runs.upper[fitted])
            lines.insert(0, lines[0].after(line))
        sizes, blocks = np.bincount(strata), []
        for stratum in np.flatnonzero(sizes).tolist():
            share, rows = sizes[stratum] / len(strata), [runs.stratum == stratum for runs in steps]
            unsolved = 1 - (rows[-1] & ~last.fresh).sum() / sizes[stratum] * (stratum != BULK)
            if unsolved > 0 and all(some.sum() >= max(rows[-1].sum(), _FEWEST_ON_A_STEP) for some in rows[:-1]):
                for step, (runs, some) in enumerate(zip(steps, rows, strict=True)):
                    runs, left = runs.at(some), unsolved if step == len(rungs) else 1
                    before, after = lines[step](runs.lower), lines[step + 1](runs.upper)
                    blocks.append(Block(stratum, step, share, left, before, after, runs.number, freed[step][some]))
            else:
                runs = last.at(rows[-1] & ~(last.fresh & (unsolved <= 0)))
                before, after = lines[0](runs.first), runs.upper
                blocks.append(Block(stratum, len(rungs), share, max(unsolved, 0), before, after, runs.number))
        return cls(lines, [block for block in blocks if len(block.after)], last, known, strata)

    @property
    def line(self) -> Line:
        return self.lines[0]

    @cached_property
    def top(self) -> Runs:
        """The random pairs that the reference answered."""
        return self.last.at(self.last.fresh & ~np.isnan(self.last.upper[:, 0]))

    def with_failures_at(self, value: float) -> "Pairs":
        if not self.unknown:
            return self
        blocks = [block._replace(after=np.where(block.failed, value, block.after)) for block in self.blocks]
        return replace(self, blocks=blocks)

    def total(self, gaps: Sequence[np.ndarray]) -> Total:
        """Σ share × mean gap over the blocks, from each one's (pair, cell) `gaps`.

        The variance is that of stratified sampling, and its degrees of freedom are Satterthwaite's (Cochran, Sampling
        Techniques, ch. 5).
        """
        value, variance, third, squares = np.zeros((4, len(self.line.slope)))
        for block, gap in zip(self.blocks, gaps, strict=True):
            count, mean = len(gap), gap.mean(axis=0)
            scale = block.share**2 * block.unsolved / (count * max(count - 1, 1))
            terms = (gap - mean if count > 1 else gap) * block.freed
            own = scale * np.einsum("ij,ij->j", terms, terms)
            value, variance, squares = value + block.share * mean, variance + own, squares + own**2 / max(count - 1, 1)
            third += scale**1.5 * np.einsum("ij,ij,ij->j", terms, terms, terms)
        return Total(value, variance, third, np.where(squares > 0, ratio(variance**2, squares), len(self.top.fresh)))

    def population_total(self, gaps: Sequence[np.ndarray]) -> Total:
        """With the variance that comes from the targeted strata's being those of a sample of members."""
        total = self.total(gaps)
        pieces = zip(self.blocks, gaps, strict=True)
        squares = sum(block.share * np.square(gap).mean(axis=0) for block, gap in pieces if block.stratum != BULK)
        return total._replace(variance=total.variance + squares / len(self.strata))

    @cached_property
    def unknown(self) -> float:
        """The share of members on which the reference would fail."""
        return float(sum(block.share * block.failed.mean() for block in self.blocks))

    @cached_property
    def bound(self) -> np.ndarray:
        """No member is taken to lie further than this from the reference's answer, once `line` has moved it."""
        gaps = np.abs(np.concatenate([self.known[1:], self.last.upper - self.line(self.last.first)]))
        return BOUND_FACTOR * np.fmax.reduce(gaps)

    @property
    def typical_error(self) -> np.ndarray:
        """The spread of normal errors that have the median size of the last step's."""
        return 1.48 * _median(np.abs(self.top.upper - self.lines[-2](self.top.lower)))

    @cached_property
    def hidden_share(self) -> np.ndarray:
        """Errors are often local, and an audit can miss them. This is the share of members that may have the worst.

        It makes up the variance that validation showed and the random pairs do not. It is at most 3/m, as m pairs would
        have met a larger share 19 times in 20.
        """
        (spread, worst), errors = self.known, self.top.upper - self.top.lower
        missing = np.maximum(spread**2 - (errors.var(axis=0) if len(errors) else 0), 0)
        return np.minimum(ratio(missing, worst**2), 3 / max(len(errors), 3))

    @property
    def hidden_variance(self) -> np.ndarray:
        return np.asarray(self.hidden_share * self.known[1] ** 2)
