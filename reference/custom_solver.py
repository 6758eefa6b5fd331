"""The solver of a user's own equation: the method of lines, with SciPy's adaptive Runge-Kutta steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.integrate import solve_ivp

from shoal.core.model import Device, Model
from shoal.core.problem import Arrays
from shoal.physics.custom import CustomEquation
from shoal.physics.fields import answer
from shoal.physics.periodic import resample
from shoal.physics.schemes import Scheme

_MOST_EVALUATIONS = 200_000


@dataclass(frozen=True)
class CustomSolver(Model):
    """`refinement` multiplies the points per side."""

    problem: CustomEquation
    refinement: Annotated[int, Field(ge=1, le=8)] = 1
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 1e-5

    method: ClassVar[str] = "sixth-order finite differences"
    scope: ClassVar[str] = "states that its grid resolves"

    @property
    def name(self) -> str:
        return f"{self.problem.name}/solver"

    @property
    def fingerprint(self) -> str:
        equation = f"{self.problem.source} {self.problem.equation_hash}"
        return f"{self.name} {equation}, refinement {self.refinement}, tolerance {self.tolerance:g}"

    def cost(self, times: Sequence[float]) -> float:
        return 2e-5 * (self.problem.grid * self.refinement) ** 2 * max(times[-1], 0.1)

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        return answer(self.problem, np.array([self._solve(state, times) for state in inputs["initial"]], np.float32))

    def _solve(self, initial: np.ndarray, times: Sequence[float]) -> np.ndarray:
        """NaN, if the state blows up or is too stiff."""
        fine, calls = replace(self.problem, grid=self.problem.grid * self.refinement), iter(range(_MOST_EVALUATIONS))
        start = resample(initial, fine.grid).astype(float)

        def rates(time: float, state: np.ndarray) -> np.ndarray:
            next(calls)
            return Scheme("high_order").tendency(fine, torch.from_numpy(state).view(start.shape)).numpy().ravel()

        frames, precision = np.full((len(times), *start.shape), np.nan), self.tolerance * (np.abs(start).max() or 1)
        try:
            with np.errstate(all="ignore"):
                path = solve_ivp(
                    rates, (0, times[-1] + 1e-9), start.ravel(), t_eval=times, rtol=self.tolerance, atol=precision
                )
            if path.success:
                frames = path.y.T.reshape(frames.shape)
        except StopIteration:
            pass
        return frames[..., :: self.refinement, :: self.refinement]
