"""The model that sends an emulator's doubtful members to the solver."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shoal.ensemble.catalogue import SOLVERS, solver_for
from shoal.physics.errors import ShoalError
from shoal.physics.model import Device, Model, Status
from shoal.physics.problem import Arrays, Problem


@dataclass(frozen=True)
class Guard:
    """Answers as `emulator` does, except for members outside its range or for which it fails."""

    emulator: Model
    solver: Model

    @property
    def name(self) -> str:
        return self.emulator.name

    @property
    def problem(self) -> Problem:
        return self.emulator.problem

    @property
    def fingerprint(self) -> str:
        return f"{self.emulator.fingerprint}, guarded by {self.solver.fingerprint}"

    @property
    def uses_gpu(self) -> bool:
        return self.emulator.uses_gpu

    @property
    def method(self) -> str:
        return f"{self.emulator.method}, or else {self.solver.method}"

    @property
    def scope(self) -> str:
        return self.solver.scope

    def cost(self, times: Sequence[float]) -> float:
        return self.emulator.cost(times)

    def check(self, times: Sequence[float]) -> None:
        self.solver.check(times)

    def objections(self, inputs: Arrays) -> dict[int, str]:
        return self.solver.objections(inputs)

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        count = len(next(iter(inputs.values())))
        rerouted = np.zeros(count, bool)
        try:
            self.emulator.check(times)
            rerouted[list(self.emulator.objections(inputs))] = True
        except ShoalError:
            rerouted[:] = True
        if rerouted.all():
            return self._solve(inputs, times)
        if rerouted.any():
            # A member far out of range could cost the emulator many steps, so a covered one stands in.
            stand_ins = np.where(rerouted, np.argmin(rerouted), np.arange(count))
            outputs = self.emulator.evaluate(_rows(inputs, stand_ins), times, device)
        else:
            outputs = self.emulator.evaluate(inputs, times, device)
        rerouted |= outputs["status"] == Status.FAILED
        if rerouted.any():
            for name, values in self._solve(_rows(inputs, rerouted), times).items():
                outputs[name][rerouted] = values
        return outputs

    def _solve(self, inputs: Arrays, times: Sequence[float]) -> Arrays:
        outputs = self.solver.evaluate(inputs, times)
        outputs["status"][outputs["status"] == Status.ANSWERED] = Status.REROUTED_TO_SOLVER
        return outputs


def _rows(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def guarded(model: Model) -> Model:
    return model if model.name in SOLVERS else Guard(model, solver_for(model.problem))
