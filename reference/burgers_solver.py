"""`burgers/solver`: finite differences on a grid that follows each member's state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model
from shoal.core.problem import Arrays
from shoal.physics.burgers import Burgers, comoving_frame
from shoal.physics.fields import LARGEST_GRID, answer
from shoal.physics.frames import LARGEST_TRIGONOMETRIC, empty_frames, frames_cost, read_state, write_frame
from shoal.physics.kernels.simd import WIDTH
from shoal.physics.periodic import bounds, resample, roughness
from shoal.physics.rollout import rollout
from shoal.reference.burgers_kernel import integrate, step_count

# The grid is chosen anew after each stride. It holds the cell Reynolds number, which sets the width in
# cells of the shocks to come, and the roughness of those already there, to these values.
_STRIDE = 0.05
_CELL_REYNOLDS = 3.0
_ROUGHNESS = 0.25

_LATEST_TIME = 100.0
_LARGEST_VISCOSITY = 100.0


class _Flow(NamedTuple):
    """A velocity on the solver's own grid, which has travelled `shift` cells of the problem's grid."""

    velocity: np.ndarray
    shift: np.ndarray
    roughness: float


class _Unresolved(Exception):
    pass


@dataclass(frozen=True)
class BurgersSolver(Model):
    """Sixth order in space and third in time. `refinement` multiplies the points per side.

    `damping` adds that share of an upwind scheme's dissipation, which lets a grid be too coarse for the shocks.
    """

    problem: Burgers
    refinement: float = 1.0
    damping: Annotated[float, Field(ge=0, le=2)] = 0.0

    name: ClassVar[str] = "burgers/solver"
    method: ClassVar[str] = "sixth-order finite differences"
    scope: ClassVar[str] = (
        f"t ≤ {_LATEST_TIME:g}, any grid, viscosity ≤ {_LARGEST_VISCOSITY:g}, "
        f"states that {LARGEST_GRID}² points resolve"
    )

    def __post_init__(self) -> None:
        if not 0.1 <= self.refinement <= 8:
            raise ShoalError(f"refinement is {self.refinement}: give a number from 0.1 to 8")

    @property
    def fingerprint(self) -> str:
        parts = [f"{self.name} revision {self.revision}", f"refinement {self.refinement:g}"]
        if self.damping:
            parts.append(f"damping {self.damping:g}")
        if self.problem.grid > LARGEST_TRIGONOMETRIC:
            parts.append("interpolated locally")
        return ", ".join(parts)

    def cost(self, times: Sequence[float]) -> float:
        points = min(max(2 / (_CELL_REYNOLDS * self.problem.viscosity), 32) * self.refinement, LARGEST_GRID)
        until = max(times[-1], _STRIDE)
        return 1.2e-9 * points**3 * until**0.37 + 2e-5 * until / _STRIDE + frames_cost(self.problem.grid, len(times))

    def check(self, times: Sequence[float]) -> None:
        if times and times[-1] > _LATEST_TIME:
            raise ShoalError(f"{self.name} stops at t = {_LATEST_TIME:g}, not {times[-1]:g}: ask for less")
        if self.problem.viscosity > _LARGEST_VISCOSITY:
            raise ShoalError(f"{self.name} steps explicitly: give a viscosity up to {_LARGEST_VISCOSITY:g}")

    def objections(self, inputs: Arrays) -> dict[int, str]:
        needs = (self._points(state, roughness(state)) for state in inputs["initial"])
        return {
            member: f"its shocks need {points}² points, over the limit of {LARGEST_GRID}²; raise the viscosity"
            for member, points in enumerate(needs)
            if points > LARGEST_GRID
        }

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        initial = inputs["initial"]
        frames = empty_frames(initial, len(times))
        for state, trajectory in zip(initial, frames, strict=True):
            start = _Flow(state, np.zeros(2, int), roughness(state))
            try:
                for index, flow in enumerate(rollout(start, times, _STRIDE, self._advance)):
                    write_frame(flow.velocity, trajectory[index], *flow.shift.tolist())
            except _Unresolved:
                trajectory[:] = np.nan
        return answer(self.problem, frames)

    def _points(self, velocity: np.ndarray, rough: float) -> float:
        """Points per side that `velocity` needs: a multiple of the vector width, or infinity."""
        if not math.isfinite(rough):
            return math.inf
        low, high = bounds(velocity)
        for_shocks = (high - low).max() / 2 / (_CELL_REYNOLDS * self.problem.viscosity)
        for_detail = velocity.shape[-1] * (rough / _ROUGHNESS) ** (1 / 6)
        return WIDTH * math.ceil(max(for_shocks, for_detail, 32) * self.refinement / WIDTH)

    def _advance(self, flow: _Flow, duration: float) -> _Flow:
        """One stride. If it breaks the maximum principle, it is taken again on a finer grid."""
        viscosity = self.problem.viscosity
        frame, cells, speed = comoving_frame(flow.velocity, self.problem.grid, duration)
        points = self._points(flow.velocity, flow.roughness)
        while points <= LARGEST_GRID:
            if self.problem.grid > LARGEST_TRIGONOMETRIC:
                velocity = read_state(flow.velocity, int(points), flow.roughness)
            else:
                velocity = resample(flow.velocity, int(points), low_pass=True)
            steps = step_count(velocity, frame, viscosity, self.damping * speed.max(), duration)
            velocity = integrate(velocity, frame, viscosity, self.damping * speed.max(), duration, steps)
            rough, (low, high) = roughness(velocity), bounds(velocity)
            # The samples of a rough state understate the peaks between them, hence the margin.
            if math.isfinite(rough) and np.maximum(high - frame, frame - low).max() <= 2 * speed.max() + 1e-6:
                return _Flow(velocity, flow.shift + cells.astype(int), rough)
            points = WIDTH * math.ceil(1.25 * points / WIDTH)
        raise _Unresolved
