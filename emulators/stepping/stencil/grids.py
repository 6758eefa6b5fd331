"""The grids that a stencil works on.

Its *full* grid is the problem's, or a multiple of it where the viscosity is low. If that is finer than the grid that it
was trained on, most flows do not need it, and an *adaptive* stencil chooses for each member and stride. With U half the
widest range of a component and r the `roughness` of a state on n points per side, it takes at least

    U / (ν Re) points for the shocks to come,    and    n (r / R)^(1/6) for the detail that is there.

The second also bounds what a coarser grid drops: a wave that it cannot hold is at most R/64 of the flow's spread.
The first stride is on no fewer points than in training. After it the flow only decays, so the grid never grows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from shoal.physics.fields import LARGEST_GRID
from shoal.physics.frames import read_state
from shoal.physics.kernels.simd import WIDTH
from shoal.physics.periodic import bounds, resample, roughness
from shoal.physics.rollout import rollout

# (member, component, x, y) states and a duration of at most one stride in; the states after it out.
Stride = Callable[[np.ndarray, float], np.ndarray]

# Re and R for the first stride, and for later ones. A flow loses much of its speed before its first shocks form.
_FIRST_REYNOLDS, _FIRST_ROUGHNESS = 6.3, 0.25
_REYNOLDS, _ROUGHNESS = 4.2, 6.0
_FEWEST_POINTS = 32
# Raise it with any change to the grids that an adaptive stencil chooses.
_REVISION = 1


@dataclass(frozen=True)
class Grids:
    """`refinement` multiplies the points per side. `trained` is the grid of training, for an adaptive stencil only."""

    refinement: float = 1.0
    trained: int | None = None

    @property
    def description(self) -> str:
        parts = [] if self.refinement == 1 else [f"refinement {self.refinement:g}"]
        return ", ".join([*parts, f"own grids of revision {_REVISION}"] if self.trained else parts)

    def refined(self, points: int) -> int:
        """`points` times the refinement, rounded up to whole vectors, which cost no more."""
        return points if self.refinement == 1 else self._within(points, LARGEST_GRID)

    def first(self, state: np.ndarray, viscosity: float, full: int) -> np.ndarray:
        """An initial (component, x, y) state on the grid of its first stride, which is at most the `full` one."""
        if not self.trained:
            return resample(state, full, low_pass=True)
        rough = roughness(state)
        for_shocks = self.typical(_amplitude(state), viscosity, full, first=True)
        return read_state(state, max(for_shocks, self._within(_detail(state, rough / _FIRST_ROUGHNESS), full)), rough)

    def march(
        self, starts: list[np.ndarray], times: Sequence[float], step: float, viscosity: float, stride: Stride
    ) -> Iterator[list[np.ndarray]]:
        """At each of `times`, every member's state on its own grid. `starts` come from `first`."""

        def advance(states: list[np.ndarray], duration: float) -> list[np.ndarray]:
            moved = list(states) if states is starts else [self._next(state, viscosity) for state in states]
            for points in {state.shape[-1] for state in moved}:
                rows = [row for row, state in enumerate(moved) if state.shape[-1] == points]
                for row, state in zip(rows, stride(np.array([moved[row] for row in rows]), duration), strict=True):
                    moved[row] = state
            return moved

        return rollout(starts, times, step, advance)

    def typical(self, amplitude: float, viscosity: float, most: int, *, first: bool) -> int:
        """The points per side for a flow of that amplitude whose only detail is its shocks, up to `most`."""
        if not self.trained:
            return most
        reynolds, fewest = (_FIRST_REYNOLDS, self.trained) if first else (_REYNOLDS, _FEWEST_POINTS)
        return self._within(max(amplitude / (reynolds * viscosity), fewest), most)

    def _next(self, state: np.ndarray, viscosity: float) -> np.ndarray:
        n = state.shape[-1]
        if (points := self.typical(_amplitude(state), viscosity, n, first=False)) < n:
            points = max(points, self._within(_detail(state, roughness(state) / _ROUGHNESS), n))
        return resample(state, points, low_pass=True) if points < n else state

    def _within(self, points: float, most: int) -> int:
        """`points` times the refinement in whole vectors, up to `most`. A state that is not finite gets that too."""
        points *= self.refinement
        return min(WIDTH * math.ceil(points / WIDTH - 1e-9), most) if 0 <= points < most else most


def _detail(state: np.ndarray, excess: float) -> float:
    """The points per side on which a state would be `excess` times less rough."""
    return float(state.shape[-1] * excess ** (1 / 6))


@njit(cache=True, nogil=True)
def _amplitude(state: np.ndarray) -> float:
    low, high = bounds(state)
    return float((high - low).max() / 2)
