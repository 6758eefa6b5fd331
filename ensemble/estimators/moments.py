"""Means, central moments and exceedance counts that can be built up and merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

# The rows of a table beside its counts above thresholds.
FIXED_ROWS = 5
# The sums of this many cells stay in the cache while all members pass.
_CELLS_AT_ONCE = 512


@dataclass
class Moments:
    """The `mean`, Σ(x − mean)², for each threshold the count `above` it, Σ(x − mean)³, Σ(x − mean)⁴ and the `count`.

    They are the rows of one `table`, as a store holds them. Members are added, and parts merged, by the updates of
    Pébay (Sandia report 2008-6212), which extend Welford's and never subtract two large sums.
    """

    table: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, ...], thresholds: Sequence[float]) -> "Moments":
        return cls(np.zeros((FIXED_ROWS + len(thresholds), *shape)))

    @classmethod
    def of(cls, values: np.ndarray, thresholds: Sequence[float]) -> "Moments":
        moments = cls.empty(values.shape[1:], thresholds)
        moments.add(values, thresholds)
        return moments

    @classmethod
    def merged(cls, parts: Iterable["Moments"]) -> "Moments":
        rest = iter(parts)
        whole = cls(next(rest).table.copy())
        for part in rest:
            whole.merge(part)
        return whole

    @property
    def mean(self) -> np.ndarray:
        return self.table[0]

    @property
    def squares(self) -> np.ndarray:
        return self.table[1]

    @property
    def above(self) -> np.ndarray:
        return self.table[2:-3]

    @property
    def cubes(self) -> np.ndarray:
        return self.table[-3]

    @property
    def fourths(self) -> np.ndarray:
        return self.table[-2]

    @property
    def count(self) -> int:
        return int(self.table[-1].flat[0])

    def add(self, values: np.ndarray, thresholds: Sequence[float]) -> None:
        """Take in (member, ...) values, in order. Members without this output, which are all NaN, are passed over."""
        # A field may be one component of a wider array. This view leaves its rows where they are.
        rows = values.reshape(len(values), -1, values.shape[-1] * (values.shape[-2] if values.ndim > 2 else 1))
        _add(rows, np.array(thresholds, float), self.table.reshape(len(self.table), *rows.shape[1:]))

    def merge(self, other: "Moments") -> None:
        if other.count:
            _merge(self.table.reshape(len(self.table), -1), other.table.reshape(len(self.table), -1))


@njit(cache=True, nogil=True)
def _add(values: np.ndarray, thresholds: np.ndarray, table: np.ndarray) -> None:
    for part in range(values.shape[1]):
        for start in range(0, values.shape[2], _CELLS_AT_ONCE):
            cells = slice(start, start + _CELLS_AT_ONCE)
            mean, squares = table[0, part][cells], table[1, part][cells]
            cubes, fourths, count = table[-3, part][cells], table[-2, part][cells], table[-1, part, start]
            for member in range(len(values)):
                row = np.ascontiguousarray(values[member, part, cells])
                if np.isnan(row[0]):
                    continue
                count += 1
                share, spread = 1 / count, count * count - 3 * count + 3
                for at in range(len(row)):
                    gap = row[at] - mean[at]
                    step, before = gap * share, squares[at]
                    gain = gap * (gap - step)
                    mean[at] += step
                    fourths[at] += step * (step * (gain * spread + 6 * before) - 4 * cubes[at])
                    cubes[at] += step * (gain * (count - 2) - 3 * before)
                    squares[at] = before + gain
                for index in range(len(thresholds)):
                    above, threshold = table[2 + index, part][cells], thresholds[index]
                    for at in range(len(row)):
                        above[at] += row[at] > threshold
            table[-1, part][cells] = count


@njit(cache=True, nogil=True)
def _merge(ours: np.ndarray, theirs: np.ndarray) -> None:
    count = ours[-1, 0] + theirs[-1, 0]
    a, b = ours[-1, 0] / count, theirs[-1, 0] / count
    for at in range(ours.shape[1]):
        gap = theirs[0, at] - ours[0, at]
        gain = gap * gap * count * a * b
        ours[-2, at] += theirs[-2, at] + 4 * gap * (a * theirs[-3, at] - b * ours[-3, at])
        ours[-2, at] += gap * gap * (gain * (1 - 3 * a * b) + 6 * (a * a * theirs[1, at] + b * b * ours[1, at]))
        ours[-3, at] += theirs[-3, at] + gap * (gain * (a - b) + 3 * (a * theirs[1, at] - b * ours[1, at]))
        ours[1, at] += theirs[1, at] + gain
        ours[0, at] += gap * b
    ours[2:-3] += theirs[2:-3]
    ours[-1] = count
