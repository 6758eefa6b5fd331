"""The learned stencil's sizes, and its engines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import Device
from shoal.core.problem import Arrays
from shoal.emulators.stepping.architectures import Engine, Estimator, on_another_grid, resampled
from shoal.emulators.stepping.stencil.estimate import estimate_errors, with_strides
from shoal.emulators.stepping.stencil.grids import Grids
from shoal.emulators.stepping.stencil.sweep import ROW, advance, step_rate
from shoal.physics.burgers import Burgers
from shoal.physics.fields import LARGEST_GRID, FieldProblem
from shoal.physics.measures import relative_error
from shoal.physics.rollout import rollout

if TYPE_CHECKING:
    from shoal.emulators.stepping.stencil.module import Stencil

# Past this viscosity × grid, a run of the stencil costs about as much as one of the solver.
_FINEST = 0.52
# A coarsened stencil may break down at a shock. It tries that stride this often, with twice the viscosity each time.
_ATTEMPTS = 6


@dataclass(frozen=True)
class StencilArchitecture:
    """`pairs` of hidden units, and the limits on a sweep's Courant and diffusion numbers.

    Where viscosity × grid is under `resolution`, it runs on the least multiple of the grid that reaches that.
    """

    pairs: Annotated[int, Field(ge=1, le=64)] = 4
    courant: Annotated[float, Field(ge=0.1, le=1.7)] = 1.6
    diffusion: Annotated[float, Field(ge=0.05, le=0.55)] = 0.55
    resolution: Annotated[float, Field(ge=0, le=1)] = 0.0

    any_step: ClassVar[bool] = True
    inputs: ClassVar[tuple[str, ...]] = ("viscosity",)
    invariances: ClassVar[tuple[str, ...]] = ("offset",)

    @property
    def grids(self) -> Grids:
        return Grids()

    @property
    def variant(self) -> str:
        return self.grids.description

    def configured(
        self, trained: FieldProblem, problem: FieldProblem, worst_error: float, refinement: float
    ) -> "StencilArchitecture":
        return _Configured(self.pairs, self.courant, self.diffusion, self.resolution, Grids(refinement))

    def check(self, problem: FieldProblem) -> None:
        _burgers(problem)

    def build(self, problem: FieldProblem) -> "Stencil":
        from shoal.emulators.stepping.stencil.module import Stencil

        return Stencil(self)

    def engine(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        return on_another_grid(self._engine(trained, problem, step, weights, device), problem.grid, self._grid(problem))

    def can_estimate(self, problem: FieldProblem) -> bool:
        return True

    def estimator(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device, limit: float
    ) -> Estimator:
        """Where the estimate from the trajectory is over `limit`, runs on finer grids give sharper ones.

        A frame's error is its gap g to a finer run's, plus that one's error e. The two were never seen to correlate by
        more than a half, which gives √(g² + ge + e²). A finer run stops at the last time that is in doubt.
        """
        run, inner = self._engine(trained, problem, step, weights, device), self._grid(problem)
        viscosity = _burgers(problem).viscosity
        finer_grids = [grid for grid in (2 * inner, 3 * inner) if grid <= min(_FINEST / viscosity, LARGEST_GRID)]

        def on_grid(grid: int, initial: np.ndarray, times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
            start, (merged, asked) = resampled(initial, grid), with_strides(times, step)
            frames = run(start, merged)
            errors = estimate_errors(start, frames, np.array(merged, float), step, viscosity)
            if len(merged) > len(times):
                frames = frames.take(asked, axis=1)
            return resampled(frames, problem.grid), errors[:, asked]

        def estimate(initial: np.ndarray, times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
            frames, errors = on_grid(inner, initial, times)
            for member in np.flatnonzero((errors > limit).any(axis=1)):
                doubted = np.flatnonzero(errors[member] > limit)
                for grid in finer_grids:
                    (finer,), (its_errors,) = on_grid(grid, initial[[member]], np.take(times, doubted).tolist())
                    with np.errstate(divide="ignore", invalid="ignore"):
                        gaps = relative_error(frames[member, doubted], finer)
                    errors[member, doubted] = _combined(gaps, its_errors)
                    doubted = doubted[errors[member, doubted] > limit]
                    # The next grid would about halve e. If that cannot clear the member, the solver is needed anyway.
                    if not len(doubted) or not _combined(gaps, its_errors / 2).max() <= limit:
                        break
            return frames, errors

        return estimate

    def _grid(self, problem: FieldProblem) -> int:
        multiple = math.ceil(self.resolution / (_burgers(problem).viscosity * problem.grid) - 1e-9)
        return self.grids.refined(problem.grid * max(1, min(multiple, LARGEST_GRID // problem.grid)))

    def _engine(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        """The engine that stays on the grid of the states that it is given."""
        if self.grids.refinement >= 1:
            return self._plain(trained, problem, step, weights, device)
        viscous = (replace(_burgers(problem), viscosity=_burgers(problem).viscosity * 2**k) for k in range(_ATTEMPTS))
        return _retrying([self._plain(trained, each, step, weights, device) for each in viscous], step)

    def _plain(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        if device == "cuda":
            from shoal.emulators.stepping.networks.network import torch_engine

            return torch_engine(self, trained, problem, step, weights, device)
        rows = weights.get("rows", np.empty(0))
        if rows.shape != (self.pairs, ROW) or rows.dtype != np.float32:
            raise ShoalError("the weights do not fit the network on the card: copy the folder again")
        constants = (_burgers(problem).viscosity, self.courant, self.diffusion, rows)

        def run(initial: np.ndarray, times: Sequence[float]) -> np.ndarray:
            frames = np.empty((len(initial), len(times), *initial.shape[1:]), np.float32)
            for index, states in enumerate(rollout(initial, times, step, lambda q, dt: advance(q, dt, *constants))):
                frames[:, index] = states
            return frames

        return run

    def cost(self, problem: FieldProblem, step: float, until: float) -> float:
        typical_speed, grid, strides = min(0.9 * until**-0.35, 2), self._grid(problem), until / step
        rate = step_rate(typical_speed, _burgers(problem).viscosity, grid, self.courant, self.diffusion)
        return 2.2e-10 * (9 + self.pairs) * grid**2 * (until * rate + strides) + 2e-6 * strides + 2e-9 * problem.grid**2


@dataclass(frozen=True)
class _Configured(StencilArchitecture):
    """A stencil with what is no part of its card."""

    chosen: Grids = field(default_factory=Grids)

    @property
    def grids(self) -> Grids:
        return self.chosen


def _retrying(engines: Sequence[Engine], step: float) -> Engine:
    """The first engine, except that each stride in which a member fails is taken again by the next."""

    def stride(states: np.ndarray, duration: float) -> np.ndarray:
        moved = engines[0](states, [duration])[:, 0]
        for engine in engines[1:]:
            if not (failed := np.isnan(moved[:, 0, 0, 0])).any():
                break
            moved[failed] = engine(states[failed], [duration])[:, 0]
        return moved

    return lambda initial, times: np.stack(list(rollout(initial, times, step, stride)), axis=1)


def _combined(gaps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.sqrt(gaps**2 + gaps * errors + errors**2)


def _burgers(problem: FieldProblem) -> Burgers:
    if not isinstance(problem, Burgers):
        raise ShoalError(f"the stencil is built on Burgers' equation: choose another network for {problem.name}")
    return problem
