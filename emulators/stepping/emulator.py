"""A time-stepping network's card, and its weights as a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from shoal.core.errors import OutOfRange, ShoalError
from shoal.core.model import Device, Model, Needs, Status
from shoal.core.problem import Arrays, Variable, settings_of
from shoal.core.residuals import Residuals
from shoal.core.settings import check
from shoal.emulators.folder import Card, Emulator
from shoal.emulators.stepping.architectures import Architecture, Engine, Estimator, load_architecture
from shoal.physics.fields import FieldProblem, answer
from shoal.physics.measures import describe
from shoal.physics.rollout import SAME_TIME
from shoal.physics.schemes import Scheme

# An answer may err by twice the card's worst, less a margin for the error of the solver that it is compared with.
_ALLOWANCE = 1.9
# No error past this is allowed, unless the card's worst is past it too. That needs some margin all the same, as a
# card of format 1 has the worst mean over time.
_LARGE_ERROR, _ROUGH_ALLOWANCE = 0.2, 1.5


@dataclass(frozen=True)
class Range:
    """What the weights were measured on, as closed intervals."""

    until: float
    settings: dict[str, tuple[float, float]]
    states: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class SteppingCard(Card):
    step: float
    # The scheme whose residual was the loss, or None if the problem's solver was the teacher.
    scheme: Scheme | None
    range: Range
    # The mean on the problem's own distribution; then the mean and the worst over the whole range.
    error: float
    range_error: float
    worst_error: float

    kind: ClassVar[str] = "stepping"


@dataclass(frozen=True)
class _Settings:
    refinement: Annotated[float, Field(ge=0.1, le=8)]


@dataclass(frozen=True, eq=False)
class SteppingEmulator(Emulator):
    """With `estimates`, a member whose error may be over `tolerance` is left PENDING, for a solver to decide.

    `refinement` multiplies the points per side that a stencil works on. Below 1 its card's errors do not hold, so it
    claims none and is not checked.
    """

    problem: FieldProblem
    trained: FieldProblem
    card: SteppingCard
    refinement: float = 1.0
    estimates: bool = False
    _engines: dict[Device, Engine] = field(default_factory=dict, init=False)
    _estimators: dict[Device, Estimator] = field(default_factory=dict, init=False)

    needs: ClassVar[Needs] = Needs(gpu=True)
    own_settings: ClassVar[tuple[str, ...]] = ("refinement",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "refinement", check(_Settings, {"refinement": self.refinement}, self.name).refinement)
        if self.refinement != 1:
            _ = self.architecture  # which refuses a refinement that it cannot take

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_engines": {}, "_estimators": {}}

    @cached_property
    def architecture(self) -> Architecture:
        architecture = load_architecture(self.card.network)
        return architecture.configured(self.trained, self.problem, self.card.worst_error, self.refinement)

    @cached_property
    def fingerprint(self) -> str:
        return ", ".join(filter(None, [super().fingerprint, self.architecture.variant]))

    @property
    def known_errors(self) -> Residuals:
        return self.residuals if self.refinement >= 1 else Residuals()

    @property
    def tolerance(self) -> float | None:
        return self._limit if self.refinement >= 1 else None

    @property
    def _limit(self) -> float:
        """The largest relative error that an answer may have, at any one time."""
        worst = self.card.worst_error
        return _ROUGH_ALLOWANCE * worst if worst > _LARGE_ERROR else min(_ALLOWANCE * worst, _LARGE_ERROR)

    @property
    def method(self) -> str:
        loss = f"residual loss ({self.card.scheme})" if self.card.scheme else f"taught by {self.problem.name}/solver"
        return f"{self.card.network['kind']}, {loss}"

    @property
    def scope(self) -> str:
        covered = self.card.range
        steps = "" if self.architecture.any_step else f" in steps of {self.card.step:g}"
        spans = (f"{name} {_span(*limits)}" for name, limits in (covered.settings | covered.states).items())
        return ", ".join([f"t ≤ {covered.until:g}{steps}", *spans])

    def errors(self) -> dict[str, float]:
        return {"": self.card.error} if self.refinement >= 1 else {}

    def estimating(self) -> Model | None:
        return (
            replace(self, estimates=True) if self.tolerance and self.architecture.can_estimate(self.problem) else None
        )

    def coarser(self) -> dict[str, Model]:
        if self.refinement != 1 or not self.architecture.can_estimate(self.problem):
            return {}
        return {f"refinement {share:g}": replace(self, refinement=share) for share in (0.25, 0.5)}

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return self.problem.outputs

    def cost(self, times: Sequence[float]) -> float:
        return self.architecture.cost(self.problem, self.card.step, times)

    def check(self, times: Sequence[float]) -> None:
        """What the weights cannot do at all is refused first, and then what is merely out of range."""
        instead = f"or use {self.problem.name}/solver"
        covered, step, problem = self.card.range, self.card.step, self.problem
        beyond, asked = [], settings_of(problem)
        for name, trained in settings_of(self.trained).items():
            value, (low, high) = asked[name], covered.settings.get(name, (trained, trained))
            if value != trained and not (isinstance(value, int | float) and low <= value <= high):
                beyond.append(f"{self.name} covers {name} {_span(low, high)}, not {value}: change it, {instead}")
                if name not in problem.uncertain and not (name == "grid" and value > high and problem.periodic):
                    raise ShoalError(beyond[-1])
        if times and times[-1] > covered.until + SAME_TIME:
            beyond.append(f"{self.name} covers t ≤ {covered.until:g}, not {times[-1]:g}: ask for less, {instead}")
        for time in () if self.architecture.any_step else times:
            if abs(time - step * round(time / step)) > SAME_TIME:
                raise ShoalError(f"{self.name} steps by {step:g}, past t = {time:g}: ask for multiples, {instead}")
        if beyond:
            raise OutOfRange(beyond[0])

    def objections(self, inputs: Arrays) -> dict[int, str]:
        measures = describe(inputs["initial"], self.trained.grid)
        found = {
            int(member): f"its {name} is {measures[name][member]:.3g}, outside {_span(low, high)}"
            for name, (low, high) in reversed(self.card.range.states.items())
            for member in np.flatnonzero(~((low <= measures[name]) & (measures[name] <= high)))
        }
        return dict(sorted(found.items()))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        arguments = (self.trained, self.problem, self.card.step, self.weights, device)
        if not self.estimates:
            if device not in self._engines:
                self._engines[device] = self.architecture.engine(*arguments)
            return answer(self.problem, self._engines[device](inputs["initial"], times))
        if device not in self._estimators:
            self._estimators[device] = self.architecture.estimator(*arguments, self._limit)
        frames, errors = self._estimators[device](inputs["initial"], times)
        outputs = answer(self.problem, frames)
        doubted = ~(errors <= self._limit).all(axis=1)
        outputs["status"][doubted & (outputs["status"] == Status.ANSWERED)] = Status.PENDING
        return outputs


def _span(low: Any, high: Any) -> str:
    return " to ".join(dict.fromkeys(f"{end:g}" if isinstance(end, float) else str(end) for end in (low, high)))
