"""What a SciNet sees of a member, and its sizes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from shoal.core.problem import Arrays, Problem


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


def twins(problem: Problem, inputs: Arrays) -> np.ndarray:
    """A number for each row, shared by rows that are the same case: repeats, and mirror images."""
    seen = problem.canonical(np.concatenate(problem.features(inputs), axis=1))
    cases = np.column_stack([seen, *(inputs[name] for name in questions_of(problem, inputs))])
    return np.unique(cases, axis=0, return_inverse=True)[1]
