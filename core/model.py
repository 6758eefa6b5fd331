"""The protocol that networks, solvers and wrappers of both share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol

import numpy as np

from shoal.core.problem import Arrays, Problem, Variable

Device = Literal["cpu", "cuda"]


class Status(IntEnum):
    PENDING = -1
    ANSWERED = 0
    REROUTED_TO_SOLVER = 1
    FAILED = 2


# The attributes by which the CF conventions describe a status.
STATUS_FLAGS = {
    "flag_values": [int(status) for status in Status],
    "flag_meanings": " ".join(status.name.lower() for status in Status),
}


@dataclass(frozen=True)
class Needs:
    """Whether a model can use a GPU, the CPUs that one evaluation occupies, and the seconds that it takes to begin."""

    gpu: bool = False
    cpus: int = 1
    overhead: float = 0.0


class UserCode(Protocol):
    """Code whose answers may rest on more than its fingerprint: on files that it reads as it runs."""

    fingerprint: str
    # The hash of each file that it has read in this process, and a count that rises whenever it answers.
    files: dict[str, str | None]
    answered: int

    def has_changed(self, name: str, digest: str) -> bool:
        """Whether one of an earlier run's `files` now holds something else."""

    def may_have_changed(self, files: Mapping[str, str], since: float) -> bool:
        """Whether anything else that it could read has changed since that time."""


class Model(Protocol):
    """A model is small and picklable. It builds kernels and moves weights to a device on first use."""

    @property
    def name(self) -> str: ...

    @property
    def problem(self) -> Problem: ...

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the answers would."""

    @property
    def needs(self) -> Needs: ...

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        """The users' functions that it runs."""

    @property
    def method(self) -> str:
        """How it answers, in a few words."""

    @property
    def scope(self) -> str:
        """What the model covers, in words."""

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        """Those of its problem's outputs that it gives."""

    def cost(self, times: Sequence[float]) -> float:
        """Nominal seconds per member on one core. It is a formula, so that shard layouts repeat."""

    def check(self, times: Sequence[float]) -> None:
        """Raise ShoalError unless the model covers its problem's settings and these times, if there are any."""

    def objections(self, inputs: Arrays) -> dict[int, str]:
        """The members that lie outside the model's range, each with the reason."""

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        """Its outputs and a `status`, for every member, in range or not. A `reason` may say why some have failed."""


class Unrestricted:
    """The parts of a model that gives all its problem's outputs, for any input, on one CPU."""

    problem: Problem

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return ()

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return {name: v for name, v in self.problem.outputs.items() if times or "time" not in v.dims}

    def check(self, times: Sequence[float]) -> None:
        pass

    def objections(self, inputs: Arrays) -> dict[int, str]:
        return {}


@dataclass(frozen=True)
class Wrapper:
    """A model that is `inner` in all that a subclass leaves alone."""

    inner: Model

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def problem(self) -> Problem:
        return self.inner.problem

    @property
    def fingerprint(self) -> str:
        return self.inner.fingerprint

    @property
    def needs(self) -> Needs:
        return self.inner.needs

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return self.inner.user_code

    @property
    def method(self) -> str:
        return self.inner.method

    @property
    def scope(self) -> str:
        return self.inner.scope

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return self.inner.outputs(times)

    def cost(self, times: Sequence[float]) -> float:
        return self.inner.cost(times)

    def check(self, times: Sequence[float]) -> None:
        self.inner.check(times)

    def objections(self, inputs: Arrays) -> dict[int, str]:
        return self.inner.objections(inputs)

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        return self.inner.evaluate(inputs, times, device)


def count_of(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def rows_of(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def failures(model: Model, times: Sequence[float], count: int) -> Arrays:
    """The outputs of members that have failed, to be overwritten by those that do not."""
    coordinates = model.problem.coordinates(times)
    outputs = {
        name: np.full((count, *variable.shape(coordinates)), 0 if variable.is_flag else np.nan, variable.dtype)
        for name, variable in model.outputs(times).items()
    }
    return outputs | {"status": np.full(count, Status.FAILED, np.int8)}


def fill(outputs: Arrays, rows: np.ndarray | slice, answers: Arrays) -> None:
    """Write `answers` into those rows. A member's earlier reason stays, unless it gets another."""
    for name in outputs.keys() - {"reason"}:
        outputs[name][rows] = answers[name]
    if "reason" in answers:
        reasons = _reasons(outputs)
        reasons[rows] = np.where(answers["reason"] == "", reasons[rows], answers["reason"])


def fail(outputs: Arrays, rows: np.ndarray | slice, reason: str) -> None:
    for values in outputs.values():
        if values.dtype.kind == "f":
            values[rows] = np.nan
    outputs["status"][rows], _reasons(outputs)[rows] = Status.FAILED, reason


def explain_failures(model: Model, inputs: Arrays, outputs: Arrays) -> Arrays:
    """`outputs`, in which every failed member has a reason: its own, or else the model's objection to it."""
    if len(failed := np.flatnonzero(outputs["status"] == Status.FAILED)):
        reasons = _reasons(outputs)
        if len(rows := failed[reasons[failed] == ""]):
            objections = model.objections(rows_of(inputs, rows))
            reasons[rows] = [objections.get(row, f"{model.name} gave no finite answer") for row in range(len(rows))]
    return outputs


def _reasons(outputs: Arrays) -> np.ndarray:
    """They are made only once a member needs one, as text would slow a cheap model down."""
    if "reason" in outputs:
        return outputs["reason"]
    return outputs.setdefault("reason", np.full(len(outputs["status"]), "", object))
