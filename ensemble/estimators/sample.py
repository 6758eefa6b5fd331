"""What a statistic is given: the members' values in a block of cells, and what the study asks of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from shoal.ensemble.estimators.moments import Moments

# Columns are turned into rows this many at a time, which stay in the cache.
_TURNED_AT_ONCE = 64


def cuts_for(thresholds: Sequence[float], limits: Sequence[float]) -> tuple[float, ...]:
    """The values above which members are counted. Those below a limit are those not above the number before it."""
    return (*thresholds, *np.nextafter(limits, -np.inf).tolist())


@dataclass(frozen=True)
class Request:
    """Of so many `members`, failed ones included: the shares above `thresholds` and below `limits`, and quantiles.

    With `replicates`, member i is of the independent replicate i % `replicates`.
    """

    members: int
    thresholds: tuple[float, ...]
    limits: tuple[float, ...]
    levels: tuple[float, ...]
    confidence: float
    replicates: int = 0

    @property
    def cuts(self) -> tuple[float, ...]:
        return cuts_for(self.thresholds, self.limits)


@dataclass(frozen=True)
class Sample:
    """`values` is (member, cell), with NaN for members that lack the output. Or it is empty, beside their `summary`."""

    request: Request
    values: np.ndarray
    summary: Moments | None = None

    @cached_property
    def moments(self) -> Moments:
        return self.summary or Moments.merged(self.parts)

    @cached_property
    def parts(self) -> list[Moments]:
        """The moments of each replicate."""
        stride = self.request.replicates or 1
        return [Moments.of(self.values[first::stride], self.request.cuts) for first in range(stride)]

    @property
    def count(self) -> int:
        """Of the members that have a value."""
        return self.moments.count

    @property
    def unknown(self) -> float:
        """The share of members that have none."""
        return 1 - self.count / self.request.members

    @cached_property
    def ordered(self) -> np.ndarray:
        """(cell, member): each cell's `count` values, ascending. A vectorised sort beats NumPy's selection."""
        ordered = np.empty(self.values.shape[::-1], self.values.dtype)
        for start in range(0, len(ordered), _TURNED_AT_ONCE):
            rows = ordered[start : start + _TURNED_AT_ONCE]
            rows[:] = self.values[:, start : start + _TURNED_AT_ONCE].copy().T
            rows.sort()
        return np.ascontiguousarray(ordered[:, : self.count])

    def above_by_replicate(self, cuts: np.ndarray) -> np.ndarray:
        """(replicate, cut, cell) counts of the members above each of the (cut, cell) `cuts`."""
        return _count_above(self.values, np.ascontiguousarray(cuts), self.request.replicates)


@njit(cache=True, nogil=True)
def _count_above(values: np.ndarray, cuts: np.ndarray, replicates: int) -> np.ndarray:
    counts = np.zeros((replicates, *cuts.shape))
    for member in range(len(values)):
        for index in range(len(cuts)):
            for cell in range(values.shape[1]):
                counts[member % replicates, index, cell] += values[member, cell] > cuts[index, cell]
    return counts
