"""Models that let others take uncertain settings or several variants of each member, and pair one with its solver."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import (
    Device,
    Model,
    Needs,
    Status,
    Trial,
    UserCode,
    Wrapper,
    count_of,
    fail,
    failures,
    fill,
    rows_of,
)
from shoal.core.problem import Arrays, Variable
from shoal.ensemble.sampling.points import Axis


def varied(model: Model) -> Model:
    """`model`, taking any of its problem's uncertain settings as one more input."""
    return _Varied(model) if model.settings_taken is None else model


class _Varied(Wrapper):
    settings_taken: ClassVar[tuple[str, ...]] = ()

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
            return self._sound(self.inner.evaluate(inputs, times, device), count_of(inputs), times)
        outputs = failures(self, times, count_of(inputs))
        for rows, settings, rest in self._groups(inputs):
            try:
                model = self._with(settings)
            except ShoalError as error:  # an impossible setting, such as a negative viscosity
                fail(outputs, rows, str(error))
            else:
                fill(outputs, rows, self._sound(model.evaluate(rest, times, device), len(rows), times))
        return outputs

    def _sound(self, outputs: Arrays, count: int, times: Sequence[float]) -> Arrays:
        """With the shapes that the problem declares. Just the members that lack an output have the status FAILED."""
        variables, coordinates = self.outputs(times), self.problem.coordinates(times)
        for name, shape in ({"status": ()} | {n: v.shape(coordinates) for n, v in variables.items()}).items():
            if np.shape(outputs.get(name, ())) != (count, *shape):
                raise ShoalError(f"{self.name} gives no '{name}' of the shape {(count, *shape)}: mend its `evaluate`")
        numbers = [name for name, variable in variables.items() if not variable.is_flag]
        missing = {name: ~np.isfinite(outputs[name]).reshape(count, -1).all(axis=1) for name in numbers}
        lacking = np.any(list(missing.values()), axis=0)
        if (failed := lacking | (outputs["status"] == Status.FAILED)).any():
            outputs = {name: values.copy() for name, values in outputs.items()}  # some may be views of the inputs
            for name in numbers:
                outputs[name][missing[name] | (failed & ~lacking)] = np.nan
            outputs["status"][failed] = Status.FAILED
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
        return self.inner.for_problem(dataclasses.replace(self.problem, **settings))


@dataclass(frozen=True)
class Adjusted(Wrapper):
    """A model whose problem differs from the study's in some `settings`, which its fingerprint then has to tell."""

    settings: Mapping[str, Any]

    @property
    def fingerprint(self) -> str:
        return f"{self.inner.fingerprint}, with {json.dumps(self.settings, sort_keys=True, default=str)}"

    def bind(self, trial: Trial) -> Model:
        return self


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
        return {row // self.axis.length: why for row, why in self.inner.objections(self._flatten(inputs)).items()}

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        flat = self.inner.evaluate(self._flatten(inputs), times, device)
        outputs = {name: values.reshape(-1, self.axis.length, *values.shape[1:]) for name, values in flat.items()}
        return outputs | {name: outputs[name].max(axis=1) for name in ("status", "reason") if name in outputs}

    def fallback_runs(self, inputs: Arrays, times: Sequence[float]) -> int:
        return self.inner.fallback_runs(self._flatten(inputs), times)

    def _flatten(self, inputs: Arrays) -> Arrays:
        return {
            name: values.reshape(-1, *values.shape[2:])
            if name in self.axis.inputs
            else values.repeat(self.axis.length, 0)
            for name, values in inputs.items()
        }


def between_name(name: str, place: int) -> str:
    """That of an output of one of the models `between` a pair."""
    return f"{name}_between_{place + 1}"


@dataclass(frozen=True)
class Paired(Wrapper):
    """Gives each output `q`, and as `q_error` how far it lies above the solver's. Without `fields`, quantities only.

    The models `between` them on a ladder give their own answers too. Where the solver fails, `q` stands.
    """

    solver: Model
    fields: bool = True
    between: tuple[Model, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.inner.name} with {self.solver.name}"

    @property
    def fingerprint(self) -> str:
        rungs = "".join(f", by way of {model.fingerprint}" for model in self.between)
        return f"{self.inner.fingerprint}, less {self.solver.fingerprint}{rungs}"

    @property
    def needs(self) -> Needs:
        cpus = max(model.needs.cpus for model in (self.inner, *self.between, self.solver))
        return dataclasses.replace(self.solver.needs, gpu=self.inner.needs.gpu, cpus=cpus)

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return tuple(code for model in (self.inner, *self.between, self.solver) for code in model.user_code)

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        given = self.inner.outputs(times).items()
        own = {name: v for name, v in given if not v.is_flag and (self.fields or not v.is_field)}
        errors = {f"{n}_error": dataclasses.replace(v, description=f"error in {n}") for n, v in own.items()}
        return own | errors | {between_name(n, place): v for place in range(len(self.between)) for n, v in own.items()}

    def cost(self, times: Sequence[float]) -> float:
        return sum(model.cost(times) for model in (self.inner, *self.between, self.solver))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        answers = self.inner.evaluate(inputs, times, device)
        status, fallback = answers["status"], self.inner.fallback
        solved = (status != Status.ANSWERED) & bool(fallback and fallback.fingerprint == self.solver.fingerprint)
        variables = self.outputs(times)
        names = [name for name in self.inner.outputs(times) if name in variables]
        truth = {name: answers[name].copy() for name in (*names, "status", "reason") if name in answers}
        if not solved.all():
            fill(truth, ~solved, self.solver.evaluate(rows_of(inputs, ~solved), times))
        outputs = {name: answers[name] for name in names} | {f"{n}_error": answers[n] - truth[n] for n in names}
        failed = truth["status"] == Status.FAILED
        for place, model in enumerate(self.between):
            own = model.evaluate(inputs, times, device)
            outputs |= {between_name(name, place): own[name] for name in names}
            failed |= own["status"] == Status.FAILED
        outputs = {name: values.astype(variables[name].dtype, copy=False) for name, values in outputs.items()}
        outputs["status"] = np.where(failed, np.int8(Status.FAILED), status)
        return outputs | ({"reason": truth["reason"]} if "reason" in truth else {})
