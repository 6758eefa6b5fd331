"""The protocol that networks, solvers and wrappers of both share."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, Protocol

import numpy as np

from shoal.physics.problem import Arrays, FieldProblem, Problem

Device = Literal["cpu", "cuda"]


class Status(IntEnum):
    PENDING = -1
    ANSWERED = 0
    REROUTED_TO_SOLVER = 1
    FAILED = 2


# The attributes by which the CF conventions describe a status.
STATUS_FLAGS = {
    "flag_values": [int(status) for status in Status],
    "flag_meanings": " ".join(status.name.lower() for status in Status),
}


class Model(Protocol):
    """A model is small and picklable. It builds kernels and moves weights to a device on first use."""

    @property
    def name(self) -> str: ...

    @property
    def problem(self) -> Problem: ...

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the answers would."""

    @property
    def uses_gpu(self) -> bool: ...

    @property
    def method(self) -> str:
        """How it answers, in a few words."""

    @property
    def scope(self) -> str:
        """What the model covers, in words."""

    def cost(self, times: Sequence[float]) -> float:
        """Nominal seconds per member on one core. It is a formula, so that shard layouts repeat."""

    def check(self, times: Sequence[float]) -> None:
        """Raise ShoalError unless the model covers its problem's settings and these times."""

    def objections(self, inputs: Arrays) -> dict[int, str]:
        """The members that lie outside the model's range, each with the reason."""

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        """The problem's outputs and a `status`, for every member, in range or not."""


def answer(problem: FieldProblem, frames: np.ndarray) -> Arrays:
    """A model's outputs and status from its frames. A member that is not finite fails, and is all NaN."""
    outputs = problem.observe(frames)
    quantities = [outputs[name] for name, variable in problem.outputs.items() if not variable.is_field]
    finite = np.isfinite(np.concatenate(quantities, axis=1)).all(axis=1)
    for values in outputs.values():
        values[~finite] = np.nan
    return outputs | {"status": np.where(finite, Status.ANSWERED, Status.FAILED).astype(np.int8)}
