"""The check of an emulator's answers, which `predict`, serving and studies share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Status, Wrapper, count_of, fill, rows_of
from shoal.core.problem import Arrays
from shoal.ensemble.io.inputs import name_members
from shoal.physics.measures import relative_error

# The share of members that the estimate does not clear is found by running the emulator on up to this many.
_MOST_TRIED = 32
# Raise this with any change to which answers are accepted.
_REVISION = 2
# The solver errs most on just the states that an estimate doubts, so there it is given a wider margin.
_DOUBTED_SHARE = 0.9


@dataclass(frozen=True)
class Checked(Wrapper):
    """Gives the solver's answer in place of one that errs by more than `limit` at any time.

    The solver is run on the members that the emulator's own estimate does not clear, or on `every` one.
    """

    emulator: Model
    solver: Model
    allowed: float
    every: bool

    @property
    def fingerprint(self) -> str:
        return f"{self.inner.fingerprint}, checked by revision {_REVISION}"

    @property
    def limit(self) -> float:
        return self.allowed * (1 if self.every else _DOUBTED_SHARE)

    @property
    def fallback(self) -> Model:
        return self.solver

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        outputs = self.inner.evaluate(inputs, times, device)
        status = outputs["status"]
        rows = np.flatnonzero(status == (Status.ANSWERED if self.every else Status.PENDING))
        if len(rows):
            solved = self.solver.evaluate(rows_of(inputs, rows), times)
            wrong = ~(self._errors(rows_of(outputs, rows), solved, times) <= self.limit).all(axis=1)
            solved["status"][solved["status"] == Status.ANSWERED] = Status.REROUTED_TO_SOLVER
            status[rows] = Status.ANSWERED
            fill(outputs, rows[wrong], rows_of(solved, wrong))
        return outputs

    def fallback_runs(self, inputs: Arrays, times: Sequence[float]) -> int:
        """About how many members need the solver. Where it costs less than the emulator, they are not counted."""
        count, whole = count_of(inputs), self.problem.default_times
        if self.every or not count:
            return count if self.solver.cost(whole) > self.cost(whole) else 0
        tried = rows_of(inputs, np.arange(0, count, math.ceil(count / _MOST_TRIED)))
        return round(count * (self.inner.evaluate(tried, times)["status"] == Status.PENDING).mean())

    def refuse_rejected(self, inputs: Arrays, times: Sequence[float], outputs: Arrays) -> None:
        """Raise ShoalError if any of the `outputs` of `evaluate` is the solver's."""
        rejected = np.flatnonzero(outputs["status"] == Status.REROUTED_TO_SOLVER)
        if len(rejected):
            own = self.emulator.evaluate(rows_of(inputs, rejected[:1]), times)
            (errors,) = self._errors(own, rows_of(outputs, rejected[:1]), times)
            first = int(np.argmax(errors > self.limit))
            raise ShoalError(
                f"{self.name} is too far off on {name_members(rejected.tolist())} (member {rejected[0]}: its error at "
                f"t = {times[first]:g} is {errors[first]:.3g}, over the {self.limit:.3g} that its card "
                "allows); --fallback (fallback=True) uses the solver there"
            )

    def _errors(self, answers: Arrays, solved: Arrays, times: Sequence[float]) -> np.ndarray:
        """Relative errors as (member, time). An answer of zero where the solver has zero is exact."""
        components = [name for name, variable in self.outputs(times).items() if variable.is_field]
        ours, theirs = (np.stack([given[name] for name in components], 2, dtype=float) for given in (answers, solved))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((ours == theirs).all(axis=(2, 3, 4)), 0, relative_error(ours, theirs))
