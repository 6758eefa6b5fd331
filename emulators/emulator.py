"""Trained weights as a `Model`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from shoal.emulators.designs import Design, Engine, load_design
from shoal.emulators.folder import Card
from shoal.physics.errors import ShoalError
from shoal.physics.measures import describe
from shoal.physics.model import Device, answer
from shoal.physics.problem import Arrays, FieldProblem
from shoal.physics.rollout import SAME_TIME


@dataclass(frozen=True, eq=False)
class Emulator:
    """`problem` is the one to be solved, and `trained` the one that the weights were fitted to."""

    name: str
    problem: FieldProblem
    trained: FieldProblem
    card: Card
    weights: Arrays
    _engines: dict[Device, Engine] = field(default_factory=dict, init=False)

    uses_gpu: ClassVar[bool] = True

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_engines": {}}

    @cached_property
    def design(self) -> Design:
        return load_design(self.card.network)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self.card), sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return f"sha256:{digest.hexdigest()}"

    @property
    def method(self) -> str:
        loss = f"residual loss ({self.card.scheme})" if self.card.scheme else f"taught by {self.problem.name}/solver"
        return f"{self.card.network['kind']}, {loss}"

    @property
    def scope(self) -> str:
        covered = self.card.range
        steps = "" if self.design.any_step else f" in steps of {self.card.step:g}"
        spans = (f"{name} {_span(*limits)}" for name, limits in (covered.settings | covered.states).items())
        return ", ".join([f"t ≤ {covered.until:g}{steps}", *spans])

    def cost(self, times: Sequence[float]) -> float:
        return self.design.cost(self.problem, self.card.step, max(times[-1], self.card.step))

    def check(self, times: Sequence[float]) -> None:
        instead = f"or use {self.problem.name}/solver"
        covered, step = self.card.range, self.card.step
        for name, trained in asdict(self.trained).items():
            value, (low, high) = getattr(self.problem, name), covered.settings.get(name, (trained, trained))
            if not low <= value <= high:
                raise ShoalError(f"{self.name} covers {name} {_span(low, high)}, not {value}: change it, {instead}")
        if times[-1] > covered.until + SAME_TIME:
            raise ShoalError(f"{self.name} covers t ≤ {covered.until:g}, not {times[-1]:g}: ask for less, {instead}")
        for time in () if self.design.any_step else times:
            if abs(time - step * round(time / step)) > SAME_TIME:
                raise ShoalError(f"{self.name} steps by {step:g}, past t = {time:g}: ask for multiples, {instead}")

    def objections(self, inputs: Arrays) -> dict[int, str]:
        measures = describe(inputs["initial"], self.trained.grid)
        found = {
            int(member): f"its {name} is {measures[name][member]:.3g}, outside {_span(low, high)}"
            for name, (low, high) in reversed(self.card.range.states.items())
            for member in np.flatnonzero(~((low <= measures[name]) & (measures[name] <= high)))
        }
        return dict(sorted(found.items()))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        if device not in self._engines:
            self._engines[device] = self.design.engine(self.trained, self.problem, self.card.step, self.weights, device)
        return answer(self.problem, self._engines[device](inputs["initial"], times))


def _span(low: Any, high: Any) -> str:
    return " to ".join(dict.fromkeys(end if isinstance(end, str) else f"{end:g}" for end in (low, high)))
