"""How users' files describe an uncertain input."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from shoal.ensemble.documents import Document
from shoal.ensemble.inputs import check_inputs, read_arrays
from shoal.physics.errors import ShoalError
from shoal.physics.heat import Heat, Hills, Noise
from shoal.physics.problem import Distribution, FieldProblem
from shoal.physics.random_fields import FourierStates, PerturbedState

_Modes = Annotated[int, Field(ge=0, le=31)]


class _Waves(Document):
    coefficients: Literal["normal", "uniform"] = "normal"
    modes: Annotated[tuple[_Modes, _Modes], BeforeValidator(lambda m: (m, m) if np.isscalar(m) else m)] = (4, 4)

    def _states(self, problem: FieldProblem, amplitude: float, offset: float) -> FourierStates:
        if not any(self.modes):
            raise ShoalError("modes is 0 along both axes, which leaves no wave: give at least 1 along one of them")
        if 2 * max(self.modes) >= problem.grid:
            raise ShoalError(f"a grid of {problem.grid} cannot hold {max(self.modes)} modes: ask for fewer modes")
        components = len(problem.components)
        return FourierStates(problem.grid, self.coefficients, self.modes, amplitude, offset, components)


class Fourier(_Waves):
    distribution: Literal["fourier"]
    amplitude: float = Field(2.0, ge=0)
    offset: float = Field(1.0, ge=0)

    def build(self, problem: FieldProblem, base: Path) -> Distribution:
        return self._states(problem, self.amplitude, self.offset)


class Perturbed(_Waves):
    distribution: Literal["perturbed"]
    state: Any = Field(description="a file, or from Python an array")
    scale: float = Field(ge=0)

    def build(self, problem: FieldProblem, base: Path) -> Distribution:
        given = self.state
        if isinstance(given, str | Path):
            given = read_arrays(base / Path(given).expanduser())
        states = check_inputs(problem, given)["initial"]
        if len(states) != 1:
            raise ShoalError(f"'state' holds {len(states)} members: give the one state to perturb")
        return PerturbedState(states[0].copy(), self._states(problem, self.scale, 0.0))


class Hill(Document):
    distribution: Literal["hill"]
    height: float = 1.0
    width: float = Field(0.1, gt=0)
    scatter: float = Field(0.1, ge=0)

    def build(self, problem: FieldProblem, base: Path) -> Distribution:
        if not isinstance(problem, Heat):
            raise ShoalError(f"hills are states of the heat problem: for {problem.name}, use fourier")
        return Hills(problem, self.height, self.width, self.scatter)


class NodeNoise(Document):
    distribution: Literal["noise"]
    low: float = 0.0
    high: float = 1.0

    def build(self, problem: FieldProblem, base: Path) -> Distribution:
        if self.low > self.high:
            raise ShoalError(f"noise runs from {self.low} down to {self.high}: swap low and high")
        return Noise(problem.inputs["initial"].shape(problem.coordinates(())), self.low, self.high)


Uncertain = Annotated[Fourier | Perturbed | Hill | NodeNoise, Field(discriminator="distribution")]
