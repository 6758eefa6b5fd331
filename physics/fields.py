"""Problems whose state is a field on a square grid, which evolves in time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shoal.core.distributions import Distribution
from shoal.core.errors import ShoalError
from shoal.core.model import Status
from shoal.core.problem import Arrays, Problem, Variable
from shoal.physics.random_fields import FourierStates

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_GRID, LARGEST_GRID = 16, 2048


class FieldProblem(Problem):
    """A problem whose one input, `initial`, is a (component, x, y) state that evolves in time.

    A subclass gives `components`, `grid`, `tendency` and `observe`.
    """

    default_times: ClassVar[tuple[float, ...]] = tuple(k / 10 for k in range(1, 11))
    # Whether its components are a velocity, and adding a uniform one only carries the solution along.
    is_galilean: ClassVar[bool] = False
    # Whether its solver works on the problem's own grid, and so has that grid's error too.
    solved_on_its_grid: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def components(self) -> tuple[str, ...]: ...
        @property
        def grid(self) -> int: ...
        def tendency(self, q: Tensor, derivatives: Any) -> Tensor:
            """∂q/∂t of (..., component, x, y) states, with a scheme's `Derivatives`."""

        def observe(self, frames: np.ndarray) -> Arrays:
            """All outputs of (member, time, component, x, y) states. Any NaN or infinity shows in a quantity."""

    @property
    def inputs(self) -> Mapping[str, Variable]:
        return {"initial": Variable(("component", "x", "y"), "float32", "state at t = 0", is_field=True)}

    @property
    def periodic(self) -> bool:
        """If not, the state is zero on the walls, and arrays hold the nodes between them."""
        return True

    def coordinates(self, times: Sequence[float]) -> Arrays:
        walls = int(not self.periodic)
        axis = (np.arange(self.grid) + walls) / (self.grid + walls)
        return {"time": np.array(times, float), "component": np.arange(len(self.components)), "x": axis, "y": axis}

    def default_inputs(self) -> dict[str, Distribution]:
        return {"initial": FourierStates(self.grid, components=len(self.components))}

    def forcing(self) -> np.ndarray | None:
        """The (x, y) source term, if there is one."""
        return None


def evolving_field(description: str) -> Variable:
    return Variable(("time", "x", "y"), "float32", description, is_field=True)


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
