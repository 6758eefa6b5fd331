"""What a SciNet sees of a member, and its sizes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from shoal.core.model import count_of
from shoal.core.problem import Arrays, Problem
from shoal.physics.levee import Levee

SHAPE_POINTS = 60


@dataclass(frozen=True)
class SciNetArchitecture:
    """Two hidden layers of `width` on each side of the `latent` neurons.

    The loss is ½ (error / (`noise` × the output's spread))² + `beta` × the latent's divergence from N(0, 1).
    """

    kind: Literal["scinet"] = "scinet"
    latent: Annotated[int, Field(ge=1, le=64)] = 2
    width: Annotated[int, Field(ge=1, le=4096)] = 64
    beta: NonNegativeFloat = 0.0
    noise: PositiveFloat = 0.01


def questions_of(problem: Problem, names: Collection[str]) -> list[str]:
    """The settings among a table's columns. They go to the decoder, as SciNet's question."""
    return [name for name in problem.uncertain if name in names]


def observations(problem: Problem, inputs: Arrays) -> list[np.ndarray]:
    """The encoder's (member, feature) blocks: a levee's shape, or each of a table's inputs."""
    if isinstance(problem, Levee):
        return [problem.lines(inputs, np.linspace(0, 1, SHAPE_POINTS))]
    return [inputs[name].reshape(count_of(inputs), -1).astype(float) for name in problem.inputs]


def twins(problem: Problem, inputs: Arrays) -> np.ndarray:
    """A number for each row, shared by rows that are the same case: repeats, and levees that mirror each other."""
    seen = np.concatenate(observations(problem, inputs), axis=1)
    if isinstance(problem, Levee):
        seen = seen.round(6)
        lean = seen - seen[:, ::-1]
        flipped = np.take_along_axis(lean, np.abs(lean).round(3).argmax(axis=1)[:, np.newaxis], axis=1) < 0
        seen = np.where(flipped, seen[:, ::-1], seen)
    cases = np.column_stack([seen, *(inputs[name] for name in questions_of(problem, inputs))])
    return np.unique(cases, axis=0, return_inverse=True)[1]
