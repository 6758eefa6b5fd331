"""The model that sends an emulator's doubtful members to the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.free_problem import FreeProblem
from shoal.core.model import Device, Model, Status, UserCode, Wrapper, count_of, failures, fill, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.emulators.stepping.emulator import SteppingEmulator
from shoal.ensemble.running.checking import Checked, checked
from shoal.ensemble.running.wrappers import varied


@dataclass(frozen=True)
class Guard(Wrapper):
    """Answers as the emulator does, except for members outside its range or for which it fails.

    Those go to the solver, or fail if there is none. `physics` says whether its answers are `Checked`.
    """

    solver: Model | None
    physics: bool

    @property
    def borrowed(self) -> bool:
        """A user's function or table has no solver of its own, and falls back on whichever corrects it."""
        return isinstance(self.problem, FreeProblem)

    @property
    def fingerprint(self) -> str:
        own = None if self.borrowed else self.solver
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

    def solver_runs(self, inputs: Arrays, times: Sequence[float]) -> int:
        """How many members are outside the range, or will need the solver for their check."""
        outside = list(self.doubts(inputs, times))
        inside = rows_of(inputs, np.delete(np.arange(count_of(inputs)), outside))
        return len(outside) + (self.inner.solver_runs(inside, times) if isinstance(self.inner, Checked) else 0)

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


def guarded(model: Model, solver: Model | None, physics: bool) -> Guard:
    inner = checked(model, solver) if physics and solver and isinstance(model, SteppingEmulator) else varied(model)
    return Guard(inner, solver and varied(solver), physics=isinstance(inner, Checked))
