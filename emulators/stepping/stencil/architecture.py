"""The learned stencil's sizes, and its engines."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import Device
from shoal.core.problem import Arrays
from shoal.emulators.stepping.architectures import Engine, Estimator
from shoal.emulators.stepping.stencil.estimate import estimate_errors, with_strides
from shoal.emulators.stepping.stencil.grids import Grids, Stride
from shoal.emulators.stepping.stencil.sweep import ROW, advance, step_rate
from shoal.physics.burgers import Burgers
from shoal.physics.fields import LARGEST_GRID, FieldProblem
from shoal.physics.frames import empty_frames, frames_cost, write_frame
from shoal.physics.measures import relative_error
from shoal.physics.periodic import resample
from shoal.physics.rollout import SAME_TIME, rollout

if TYPE_CHECKING:
    from shoal.emulators.stepping.stencil.module import Stencil

# Each member's (component, x, y) state, on the grid that it is worked on.
States = np.ndarray | list[np.ndarray]
# From the first states and the times, the states at each.
March = Callable[[list[np.ndarray], Sequence[float]], Iterable[States]]

# Adaptive grids allow errors of this size in a hard flow, so a card whose worst is smaller keeps the full grid.
_ADAPTIVE_ERROR = 0.02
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
        adaptive = problem.grid > trained.grid and worst_error >= _ADAPTIVE_ERROR
        grids = Grids(refinement, trained.grid if adaptive else None)
        return _Configured(self.pairs, self.courant, self.diffusion, self.resolution, grids)

    def check(self, problem: FieldProblem) -> None:
        _burgers(problem)

    def build(self, problem: FieldProblem) -> "Stencil":
        from shoal.emulators.stepping.stencil.module import Stencil

        return Stencil(self)

    def engine(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        march = self._march(trained, problem, step, weights, device)

        def run(initial: np.ndarray, times: Sequence[float]) -> np.ndarray:
            return _frames(initial, times, march(self._starts(problem, initial), times))

        return run

    def can_estimate(self, problem: FieldProblem) -> bool:
        return True

    def estimator(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device, limit: float
    ) -> Estimator:
        """Where the estimate from the trajectory is over `limit`, the member is run again on finer grids.

        Up to the full grid, an adaptive stencil takes those runs' frames for its own. Past it they only sharpen the
        estimate. A frame's error is its gap g to a finer run's, plus that one's error e. The two were never seen to
        correlate by more than a half, which gives √(g² + ge + e²). A finer run stops at the last time in doubt.
        """
        viscosity, full = _burgers(problem).viscosity, self._full_grid(problem)
        finer_grids = [grid for grid in (2 * full, 3 * full) if grid <= min(_FINEST / viscosity, LARGEST_GRID)]
        own = self._march(trained, problem, step, weights, device)
        fixed = _Configured(self.pairs, self.courant, self.diffusion)._march(trained, problem, step, weights, device)

        def run(
            march: March, initial: np.ndarray, starts: list[np.ndarray], times: Sequence[float]
        ) -> tuple[np.ndarray, np.ndarray]:
            merged, asked = with_strides(times, step)
            states = marched if isinstance(marched := march(starts, merged), np.ndarray) else list(marched)
            errors = [
                estimate_errors(start, [each[member] for each in states], merged, step, viscosity, problem.grid)
                for member, start in enumerate(starts)
            ]
            wanted = states if len(merged) == len(times) else [states[place] for place in asked]
            return _frames(initial, times, wanted), np.array(errors)[:, asked]

        def rerun(state: np.ndarray, grid: int, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (frames,), (errors,) = run(fixed, state[np.newaxis], [resample(state, grid, low_pass=True)], times.tolist())
            return frames, errors

        def settle(state: np.ndarray, first: int, times: np.ndarray, frames: np.ndarray, errors: np.ndarray) -> None:
            """Rewrite one member's doubted frames and errors."""
            for grid in sorted({min(2 * first, full), full}) if self.grids.trained else ():
                if (doubted := ~(errors <= limit)).any():
                    frames[doubted], errors[doubted] = rerun(state, grid, times[doubted])
            for grid in finer_grids:
                if not (doubted := errors > limit).any():
                    break
                finer, its_errors = rerun(state, grid, times[doubted])
                with np.errstate(divide="ignore", invalid="ignore"):
                    gaps = relative_error(frames[doubted], finer)
                errors[doubted] = _combined(gaps, its_errors)
                # The next grid would about halve e. If that cannot clear the member, the solver is needed anyway.
                if not _combined(gaps, its_errors / 2).max() <= limit:
                    break

        def estimate(initial: np.ndarray, times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
            starts = self._starts(problem, initial)
            frames, errors = run(own, initial, starts, times)
            for member in np.flatnonzero(~(errors <= limit).all(axis=1)):
                settle(initial[member], starts[member].shape[-1], np.array(times), frames[member], errors[member])
            return frames, errors

        return estimate

    def cost(self, problem: FieldProblem, step: float, times: Sequence[float]) -> float:
        """For the problem's usual states, whose speed is about 1.85 / (1 + 4t)."""
        viscosity, n, points = _burgers(problem).viscosity, self._full_grid(problem), 0.0
        strides = max(1, math.ceil(times[-1] / step - SAME_TIME))
        sampled = min(strides, 10)
        for time in (step * strides * k / sampled for k in range(sampled)):
            speed = 1.85 / (1 + 4 * time)
            # Shocks that have formed ask for about a third more points than their speed does.
            n = self.grids.typical(1.3 * speed if time else speed, viscosity, n, first=not time)
            points += n**2 * (1 + step * step_rate(speed, viscosity, n, self.courant, self.diffusion)) / sampled
        return (1.9e-10 * (9 + self.pairs) * points + 3e-6) * strides + frames_cost(problem.grid, len(times))

    def _full_grid(self, problem: FieldProblem) -> int:
        multiple = math.ceil(self.resolution / (_burgers(problem).viscosity * problem.grid) - 1e-9)
        return self.grids.refined(problem.grid * max(1, min(multiple, LARGEST_GRID // problem.grid)))

    def _starts(self, problem: FieldProblem, initial: np.ndarray) -> list[np.ndarray]:
        viscosity, full = _burgers(problem).viscosity, self._full_grid(problem)
        return [self.grids.first(state, viscosity, full) for state in np.ascontiguousarray(initial, np.float32)]

    def _march(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> March:
        viscosity, grids = _burgers(problem).viscosity, self.grids
        if device == "cuda" and grids.refinement >= 1 and not grids.trained:
            # With no choice to make between strides, the states stay on the GPU.
            run = self._module(trained, problem, step, weights)
            return lambda starts, times: run(np.array(starts), times).swapaxes(0, 1)
        attempts = range(1 if grids.refinement >= 1 else _ATTEMPTS)
        viscous = (replace(_burgers(problem), viscosity=viscosity * 2**attempt) for attempt in attempts)
        stride = _first_sound([self._stride(trained, each, step, weights, device) for each in viscous])
        if grids.trained:
            return lambda starts, times: grids.march(starts, times, step, viscosity, stride)
        return lambda starts, times: rollout(np.array(starts), times, step, stride)

    def _stride(self, trained: FieldProblem, problem: Burgers, step: float, weights: Arrays, device: Device) -> Stride:
        if device == "cuda":
            run = self._module(trained, problem, step, weights)
            return lambda states, duration: run(states, [duration])[:, 0]
        rows = weights.get("rows", np.empty(0))
        if rows.shape != (self.pairs, ROW) or rows.dtype != np.float32:
            raise ShoalError("the weights do not fit the network on the card: copy the folder again")
        return lambda states, duration: advance(states, duration, problem.viscosity, self.courant, self.diffusion, rows)

    def _module(self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays) -> Engine:
        from shoal.emulators.stepping.networks.network import torch_engine

        return torch_engine(self, trained, problem, step, weights, "cuda")


@dataclass(frozen=True)
class _Configured(StencilArchitecture):
    """A stencil with what is no part of its card."""

    chosen: Grids = field(default_factory=Grids)

    @property
    def grids(self) -> Grids:
        return self.chosen


def _frames(initial: np.ndarray, times: Sequence[float], marched: Iterable[States]) -> np.ndarray:
    """The states of a march on the problem's grid."""
    if isinstance(marched, np.ndarray) and marched.shape[1:] == initial.shape:
        return marched.swapaxes(0, 1)  # a GPU gives them all at once, so they need no copy
    frames = empty_frames(initial, len(times))
    for index, (time, states) in enumerate(zip(times, marched, strict=True)):
        if time <= SAME_TIME:
            frames[:, index] = initial
        elif isinstance(states, np.ndarray) and states.shape == initial.shape:
            frames[:, index] = states
        else:
            for member, state in enumerate(states):
                write_frame(state, frames[member, index])
    return frames


def _first_sound(attempts: Sequence[Stride]) -> Stride:
    """The first of these strides, which the next takes again for each member that fails in it."""

    def stride(states: np.ndarray, duration: float) -> np.ndarray:
        moved = attempts[0](states, duration)
        for attempt in attempts[1:]:
            if not (failed := np.isnan(moved[:, 0, 0, 0])).any():
                break
            moved[failed] = attempt(states[failed], duration)
        return moved

    return stride


def _combined(gaps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.sqrt(gaps**2 + gaps * errors + errors**2)


def _burgers(problem: FieldProblem) -> Burgers:
    if not isinstance(problem, Burgers):
        raise ShoalError(f"the stencil is built on Burgers' equation: choose another network for {problem.name}")
    return problem
