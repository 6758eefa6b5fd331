"""A user's Python function as a `Model`: a keyword array for each input in, a dict of arrays out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.free_problem import FreeProblem
from shoal.core.layout import Layout
from shoal.core.model import Device, Model, Status, UserCode, count_of, fail, failures, fill, member_key, rows_of
from shoal.core.problem import Arrays
from shoal.reference.function.child import Answer, Call
from shoal.reference.function.integers import EXACT_FLOATS, WholeFloats
from shoal.reference.function.objects import object_digest
from shoal.reference.function.process import Lost
from shoal.reference.function.runner import Runner

# A batch that loses its process is cut into this many parts, so that a crash costs few new processes.
_PARTS_AFTER_A_LOSS = 1024

# A member's outputs, or the reason why it has none.
Result = Arrays | str


@dataclass(frozen=True)
class Profile:
    """What trying a function has shown.

    It is called with one member at a time unless `batched`. `floats` are inputs whose whole numbers it gets as floats.
    `sharing` says why its calls take turns, if they do.
    """

    layouts: dict[str, Layout]
    seconds: float
    batched: bool
    floats: tuple[str, ...]
    sharing: str


@dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """`timeout` and `losses` are a `Trial`'s. `probed` has its results, by `member_key`, and each is used once."""

    runner: Runner
    problem: FreeProblem
    profile: Profile
    timeout: float
    losses: float
    probed: dict[bytes, Result] = field(default_factory=dict)

    method: ClassVar[str] = "a Python function"
    scope: ClassVar[str] = "whatever it answers with finite numbers"

    @property
    def name(self) -> str:
        return self.runner.name

    @cached_property
    def fingerprint(self) -> str:
        """Labels may come from a file that the function reads unseen, and decide how a store is laid out."""
        layouts = self.profile.layouts
        plain = all(own == Layout(own.shape) and not own.is_field for own in layouts.values())
        return self.runner.fingerprint + ("" if plain else f" {object_digest(repr(sorted(layouts.items())))[:16]}")

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return (self.runner,)

    def cost(self, times: Sequence[float]) -> float:
        return self.profile.seconds

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        count = count_of(inputs)
        known = [self.probed.pop(member_key(inputs, row), None) for row in range(count if self.probed else 0)]
        if not any(known):
            return self._answer(inputs, self.profile.floats)
        outputs = failures(self, times, count)
        for row, result in enumerate(known):
            if result:
                self._record(outputs, slice(row, row + 1), result)
        if len(rest := np.flatnonzero([not result for result in known])):
            fill(outputs, rest, self._answer(rows_of(inputs, rest), self.profile.floats))
        return outputs

    def _answer(self, inputs: Arrays, floats: Sequence[str]) -> Arrays:
        count, losses = count_of(inputs), 0
        outputs, waiting = failures(self, (), count), _cut(slice(0, count), count if self.profile.batched else 1)
        while waiting:
            rows = waiting.pop()
            try:
                given = as_floats(rows_of(inputs, rows), floats)
                call = Call(given, exclusive=bool(self.profile.sharing), layouts=self.profile.layouts)
                answer = self.runner.call(call, self.timeout)
            except Lost as lost:
                if rows.stop - rows.start > 1:
                    waiting += _cut(rows, math.ceil((rows.stop - rows.start) / _PARTS_AFTER_A_LOSS))
                    continue
                answer, losses = Answer([(slice(0, 1), str(lost))]), losses + 1
                if losses > self.losses:
                    raise ShoalError(
                        f"{self.name} {lost} on over {losses - 1:,} members: mend it, or raise max_failed"
                    ) from None
            for part, result in answer.parts:
                place = slice(rows.start + part.start, rows.start + part.stop)
                if floats and needs_integers(result):
                    fill(outputs, place, self._answer(rows_of(inputs, place), ()))
                else:
                    self._record(outputs, place, result)
        return outputs

    def _record(self, outputs: Arrays, rows: slice, result: Result) -> None:
        if isinstance(result, str):
            fail(outputs, rows, f"{self.name} {result}")
        else:
            self.runner.answered += 1
            fill(outputs, rows, result | {"status": np.array(Status.ANSWERED)})
            for name, values in result.items():
                if not (finite := np.isfinite(values)).all():
                    bad = rows.start + np.flatnonzero(~finite.reshape(len(values), -1).all(axis=1))
                    fail(outputs, bad, f"{self.name} gave '{name}' as NaN, infinite or masked", only=name)


def needs_integers(result: Result) -> bool:
    """Whether it is how Python and NumPy refuse a float as an index or a count, or `WholeFloats` a remainder."""
    refusals = ("raised TypeError", "raised IndexError", "raised OverflowError")
    return isinstance(result, str) and result.startswith(refusals)


def as_floats(inputs: Arrays, names: Sequence[str]) -> Arrays:
    exact = (name for name in names if np.abs(inputs[name]).max() < EXACT_FLOATS)
    return inputs | {name: inputs[name].astype(float).view(WholeFloats) for name in exact}


def _cut(rows: slice, size: int) -> list[slice]:
    """From the last part to the first."""
    return [slice(start, min(start + size, rows.stop)) for start in reversed(range(rows.start, rows.stop, size))]
