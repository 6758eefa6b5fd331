"""All that the fitting of a SciNet is handed."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shoal.core.problem import Arrays, Problem
from shoal.emulators.regression.features import SciNetArchitecture, twins


@dataclass(frozen=True, eq=False)
class RegressionConfig:
    """`flags` are outputs of 0 or 1. The rows that are `held_out` measure the result, and choose nothing."""

    problem: Problem
    inputs: Arrays
    outputs: Arrays
    flags: Arrays
    held_out: np.ndarray
    architecture: SciNetArchitecture
    epochs: int
    batch: int
    optimizer: Literal["adamw", "soap"]
    learning_rate: float
    seed: int

    @property
    def equation(self) -> str | None:
        return None if self.problem.is_free else self.problem.name

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil((~self.held_out).sum() / self.batch)


def random_split(problem: Problem, inputs: Arrays, count: int, seed: int) -> np.ndarray:
    """About `count` rows to hold out. Twins stay together, or the held-out error would be that of training."""
    groups = twins(problem, inputs)
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    return np.isin(groups, order[: np.searchsorted(np.bincount(groups)[order].cumsum(), count) + 1])
