"""The 2D Burgers problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numba import njit

from shoal.core.problem import Arrays, Variable, check_positive
from shoal.physics.fields import FieldProblem, check_grid, evolving_field
from shoal.physics.periodic import bounds
from shoal.physics.schemes import Derivatives

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Burgers(FieldProblem):
    """u_t + (u·∇)u = ν Δu for u = (u, v) on the doubly periodic unit square.

    Arrays are indexed (x, y) and hold point values at x_i = i / grid.
    """

    viscosity: float = 0.005
    grid: int = 64

    name: ClassVar[str] = "burgers"
    uncertain: ClassVar[tuple[str, ...]] = ("viscosity",)
    is_galilean: ClassVar[bool] = True
    components: ClassVar[tuple[str, ...]] = ("u", "v")
    outputs: ClassVar[Mapping[str, Variable]] = {
        "u": evolving_field("velocity along x"),
        "v": evolving_field("velocity along y"),
        "energy": Variable(("time",), "float64", "grid mean of (u² + v²)/2"),
        "peak_speed": Variable(("time",), "float64", "grid maximum of √(u² + v²)"),
    }

    def __post_init__(self) -> None:
        check_positive("viscosity", self.viscosity)
        check_grid(self.grid)

    def observe(self, frames: np.ndarray) -> Arrays:
        energy, peak_speed = _quantities(frames.reshape(-1, 2, self.grid**2)).reshape(2, *frames.shape[:2])
        return {"u": frames[:, :, 0], "v": frames[:, :, 1], "energy": energy, "peak_speed": peak_speed}

    def tendency(self, q: "Tensor", derivatives: Derivatives) -> "Tensor":
        """A component's advection of itself is written ∂(u²/2): as u ∂u, central schemes diverge on 64²."""
        import torch

        u, v = q.unbind(-3)
        along_x = derivatives.along(torch.stack([u * u / 2, v], -3), 0).unbind(-3)
        along_y = derivatives.along(torch.stack([u, v * v / 2], -3), 1).unbind(-3)
        advection = torch.stack([along_x[0] + v * along_y[0], u * along_x[1] + along_y[1]], -3)
        return self.viscosity * derivatives.laplacian(q) - advection


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _quantities(states: np.ndarray) -> np.ndarray:
    """Energy and peak speed of (state, 2, point) velocities. The energy is finite only if the state is."""
    result = np.empty((2, len(states)))
    for index in range(len(states)):
        u, v = states[index, 0], states[index, 1]
        total, peak = 0.0, np.int32(0)
        for at in range(len(u)):
            square = u[at] * u[at] + v[at] * v[at]
            # Positive floats sort as their bits do, and a maximum of integers is vectorised.
            peak = max(peak, np.float32(square).view(np.int32))
            total += square
        result[0, index] = total / (2 * len(u))
        result[1, index] = np.sqrt(np.float64(np.int32(peak).view(np.float32)))
    return result


@njit(cache=True, nogil=True)
def comoving_frame(state: np.ndarray, grid: int, duration: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frame in which a state moves least, among those that travel whole cells of `grid` in `duration`.

    Burgers is Galilean invariant, so a scheme may work in this frame and shift its result back exactly.
    Gives the frame's velocity, the cells it travels, and the top speed seen from it along each axis.
    By the maximum principle, that speed never grows.
    """
    low, high = bounds(state)
    cells = np.rint((low + high) / 2 * duration * grid)
    frame = cells / (duration * grid)
    return frame, cells, np.maximum(high - frame, frame - low)
