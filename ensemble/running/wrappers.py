"""Models that let others take uncertain settings, and several variants of each member."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Wrapper, count_of, fail, failures, fill, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.emulators.regression.emulator import RegressionEmulator
from shoal.ensemble.sampling.draws import Axis


def varied(model: Model) -> Model:
    """`model`, taking any of its problem's uncertain settings as one more input."""
    return model if isinstance(model, RegressionEmulator | _Varied) else _Varied(model)


class _Varied(Wrapper):
    def objections(self, inputs: Arrays) -> dict[int, str]:
        if not inputs.keys() & self.problem.uncertain:
            return self.inner.objections(inputs)
        found: dict[int, str] = {}
        for rows, settings, rest in self._groups(inputs):
            try:
                model = self._with(settings)
                model.check(())
                found |= {int(rows[row]): reason for row, reason in model.objections(rest).items()}
            except ShoalError as error:
                found |= dict.fromkeys(rows.tolist(), str(error).split(": ")[0])
        return dict(sorted(found.items()))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        if not inputs.keys() & self.problem.uncertain:
            return self.inner.evaluate(inputs, times, device)
        outputs = failures(self, times, count_of(inputs))
        for rows, settings, rest in self._groups(inputs):
            try:
                model = self._with(settings)
            except ShoalError as error:  # an impossible setting, such as a negative viscosity
                fail(outputs, rows, str(error))
            else:
                fill(outputs, rows, model.evaluate(rest, times, device))
        return outputs

    def _groups(self, inputs: Arrays) -> Iterator[tuple[np.ndarray, dict[str, float], Arrays]]:
        """The members that share their settings, those settings, and the members' other inputs."""
        names = [name for name in self.problem.uncertain if name in inputs]
        others = {name: values for name, values in inputs.items() if name not in names}
        table = np.stack([inputs[name] for name in names], axis=1, dtype=float)
        unique, groups, sizes = np.unique(table, axis=0, return_inverse=True, return_counts=True)
        for values, rows in zip(unique, np.split(np.argsort(groups, kind="stable"), sizes.cumsum()), strict=False):
            yield rows, dict(zip(names, values.tolist(), strict=True)), rows_of(others, rows)

    def _with(self, settings: dict[str, float]) -> Model:
        return dataclasses.replace(cast(Any, self.inner), problem=dataclasses.replace(self.problem, **settings))


@dataclass(frozen=True)
class Across(Wrapper):
    """Evaluates each member at every place along `axis`. A member has the worst status of its places."""

    axis: Axis

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        given = self.inner.outputs(times)
        return {name: dataclasses.replace(v, dims=(self.axis.name, *v.dims)) for name, v in given.items()}

    def cost(self, times: Sequence[float]) -> float:
        return self.axis.length * self.inner.cost(times)

    def objections(self, inputs: Arrays) -> dict[int, str]:
        return {row // self.axis.length: why for row, why in self.inner.objections(self.flatten(inputs)).items()}

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        flat = self.inner.evaluate(self.flatten(inputs), times, device)
        outputs = {name: values.reshape(-1, self.axis.length, *values.shape[1:]) for name, values in flat.items()}
        return outputs | {name: outputs[name].max(axis=1) for name in ("status", "reason") if name in outputs}

    def flatten(self, inputs: Arrays) -> Arrays:
        return {
            name: values.reshape(-1, *values.shape[2:])
            if name in self.axis.inputs
            else values.repeat(self.axis.length, 0)
            for name, values in inputs.items()
        }
