"""The model that sends an emulator's doubtful members to the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Status, UserCode, Wrapper, count_of, failures, fill, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.ensemble.running.catalogue import load_reference
from shoal.ensemble.running.checking import Checked
from shoal.ensemble.running.wrappers import varied


@dataclass(frozen=True)
class Guard(Wrapper):
    """Answers as the emulator does, except for members outside its range or for which it fails.

    Those go to the solver, or fail if there is none.
    """

    solver: Model | None

    @property
    def fallback(self) -> Model | None:
        return self.solver

    @property
    def fingerprint(self) -> str:
        """A model with no reference of its own borrows whichever corrects it. That may change while none falls back."""
        own = self.reference and self.solver
        return self.inner.fingerprint + (f", guarded by {own.fingerprint}" if own else "")

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return (*self.inner.user_code, *(self.solver.user_code if self.solver else ()))

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return (self.inner if self._covers(times) else self.solver or self.inner).outputs(times)

    def check(self, times: Sequence[float]) -> None:
        (self.solver or self.inner).check(times)

    def objections(self, inputs: Arrays) -> dict[int, str]:
        """The solver is asked only about the members that the emulator objects to."""
        objections = self.doubts(inputs, ())
        if not (self.solver and objections):
            return objections
        rows = np.array(list(objections))
        return {int(rows[row]): reason for row, reason in self.solver.objections(rows_of(inputs, rows)).items()}

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        count = count_of(inputs)
        rerouted = np.zeros(count, bool)
        rerouted[list(self.doubts(inputs, times))] = True
        if rerouted.all():
            return self._solve(inputs, times)
        # A member far out of range could cost the emulator many steps, so a covered one stands in.
        covered = (
            rows_of(inputs, np.where(rerouted, np.argmin(rerouted), np.arange(count))) if rerouted.any() else inputs
        )
        outputs = self.inner.evaluate(covered, times, device)
        rerouted |= outputs["status"] == Status.FAILED
        if rerouted.any():
            fill(outputs, rerouted, self._solve(rows_of(inputs, rerouted), times))
        return outputs

    def doubts(self, inputs: Arrays, times: Sequence[float]) -> dict[int, str]:
        """The members that are known beforehand to be outside the emulator's range."""
        return self.inner.objections(inputs) if self._covers(times) else dict.fromkeys(range(count_of(inputs)), "")

    def fallback_runs(self, inputs: Arrays, times: Sequence[float]) -> int:
        """How many members are outside the range, or will need the solver for their check."""
        outside = list(self.doubts(inputs, times))
        inside = rows_of(inputs, np.delete(np.arange(count_of(inputs)), outside))
        return len(outside) + self.inner.fallback_runs(inside, times)

    def refuse_rejected(self, inputs: Arrays, times: Sequence[float], outputs: Arrays) -> None:
        """Whoever asks for a guard takes the solver's answers."""

    def _covers(self, times: Sequence[float]) -> bool:
        try:
            self.inner.check(times)
        except ShoalError:
            return False
        return True

    def _solve(self, inputs: Arrays, times: Sequence[float]) -> Arrays:
        outputs = failures(self, times, count_of(inputs))
        if self.solver:
            fill(outputs, slice(None), self.solver.evaluate(inputs, times))
        outputs["status"][outputs["status"] == Status.ANSWERED] = Status.REROUTED_TO_SOLVER
        return outputs


def guarded(model: Model, *, reroute: bool = True, check: bool = True, correction: Model | None = None) -> Model:
    """The model that answers for `model`, in predictions, served requests and studies alike.

    With `check`, its answers are checked if it has a tolerance. With `reroute`, what it cannot answer goes to its
    reference, or else to the `correction` of a user's own function or table.
    """
    answering = varied(model)
    reference = varied(load_reference(model.reference, {}, model.problem)) if model.reference else None
    if check and reference and model.tolerance:
        estimating = model.estimating()
        answering = Checked(varied(estimating or model), answering, reference, model.tolerance, every=not estimating)
    if reroute and (reference or model.known_errors or (correction and model.problem.is_free)):
        return Guard(answering, reference or correction)
    return answering
