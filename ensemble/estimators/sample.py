"""What a statistic is given: the members' values in a block of cells, and what the study asks of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shoal.ensemble.estimators.moments import Moments


@dataclass(frozen=True)
class Request:
    """`count` members have not failed. With `replicates`, member i is of the independent replicate i % `replicates`."""

    count: int
    thresholds: tuple[float, ...]
    levels: tuple[float, ...]
    confidence: float
    replicates: int = 0


@dataclass(frozen=True)
class Sample:
    """`values` is (member, cell), with NaN for members that failed. Or it is empty, beside their `summary`."""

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
        return [Moments.of(self.values[first::stride], self.request.thresholds) for first in range(stride)]
