"""Means, squared deviations and exceedance counts that can be built up and merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit


@dataclass
class Moments:
    """The `mean`, the `squares` Σ(x − mean)², and for each threshold the count `above` it.

    They are the rows of one `table`, as a store holds them. Members are added by Welford's update (Technometrics 4,
    1962), and parts merged by that of Chan, Golub and LeVeque (1979).
    """

    count: int
    table: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, ...], thresholds: Sequence[float]) -> "Moments":
        return cls(0, np.zeros((2 + len(thresholds), *shape)))

    @classmethod
    def of(cls, values: np.ndarray, thresholds: Sequence[float]) -> "Moments":
        moments = cls.empty(values.shape[1:], thresholds)
        moments.add(values, thresholds)
        return moments

    @classmethod
    def merged(cls, parts: Iterable["Moments"]) -> "Moments":
        rest = iter(parts)
        first = next(rest)
        whole = cls(first.count, first.table.copy())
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
        return self.table[2:]

    def add(self, values: np.ndarray, thresholds: Sequence[float]) -> None:
        """Take in (member, ...) values, in order. Failed members, which are all NaN, are passed over."""
        # A field may be one component of a wider array. This view leaves its rows where they are.
        rows = values.reshape(len(values), -1, values.shape[-1] * (values.shape[-2] if values.ndim > 2 else 1))
        table = self.table.reshape(len(self.table), *rows.shape[1:])
        self.count = _welford(rows, np.array(thresholds, float), self.count, table)

    def merge(self, other: "Moments") -> None:
        """Chan's update, which like Welford's never subtracts two large sums."""
        if other.count:
            share = other.count / (self.count + other.count)
            gap = other.table[0] - self.table[0]
            self.table[0] += gap * share
            self.table[1] += gap * gap * (self.count * share)
            self.table[1:] += other.table[1:]
            self.count += other.count


@njit(cache=True, nogil=True)
def _welford(values: np.ndarray, thresholds: np.ndarray, before: int, table: np.ndarray) -> int:
    count = before
    for part in range(values.shape[1]):
        mean, squares = table[0, part], table[1, part]
        count = before
        for member in range(len(values)):
            row = np.ascontiguousarray(values[member, part])
            if np.isnan(row[0]):
                continue
            count += 1
            share = 1 / count
            for at in range(len(row)):
                gap = row[at] - mean[at]
                mean[at] += gap * share
                squares[at] += gap * (row[at] - mean[at])
            for index in range(len(thresholds)):
                above, threshold = table[2 + index, part], thresholds[index]
                for at in range(len(row)):
                    above[at] += row[at] > threshold
    return count
