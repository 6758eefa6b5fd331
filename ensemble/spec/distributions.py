"""How users' files describe an uncertain input."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PlainSerializer, PositiveFloat, StrictInt, WrapValidator

from shoal.core.distributions import Choice, Distribution, Uniform
from shoal.core.errors import ShoalError
from shoal.core.problem import Problem
from shoal.core.settings import check
from shoal.ensemble.io.inputs import check_inputs, read_arrays
from shoal.ensemble.sampling.draws import Listed
from shoal.ensemble.spec.documents import Document
from shoal.ensemble.spec.random_field import RandomField
from shoal.ensemble.spec.scipy_inputs import from_family, from_name, from_object, is_scipy
from shoal.physics.fields import FieldProblem
from shoal.physics.heat import Heat, Hills, Noise
from shoal.physics.random_fields import FourierStates, PerturbedState

_LONGEST_GRID = 10**7
_NUMERAL = re.compile(r"[+-]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MISTYPED = re.compile(r"[+-]?(?:[\dO]*[.,]\d|\d[\d.]*[Ol][\dOl.]*$)")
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
    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        return Uniform(self.low, self.high)


class _Normal(Document):
    mean: float = 0.0
    std: PositiveFloat

    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        return from_family("norm", {"loc": self.mean, "scale": self.std}, written)


class _Truncated(_Normal):
    """An end that is left out, or infinite, is open."""

    low: Annotated[float | None, BeforeValidator(lambda end: None if end == -math.inf else end)] = None
    high: Annotated[float | None, BeforeValidator(lambda end: None if end == math.inf else end)] = None

    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        if self.low is None and self.high is None:
            raise ShoalError("it is truncated nowhere: give low, high or both")
        if low >= high:
            raise ShoalError(f"it runs from {low:g} to {high:g}: give a low below high")
        ends = {"a": (low - self.mean) / self.std, "b": (high - self.mean) / self.std}
        return from_family("truncnorm", {"loc": self.mean, "scale": self.std, **ends}, written)


class _LogNormal(Document):
    median: PositiveFloat | None = None
    sigma: PositiveFloat | None = None
    mean: PositiveFloat | None = None
    std: PositiveFloat | None = None

    def median_and_sigma(self) -> tuple[float, float]:
        if self.median and self.sigma and not (self.mean or self.std):
            return self.median, self.sigma
        if self.mean and self.std and not (self.median or self.sigma):
            variance = math.log1p((self.std / self.mean) ** 2)
            return self.mean * math.exp(-variance / 2), math.sqrt(variance)
        raise ShoalError("give either 'median' and the 'sigma' of the logarithm, or its own 'mean' and 'std'")

    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        median, sigma = self.median_and_sigma()
        return from_family("lognorm", {"s": sigma, "scale": median}, written)


class _NormalField(RandomField, _Normal):
    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        return self.field(self.mean, self.std, False, base)


class _LogNormalField(RandomField, _LogNormal):
    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        median, sigma = self.median_and_sigma()
        return self.field(math.log(median), sigma, True, base)


def mistyped_number(values: Sequence[Any]) -> str:
    """A message if the only words among numbers are nearly numbers too, as `0.3O` is."""
    words = [value for value in values if isinstance(value, str) and not _NUMERAL.fullmatch(value)]
    if words and all(map(_MISTYPED.match, words)) and not all(isinstance(value, str) for value in values):
        return f"'{words[0]}' is no number, and others are: mend it, or put every value in quotes"
    return ""


def _numbers_or_words(given: Any, as_numbers: Callable[[Any], Any]) -> Any:
    """All are words if any is. A number in quotes is a number, unless it is a code such as `007`."""
    listed = list(given) if isinstance(given, list | tuple | np.ndarray) else []
    if not any(isinstance(value, str) and not _NUMERAL.fullmatch(value) for value in listed):
        return as_numbers(given)
    if not all(isinstance(value, str | int | float) for value in listed):
        raise ValueError("it holds something that is neither a word nor a number: put each word in quotes")
    if slip := mistyped_number(listed):
        raise ValueError(slip)
    return tuple(map(str, listed))


_Values = Annotated[tuple[StrictInt | float, ...], WrapValidator(_numbers_or_words), PlainSerializer(tuple)]


class _Choice(Document):
    values: _Values
    weights: tuple[NonNegativeFloat, ...] | None = None

    def build(self, written: dict[str, Any], base: Path) -> Distribution:
        if not self.values:
            raise ShoalError("a choice has no values: give at least 1")
        if self.weights is not None and (len(self.weights) != len(self.values) or not any(self.weights)):
            raise ShoalError(f"a choice has {len(self.values)} values: give as many weights, not all 0")
        return Choice(self.values, self.weights)


class _Grid(Document):
    values: _Values = ()
    low: StrictInt | float = 0
    high: StrictInt | float = 0
    step: StrictInt | float = 0

    def build(self, written: dict[str, Any], base: Path) -> Listed:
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
    "gaussian_field": _NormalField,
    "lognormal_field": _LogNormalField,
}


def is_grid(spec: Any) -> bool:
    return isinstance(spec, Mapping) and spec.get("distribution") == "grid"


def is_distribution(spec: Any) -> bool:
    return isinstance(spec, Mapping) or is_scipy(spec)


def build_distribution(problem: Problem, name: str, spec: Any, base: Path, where: str) -> Distribution | Listed:
    """From a distribution's keys, or from SciPy's object."""
    if is_scipy(spec):
        return from_object(spec, where)
    if (variable := problem.inputs.get(name)) and variable.is_field:
        return check(cast(Any, Uncertain), spec, where).build(cast(FieldProblem, problem), base)
    keys = {key: value for key, value in spec.items() if key != "distribution"}
    if (kind := str(spec.get("distribution", ""))) not in _NUMBERS:
        return from_name(kind, keys, where, _NUMBERS)
    checked = check(_NUMBERS[kind], keys, where)
    try:
        return checked.build({"distribution": kind, **checked.model_dump(exclude_none=True)}, base)
    except ShoalError as error:
        raise ShoalError(f"{where}: {error}") from None
