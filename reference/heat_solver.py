"""`heat/solver`: the exact series of the sampled state, by fast transforms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import fft, special

from shoal.core.model import Device, Model
from shoal.core.problem import Arrays
from shoal.physics.fields import answer
from shoal.physics.heat import Heat


@dataclass(frozen=True)
class HeatSolver(Model):
    """Each mode follows û(t) = û(0) e^(−λt) + f̂ (1 − e^(−λt)) / λ, with λ = α |k|²."""

    problem: Heat

    name: ClassVar[str] = "heat/solver"
    method: ClassVar[str] = "exact sine or Fourier series"
    scope: ClassVar[str] = "any time, setting and state"

    def cost(self, times: Sequence[float]) -> float:
        return 1.5e-8 * self.problem.grid**2 * (1 + len(times))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        n, forcing = self.problem.grid, self.problem.forcing()
        if self.problem.periodic:
            k = 2 * np.pi * fft.fftfreq(n, 1 / n)
            squares = np.add.outer(k**2, k[: n // 2 + 1] ** 2)
        else:
            k = np.pi * np.arange(1, n + 1)
            squares = np.add.outer(k**2, k**2)
        time = np.reshape(times, (-1, 1, 1, 1))
        exponents = -self.problem.diffusivity * squares * time
        modes = self._transform(inputs["initial"].astype(float))[:, np.newaxis] * np.exp(exponents)
        if forcing is not None:
            modes += self._transform(forcing) * time * special.exprel(exponents)
        frames = fft.irfft2(modes, (n, n)) if self.problem.periodic else fft.idstn(modes, 1, axes=(-2, -1))
        return answer(self.problem, frames.astype(np.float32))

    def _transform(self, fields: np.ndarray) -> np.ndarray:
        return fft.rfft2(fields) if self.problem.periodic else fft.dstn(fields, 1, axes=(-2, -1))
