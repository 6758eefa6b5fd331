"""The audit of members near a threshold, which are those that an emulator's error can carry across it.

It is stratified sampling (Cochran, Sampling Techniques, ch. 5). Strata follow the members' rank in nearness, and each
gets pairs in proportion to the square root of its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shoal.ensemble.estimators.correction import Crossings

# The nearest stratum holds about this many members, and each next one this many times more.
_NEAREST, _GROWTH = 24, 4
# One more lies between the bound and twice that, in case larger errors are found. It gets this share of the pairs.
_BEYOND, _BEYOND_SHARE = 62, 1 / 8
_UNAUDITED = 63


class Watched(NamedTuple):
    """A quantity's (member, cell) values, its thresholds, and the error bound of each cell."""

    values: np.ndarray
    thresholds: Sequence[float]
    bound: np.ndarray


def most_pairs(audit: int, cells: int) -> int:
    """The most pairs that are spent on so many cells, counting each threshold of each."""
    return round(audit * min(math.sqrt(cells), 4))


@dataclass(frozen=True)
class ThresholdAudit:
    strata: np.ndarray
    chosen: np.ndarray

    @classmethod
    def choose(cls, watched: Sequence[Watched], audit: int, random: np.random.Generator) -> "ThresholdAudit":
        """A member's stratum follows its rank in nearness to whichever threshold it ranks first at."""
        strata, cells = np.full(len(watched[0].values), _UNAUDITED, np.int8), 0
        for values, thresholds, bound in watched:
            for column, limit in zip(values.T, bound, strict=True):
                for threshold in thresholds:
                    distance = np.abs(column - threshold)
                    near = np.flatnonzero(distance < 2 * limit)
                    near = near[np.argsort(distance[near], kind="stable")]
                    shells = np.emath.logn(_GROWTH, 1 + np.arange(len(near)) * (_GROWTH - 1) / _NEAREST)
                    strata[near] = np.minimum(strata[near], np.where(distance[near] < limit, shells, _BEYOND))
                    cells += 1
        left, beyond = most_pairs(audit, cells), np.flatnonzero(strata == _BEYOND)
        chosen = [random.choice(beyond, min(len(beyond), round(left * _BEYOND_SHARE)), replace=False)]
        groups = [np.flatnonzero(strata == shell) for shell in np.unique(strata[strata < _BEYOND])]
        for place, group in enumerate(groups):
            left -= len(chosen[-1])
            share = math.sqrt(len(group)) / sum(math.sqrt(len(later)) for later in groups[place:])
            chosen.append(random.choice(group, min(len(group), math.ceil(left * share)), replace=False))
        return cls(strata, np.sort(np.concatenate(chosen)))

    def crossings(self, watched: Watched, errors: np.ndarray, confidence: float) -> Crossings:
        """`errors` are those of the chosen members. Beyond the bound, no member is taken to cross."""
        values, thresholds, bound = watched
        counts = np.zeros((3, 2, _UNAUDITED + 1, len(thresholds), values.shape[1]))
        for cell, (column, error) in enumerate(zip(values.T, errors.T, strict=True)):
            for place, threshold in enumerate(thresholds):
                near, kinds = (
                    np.abs(column - threshold) < bound[cell],
                    (column > threshold) * (_UNAUDITED + 1) + self.strata,
                )
                audited = near[self.chosen] & ~np.isnan(error)
                wrong = audited & ((column[self.chosen] > threshold) != (column[self.chosen] - error > threshold))
                for row, some in enumerate((kinds[near], kinds[self.chosen][audited], kinds[self.chosen][wrong])):
                    counts[row, :, :, place, cell] = np.bincount(some, minlength=2 * (_UNAUDITED + 1)).reshape(2, -1)
        members, audited, wrong = counts
        return Crossings.of(members, audited, wrong, confidence, among=True)
