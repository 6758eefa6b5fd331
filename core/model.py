"""The one kind of thing that Shoal evaluates, and helpers for its batches of members."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, cast

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.layout import Layout
from shoal.core.problem import Arrays, Problem, Variable, as_json
from shoal.core.progress import Report, silent
from shoal.core.residuals import Residuals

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
    """Whether a model can use a GPU, the CPUs that one evaluation occupies, and the seconds that it takes to begin.

    An `external` one runs outside Python, one member at a time, and must have its `gpus` to itself.
    """

    gpu: bool = False
    cpus: int = 1
    overhead: float = 0.0
    gpus: int = 0
    external: bool = False

    @classmethod
    def of_all(cls, needs: Sequence["Needs"]) -> "Needs":
        """What workers need that serve each of these in turn."""
        cpus, gpus = max(need.cpus for need in needs), max(need.gpus for need in needs)
        return cls(any(need.gpu for need in needs), cpus, 0.0, gpus, any(need.external for need in needs))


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


@dataclass(frozen=True)
class Trial:
    """The `count` members that a model is about to answer, of which `take` gives the inputs of any range.

    One member may take `timeout` seconds, and `losses` of a batch may crash or hang. `memory` holds what earlier
    trials have shown, as JSON values, and takes what this one shows. `layouts` label some of the inputs.
    """

    take: Callable[[range], Arrays]
    count: int
    timeout: float = math.inf
    losses: float = math.inf
    memory: dict[str, Any] | None = None
    report: Report = silent
    layouts: Mapping[str, Layout] = field(default_factory=dict)


class Model:
    """A solver, an emulator, a user's function, or a wrapper of one. It is a small frozen dataclass, and picklable.

    A subclass gives `name`, `problem`, `cost` and `evaluate`, and whatever else is not as it is here.
    It builds kernels and moves weights to a device on first use.
    """

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def problem(self) -> Problem: ...

    # Raise it with any change to the code that changes the answers.
    revision: ClassVar[int] = 1

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever the answers to the same problem would: by default, with its own settings."""
        own = {f.name: getattr(self, f.name) for f in fields(cast(Any, self)) if f.name != "problem"}
        return f"{self.name} revision {self.revision}" + (f" {as_json(own)}" if own else "")

    def cost(self, times: Sequence[float]) -> float:
        """Nominal seconds per member on one core. It is a formula, so that shard layouts repeat."""
        raise NotImplementedError

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        """Its outputs and a `status`, for every member, in range or not. A `reason` may say why some have failed.

        A member has failed if its status says so, or if any of its outputs is not finite. Each output that it lacks is
        NaN throughout, and the others still count.
        """
        raise NotImplementedError

    @property
    def method(self) -> str:
        """How it answers, in a few words."""
        return ""

    @property
    def scope(self) -> str:
        """What it covers, in words."""
        return ""

    @property
    def needs(self) -> Needs:
        return Needs()

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        """Those of its problem's outputs that it gives."""
        return {name: v for name, v in self.problem.outputs.items() if times or not v.is_timed}

    def check(self, times: Sequence[float]) -> None:
        """Raise ShoalError unless it covers its problem's settings and these times, if there are any."""

    def objections(self, inputs: Arrays) -> dict[int, str]:
        """The members that lie outside its domain, each with the reason."""
        return {}

    def bind(self, trial: Trial) -> "Model":
        """The model that answers these members. One that has to run to learn its outputs does so here."""
        return self

    def for_requests(self) -> "Model":
        """The model that a server lets strangers use."""
        return self

    def run_by_hand(self, inputs: Arrays, folder: Path) -> tuple[Arrays, str]:
        """Run one member, leaving its files in a new `folder`. Gives its outputs, and the reason if it lacks any."""
        raise ShoalError(f"{self.name} is no program, and leaves no files to look at: use `shoal predict`")

    def for_problem(self, problem: Problem) -> "Model":
        """The same model with other settings."""
        return cast(Model, replace(cast(Any, self), problem=problem))

    @property
    def settings_taken(self) -> tuple[str, ...] | None:
        """None if it has to be made anew for each value of an uncertain setting. Else, those that it depends on."""
        return None

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        """The users' functions that it runs."""
        return ()

    @property
    def reference(self) -> str | None:
        """The name of the model that it stands in for. That one audits it, and answers where it cannot."""
        return None

    @property
    def known_errors(self) -> Residuals | None:
        """None unless it is an approximation, whose answers outside its domain are not to be used."""
        return None

    def errors(self) -> dict[str, float]:
        """Its measured error, for each output or, under the empty name, for all together."""
        return {}

    @property
    def tolerance(self) -> float | None:
        """The largest relative error that its fields may have at any one time, if its answers are to be checked."""
        return None

    def estimating(self) -> "Model | None":
        """If it can estimate its own error: itself, leaving PENDING each member that may be over the `tolerance`."""
        return None

    def coarser(self) -> dict[str, "Model"]:
        """Cheaper and less accurate forms of itself, each under the words that tell it apart, for a ladder."""
        return {}

    @property
    def fallback(self) -> "Model | None":
        """The model that it runs on members which it cannot answer itself."""
        return None

    def fallback_runs(self, inputs: Arrays, times: Sequence[float]) -> int:
        """About how many runs of the `fallback` these members need."""
        return 0

    def refuse_rejected(self, inputs: Arrays, times: Sequence[float], outputs: Arrays) -> None:
        """Raise ShoalError if, for a caller who wants no fallback, any of the `outputs` of `evaluate` will not do."""


@dataclass(frozen=True)
class Wrapper(Model):
    """A model that is `inner` in all that a subclass leaves alone."""

    inner: Model


for _name in ("name", "problem", *(name for name in vars(Model) if not name.startswith("_"))):
    setattr(Wrapper, _name, property(attrgetter(f"inner.{_name}")))


def has_answer(status: Any) -> np.ndarray:
    return np.asarray((status == Status.ANSWERED) | (status == Status.REROUTED_TO_SOLVER))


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


def fail(outputs: Arrays, rows: np.ndarray | slice, reason: str, only: str | None = None) -> None:
    """Mark those members as failed. If `only` one output is missing, their others stand."""
    for values in [outputs[only]] if only else outputs.values():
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


def member_key(inputs: Arrays, row: int) -> bytes:
    """Equal for members with the same inputs."""
    return b"".join(inputs[name][row].tobytes() for name in sorted(inputs))
