"""Correcting an emulator's statistics by pairs of its answers and the solver's.

With f the solver and g the emulator, E[f] = E[g] − E[g − f]. The first term is estimated from n members, and the second
from m independent pairs:

    mean = ḡ − ē,   half-width = √(h² + t² σ²/m),

where e = g − f, h is the half-width of ḡ, t is Student's for m values, and σ² is `error_variance`. It is unbiased
whatever the emulator, which only sets the width. This is the two-level estimator of Giles (Multilevel Monte Carlo
methods, Acta Numerica 24, 2015). A probability is corrected in the same way, with g > threshold in place of g.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import share_interval, student

# The error bound: no error is taken to be more than this many times the largest that has been seen.
BOUND_FACTOR = 1.5


class Crossings(NamedTuple):
    """By how many members the solver's count above each threshold exceeds the emulator's, and the squares of the
    margins below and above that. `either_way` counts the members on which the two differ."""

    shift: np.ndarray
    below: np.ndarray
    above: np.ndarray
    either_way: np.ndarray

    @classmethod
    def of(
        cls, members: np.ndarray, audited: np.ndarray, wrong: np.ndarray, confidence: float, among: bool
    ) -> "Crossings":
        """Σ members × wrong / audited over strata, each with its Clopper-Pearson margins, which add in squares.

        The counts are (side, stratum, ...), with side 0 below the threshold. The audited may be `among` the members.
        """
        known, unknown = wrong * among, members - audited * among
        share = wrong / np.maximum(audited, 1)
        low, high = share_interval(share, audited * members / np.maximum(unknown, 1e-6), confidence)
        found = members * share
        less = np.square(found - np.maximum(members * low, known)).sum(1)
        more = np.square(np.minimum(members * high, known + unknown) - found).sum(1)
        return cls((found[0] - found[1]).sum(0), less[0] + more[1], more[0] + less[1], found.sum((0, 1)))


def compare(answers: np.ndarray, errors: np.ndarray, thresholds: Sequence[float]) -> Arrays:
    """The arrays of `Errors` that come from the emulator's (pair, cell) answers and errors."""
    sound = ~np.isnan(errors[:, 0])
    answers, errors = answers[sound].astype(float), errors[sound].astype(float)
    truth, bias, levels = answers - errors, errors.mean(0), np.reshape(thresholds, (-1, 1, 1))
    said, is_above = answers > levels, truth > levels
    found = {"bias": bias, "variance": errors.var(0, ddof=1), "solver_square": np.square(truth).mean(0)}
    found |= {"largest": np.abs(errors).max(0), "deviation": np.abs(errors - bias).max(0), "said_above": said.sum(1)}
    return found | {"wrongly_below": (~said & is_above).sum(1), "wrongly_above": (said & ~is_above).sum(1)}


@dataclass(frozen=True)
class Errors:
    """An output's errors on so many `pairs`, for each cell, and its last three counts for each threshold too.

    `deviation` is the largest from the `bias`, and `solver_square` the mean of f². `least_spread` and `worst` are the
    spread and the largest size of errors seen elsewhere. `crossings` are those of an audit near the thresholds.
    """

    pairs: int
    least_spread: np.ndarray
    worst: np.ndarray
    bias: np.ndarray
    variance: np.ndarray
    largest: np.ndarray
    deviation: np.ndarray
    solver_square: np.ndarray
    said_above: np.ndarray
    wrongly_below: np.ndarray
    wrongly_above: np.ndarray
    crossings: Crossings | None = None

    @property
    def error_variance(self) -> np.ndarray:
        """A few large errors may carry most of the bias. So the largest counts twice, and validation sets a minimum."""
        return np.maximum(self.variance + self.deviation**2 / self.pairs, np.square(self.least_spread))

    @property
    def bound(self) -> np.ndarray:
        return BOUND_FACTOR * np.maximum(self.largest, self.worst)

    @property
    def rms(self) -> np.ndarray:
        return np.sqrt(self.bias**2 + self.variance * (self.pairs - 1) / self.pairs)

    @property
    def relative(self) -> float:
        return math.sqrt(np.square(self.rms).sum() / (self.solver_square.sum() or math.inf))


def correct(raw: Arrays, count: int, errors: Errors, confidence: float) -> Arrays:
    """The `raw` statistics of `count` members, with means and exceedances moved, and intervals widened.

    No quantile moves by more than the largest error. Nor does the spread by more than the errors' own, of which
    `std_bound` is the χ² upper limit.
    """
    pairs, variance, mean = errors.pairs, errors.error_variance, raw["mean"] - errors.bias
    half = np.hypot(raw["mean_high"] - raw["mean"], student(pairs, confidence) * np.sqrt(variance / pairs))
    corrected = raw | {"mean": mean, "mean_low": mean - half, "mean_high": mean + half, "mean_raw": raw["mean"]}
    corrected["std_bound"] = np.sqrt(variance * (pairs - 1) / chdtri(pairs - 1, confidence))
    corrected |= {"error_rms": errors.rms, "error_max": errors.largest}
    if "quantile" in raw:
        low, high = raw["quantile_low"] - errors.bound, raw["quantile_high"] + errors.bound
        corrected |= {"quantile_low": low, "quantile_high": high, "quantile_bound": errors.bound}
    return corrected | (_exceedance(raw, count, errors, confidence) if "exceedance" in raw else {})


def _exceedance(raw: Arrays, count: int, errors: Errors, confidence: float) -> Arrays:
    share, crossings, said = raw["exceedance"], errors.crossings, errors.said_above
    if crossings is None:  # the random pairs are then the one stratum on each side
        wrong = [errors.wrongly_below, errors.wrongly_above]
        sides = ([count * (1 - share), count * share], [errors.pairs - said, said], wrong)
        members, audited, mistaken = (np.array(side)[:, np.newaxis] for side in sides)
        crossings = Crossings.of(members, audited, mistaken, confidence, among=False)
    best = np.clip(share + crossings.shift / count, 0, 1)
    low, high = share_interval(best, raw["trials"], confidence)
    # A replicated design evens out the emulator's count, but not the members on which the two differ.
    noise = ndtri((1 + confidence) / 2) ** 2 * crossings.either_way * (raw["trials"] != count)
    low = np.maximum(best - np.sqrt((best - low) ** 2 + (crossings.below + noise) / count**2), 0)
    high = np.minimum(best + np.sqrt((high - best) ** 2 + (crossings.above + noise) / count**2), 1)
    return {"exceedance": best, "exceedance_low": low, "exceedance_high": high, "exceedance_raw": share}
