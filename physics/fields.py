"""Problems whose state is a field on a square grid, which evolves in time."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Status
from shoal.core.problem import Arrays, Problem
from shoal.physics.schemes import Derivatives

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_GRID, LARGEST_GRID = 16, 2048


class FieldProblem(Problem, Protocol):
    """A problem whose one input, `initial`, is a (component, x, y) state that evolves in time."""

    @property
    def components(self) -> tuple[str, ...]: ...

    @property
    def grid(self) -> int: ...

    @property
    def periodic(self) -> bool:
        """If not, the state is zero on the walls."""

    def forcing(self) -> np.ndarray | None:
        """The (x, y) source term, if there is one."""

    def tendency(self, q: "Tensor", derivatives: Derivatives) -> "Tensor":
        """∂q/∂t of (..., component, x, y) states."""

    def observe(self, frames: np.ndarray) -> Arrays:
        """All outputs of (member, time, component, x, y) states. Any NaN or infinity shows in a quantity."""


def check_grid(grid: int) -> None:
    if not SMALLEST_GRID <= grid <= LARGEST_GRID:
        raise ShoalError(f"grid is {grid}: give {SMALLEST_GRID} to {LARGEST_GRID} points per side")


def answer(problem: FieldProblem, frames: np.ndarray) -> Arrays:
    """A model's outputs and status from its frames. A member that is not finite fails, and is all NaN."""
    outputs = problem.observe(frames)
    quantities = [outputs[name] for name, variable in problem.outputs.items() if not variable.is_field]
    finite = np.isfinite(np.concatenate(quantities, axis=1)).all(axis=1)
    for values in outputs.values():
        values[~finite] = np.nan
    return outputs | {"status": np.where(finite, Status.ANSWERED, Status.FAILED).astype(np.int8)}
