"""How users' files describe an uncertain input."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, StrictInt

from shoal.core.distributions import Choice, Distribution, Named, Uniform
from shoal.core.errors import ShoalError, suggestion
from shoal.core.problem import Problem
from shoal.core.settings import check
from shoal.ensemble.io.inputs import check_array, check_inputs, read_arrays
from shoal.ensemble.sampling.draws import Listed
from shoal.ensemble.spec.documents import Document
from shoal.physics.fields import FieldProblem
from shoal.physics.heat import Heat, Hills, Noise
from shoal.physics.random_fields import FourierStates, PerturbedState

_LONGEST_GRID = 10**7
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
            given = read_arrays(base / Path(given).expanduser(), problem)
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


class _Interval(Document):
    low: float
    high: float

    def model_post_init(self, _: Any) -> None:
        if self.low >= self.high:
            raise ValueError(f"it runs from {self.low:g} to {self.high:g}: give a low below high")


class _Uniform(_Interval):
    def build(self, written: dict[str, Any]) -> Distribution:
        return Uniform(self.low, self.high)


class _Normal(Document):
    mean: float = 0.0
    std: PositiveFloat

    def build(self, written: dict[str, Any]) -> Distribution:
        return Named("norm", {"loc": self.mean, "scale": self.std}, written)


class _Truncated(_Normal, _Interval):
    def build(self, written: dict[str, Any]) -> Distribution:
        ends = {"a": (self.low - self.mean) / self.std, "b": (self.high - self.mean) / self.std}
        return Named("truncnorm", {"loc": self.mean, "scale": self.std, **ends}, written)


class _LogNormal(Document):
    median: PositiveFloat
    sigma: PositiveFloat

    def build(self, written: dict[str, Any]) -> Distribution:
        return Named("lognorm", {"s": self.sigma, "scale": self.median}, written)


class _Choice(Document):
    values: tuple[StrictInt | float, ...] = Field(min_length=1)
    weights: tuple[NonNegativeFloat, ...] | None = None

    def build(self, written: dict[str, Any]) -> Distribution:
        if self.weights is not None and (len(self.weights) != len(self.values) or not any(self.weights)):
            raise ShoalError(f"a choice has {len(self.values)} values: give as many weights, not all 0")
        return Choice(self.values, self.weights)


class _Grid(Document):
    values: tuple[StrictInt | float, ...] = ()
    low: StrictInt | float = 0
    high: StrictInt | float = 0
    step: StrictInt | float = 0

    def build(self, written: dict[str, Any]) -> Listed:
        if bool(self.values) == (self.step > 0 and 0 < (self.high - self.low) / self.step <= _LONGEST_GRID):
            raise ShoalError(
                "a grid needs either 'values', or 'low', a greater 'high' and a 'step' that gives up to 10⁷"
            )
        steps = np.arange(0 if self.values else math.floor((self.high - self.low) / self.step + 1e-9) + 1)
        digits = 12 - math.floor(math.log10(self.step or 1))
        return Listed(np.array(self.values) if self.values else np.round(self.low + self.step * steps, digits))


_NUMBERS: dict[str, type[_Uniform | _Normal | _LogNormal | _Choice | _Grid]] = {
    "uniform": _Uniform,
    "normal": _Normal,
    "truncated_normal": _Truncated,
    "lognormal": _LogNormal,
    "choice": _Choice,
    "grid": _Grid,
}


def is_grid(spec: Any) -> bool:
    return isinstance(spec, Mapping) and spec.get("distribution") == "grid"


def build_input(problem: Problem, name: str, spec: Any, base: Path, where: str) -> Distribution | Listed:
    """A distribution's keys; or a number, a list or an array, with one value or one for each member."""
    variable = problem.inputs.get(name)
    if not isinstance(spec, Mapping):
        return Listed(check_array(problem, name, spec))
    if variable and variable.is_field:
        return check(cast(Any, Uncertain), spec, where).build(cast(FieldProblem, problem), base)
    if variable and variable.dims:
        raise ShoalError(f"{where}: '{name}' is an array: give a file or a list of its members")
    keys = {key: value for key, value in spec.items() if key != "distribution"}
    if (kind := str(spec.get("distribution", ""))) not in _NUMBERS:
        return _from_scipy(kind, keys, where)
    checked = check(_NUMBERS[kind], keys, where)
    return checked.build({"distribution": kind, **checked.model_dump()})


def _from_scipy(kind: str, keys: dict[str, Any], where: str) -> Distribution:
    from scipy import stats

    name = kind.removeprefix("scipy.stats.")
    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise ShoalError(
            f"{where}: there is no distribution '{kind}' here or in scipy.stats: {suggestion(kind, _NUMBERS)}"
        )
    parameters = check(dict[str, float], keys, where)
    takes = f"{family.shapes}, " * bool(family.shapes) + "loc" + ", scale" * isinstance(family, stats.rv_continuous)
    try:
        valid = np.isfinite(family.ppf(0.5, **parameters))
    except TypeError:
        valid = False
    if not valid:
        raise ShoalError(f"{where}: scipy.stats.{name} cannot have {parameters}: give valid {takes}")
    return Named(name, parameters, {"distribution": f"scipy.stats.{name}", **parameters})
