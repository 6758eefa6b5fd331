"""The 2D Burgers problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba import njit

from shoal.physics.errors import ShoalError
from shoal.physics.periodic import bounds
from shoal.physics.problem import Arrays, Distribution, Variable
from shoal.physics.random_fields import FourierStates

SMALLEST_GRID, LARGEST_GRID = 16, 2048


@dataclass(frozen=True)
class Burgers:
    """u_t + (u·∇)u = ν Δu for u = (u, v) on the doubly periodic unit square.

    Arrays are indexed (x, y) and hold point values at x_i = i / grid.
    """

    viscosity: float = 0.005
    grid: int = 64

    name: ClassVar[str] = "burgers"
    components: ClassVar[tuple[str, ...]] = ("u", "v")
    default_times: ClassVar[tuple[float, ...]] = tuple(k / 10 for k in range(1, 11))
    inputs: ClassVar[Mapping[str, Variable]] = {
        "initial": Variable(("component", "x", "y"), "float32", "velocity at t = 0"),
    }
    outputs: ClassVar[Mapping[str, Variable]] = {
        "u": Variable(("time", "x", "y"), "float32", "velocity along x"),
        "v": Variable(("time", "x", "y"), "float32", "velocity along y"),
        "energy": Variable(("time",), "float64", "grid mean of (u² + v²)/2"),
        "peak_speed": Variable(("time",), "float64", "grid maximum of √(u² + v²)"),
    }

    def __post_init__(self) -> None:
        if not 0 < self.viscosity < np.inf:
            raise ShoalError(f"viscosity is {self.viscosity}: give a finite number above 0")
        if not SMALLEST_GRID <= self.grid <= LARGEST_GRID:
            raise ShoalError(f"grid is {self.grid}: give {SMALLEST_GRID} to {LARGEST_GRID} points per side")

    def coordinates(self, times: Sequence[float]) -> Arrays:
        axis = np.arange(self.grid) / self.grid
        return {"time": np.array(times, float), "component": np.arange(2), "x": axis, "y": axis}

    def default_inputs(self) -> dict[str, Distribution]:
        return {"initial": FourierStates(self.grid)}

    def observe(self, frames: np.ndarray) -> Arrays:
        energy, peak_speed = _quantities(frames.reshape(-1, 2, self.grid**2)).reshape(2, *frames.shape[:2])
        return {"u": frames[:, :, 0], "v": frames[:, :, 1], "energy": energy, "peak_speed": peak_speed}


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _quantities(states: np.ndarray) -> np.ndarray:
    """Energy and peak speed of (state, 2, point) velocities. The energy is finite only if the state is."""
    result = np.empty((2, len(states)))
    squares = np.empty((1, states.shape[2]), np.float32)
    for index in range(len(states)):
        u, v = states[index, 0], states[index, 1]
        total = 0.0
        for at in range(len(u)):
            square = u[at] * u[at] + v[at] * v[at]
            squares[0, at] = square
            total += square
        result[0, index] = total / (2 * len(u))
        result[1, index] = np.sqrt(bounds(squares)[1][0])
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
