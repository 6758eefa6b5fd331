"""All that the training loop is handed: the network, its cases, its teacher and its schedule."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from shoal.core.distributions import Distribution
from shoal.core.errors import ShoalError
from shoal.core.model import Model, Status
from shoal.physics.fields import FieldProblem
from shoal.physics.schemes import Scheme


class Purpose(IntEnum):
    """Each has its own random stream, apart from the others and from every study's."""

    TRAINING = 0
    VALIDATION = 1
    RANGE = 2
    ERROR = 3
    SCHEDULE = 4


class Case(NamedTuple):
    problem: FieldProblem
    initial: np.ndarray


def generator(seed: int, purpose: Purpose, index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, index)))


@dataclass(frozen=True)
class Cases:
    """An endless list of cases, which take turns among `sources` and draw each varied setting log-uniformly."""

    sources: Sequence[tuple[FieldProblem, Distribution]]
    vary: Mapping[str, tuple[float, float]]
    seed: int
    purpose: Purpose

    def __getitem__(self, index: int) -> Case:
        problem, distribution = self.sources[index % len(self.sources)]
        random = generator(self.seed, self.purpose, index)
        initial = distribution.realise(distribution.draw(random, 1))[0]
        drawn = {name: math.exp(random.uniform(*np.log(limits))) for name, limits in self.vary.items()}
        return Case(dataclasses.replace(problem, **drawn), initial)


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    unroll: tuple[int, int]
    optimizer: Literal["adamw", "soap"]
    learning_rate: float
    # The factor by which the rate falls at each of `epochs`. Without it, the rate falls linearly.
    decay: float | None
    epochs: int | None
    weight_decay: float
    precision: Literal["bfloat16", "tf32", "float32"]
    validate_every: int

    def rate(self, step: int) -> float:
        """The paper's decay, or else a short warm-up, a plateau, and a linear fall over the second half."""
        if self.decay and self.epochs:
            return self.learning_rate * self.decay ** (step * self.epochs // self.steps)
        return self.learning_rate * min(1, (step + 1) / 20, 2 * (1 - step / self.steps))

    def draw_unroll(self, step: int, random: np.random.Generator) -> int:
        """Uniform from 1 up to a limit that grows from the first of `unroll` to the second."""
        first, last = self.unroll
        return int(random.integers(first + (last - first + 1) * step // self.steps)) + 1


@dataclass(frozen=True)
class TeacherLossConfig:
    """A pool of `pool` trajectories, of which `batch` give way to new ones every `reuse` steps."""

    pool: int
    reuse: int


@dataclass(frozen=True)
class ResidualLossConfig:
    """The residual of `scheme`. With `carry`, an unroll goes on from where the last one ended, not from t = 0."""

    scheme: Scheme
    penalty: Literal["squared", "relative"]
    carry: bool


@dataclass(frozen=True)
class TrainingConfig:
    problem: FieldProblem
    network: Mapping[str, Any]
    step: float
    horizon: float
    loss: TeacherLossConfig | ResidualLossConfig
    schedule: Schedule
    seed: int
    teacher: Callable[[FieldProblem], Model]
    training: Cases
    # How many different training cases there are, if they are limited.
    states: int | None
    validation: Cases
    validation_members: int
    # The cases on which the error on the card is measured.
    usual: Cases
    # What the finished weights are measured on, and so what they will accept.
    covered: Cases
    covered_members: int
    restarts: tuple[float, ...]
    until: float

    @property
    def horizon_steps(self) -> int:
        return round(self.horizon / self.step)

    def training_indices(self, turn: int, places: np.ndarray) -> np.ndarray:
        """The cases for `places` in the batch of that number. Limited states repeat."""
        indices = turn * self.schedule.batch + places
        return indices % self.states if self.states else indices

    def solve(self, cases: Sequence[Case], times: Sequence[float], threads: int) -> list[np.ndarray]:
        """The teacher's (time, component, x, y) trajectory of each case."""

        def solve(case: Case) -> np.ndarray:
            teacher = self.teacher(case.problem)
            outputs = teacher.evaluate({"initial": case.initial[np.newaxis]}, times)
            if outputs["status"][0] != Status.ANSWERED:
                raise ShoalError(f"{teacher.name} failed on a case of {case.problem}: give milder inputs")
            return np.stack([outputs[name][0] for name in case.problem.components], axis=1)

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(solve, cases))
