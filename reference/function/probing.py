"""Trying a function on its first members, to learn its outputs, its cost and how to call it."""

import math
import time
from collections.abc import Iterator

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.layout import Layout
from shoal.core.model import Trial, member_key, rows_of
from shoal.core.problem import Arrays
from shoal.reference.function.child import Answer, Call
from shoal.reference.function.files import change_times, is_terminal_output
from shoal.reference.function.model import Profile, Result, as_floats, needs_integers
from shoal.reference.function.process import Lost
from shoal.reference.function.runner import Runner

# A function is taken to be broken if it fails on this many members, and on as many more as so many seconds allow.
_FEWEST_TRIED, _MOST_TRIED, _PATIENCE = 8, 128, 2.0
# Seconds of a call: one that may be thrown away, and one past which the first is not taken to be a warm-up.
_QUICK, _SLOW = 0.003, 10.0
_LARGEST_BATCH, _BATCH_BYTES = 4096, 3e6
# Below these seconds per member, members go in batches; and results are not worth keeping.
_BATCHED_BELOW, _KEPT_FROM = 1e-3, 1e-4


class Probe:
    """What is run is kept in `results`."""

    def __init__(self, runner: Runner, trial: Trial) -> None:
        self.results: dict[bytes, Result] = {}
        self._runner, self._take, self._count, self._timeout = runner, trial.take, trial.count, trial.timeout
        self._floats: tuple[str, ...] = ()
        self._layouts: dict[str, Layout] = {}
        self._sharing, self._logs = "", frozenset[str]()

    def profile(self) -> Profile:
        before = change_times(self._runner.folders)
        member, answer = self._first_answer()
        self._layouts = dict(answer.layouts or {})
        # Compiled code writes files unseen, so the folders are compared too.
        for path, changed in () if self._runner.loaded.parallel else change_times(self._runner.folders).items():
            if changed != before.get(path) and str(path) not in self._logs and not is_terminal_output(path):
                self._sharing = self._sharing or f"writes {path.name}"
        seconds, batched = self._cost(member, answer.seconds)
        if seconds < _KEPT_FROM:
            self.results.clear()
        return Profile(self._layouts, seconds, batched, self._floats, self._sharing)

    def _first_answer(self) -> tuple[int, Answer]:
        began = time.monotonic()
        reasons = []
        for member in self._candidates():
            inputs = self._take(range(member, member + 1))
            answer = self._with_floats(inputs)
            self._keep(inputs, answer)
            if not isinstance(result := answer.parts[0][1], str):
                return member, answer
            reasons.append(result)
            if len(reasons) >= _FEWEST_TRIED and time.monotonic() - began > _PATIENCE:
                break
        raise ShoalError(f"{self._runner.name} failed on every member that was tried. On the first it {reasons[0]}")

    def _candidates(self) -> Iterator[int]:
        """The first member, and then others spread by the golden ratio, as a list's failures often lie together."""
        spread = (int(self._count * (step * (math.sqrt(5) - 1) / 2 % 1)) for step in range(_MOST_TRIED))
        return iter(dict.fromkeys([*spread, *range(min(self._count, _FEWEST_TRIED))]))

    def _with_floats(self, inputs: Arrays) -> Answer:
        """Whole numbers go as floats where the function takes those, and writes them into no file or command."""
        whole = [name for name, values in inputs.items() if values.dtype.kind == "i"]

        def trial(names: list[str]) -> Answer:
            return self._ask(Call(as_floats(inputs, names), computes_only=True))

        if whole and ((answer := trial(whole)).lost or not isinstance(answer.parts[0][1], str)):
            self._floats = tuple(whole)
            return answer
        answer, self._floats = self._ask(Call(inputs)), ()
        if len(whole) > 1 and answer.seconds < _QUICK * 10 and not isinstance(answer.parts[0][1], str):
            self._floats = tuple(name for name in whole if not isinstance(trial([name]).parts[0][1], str))
            if self._floats:
                return trial(list(self._floats))
        return answer

    def _cost(self, member: int, seconds: float) -> tuple[float, bool]:
        """Seconds per member, to the nearest power of ten, and whether members are to go in batches.

        Batches of the next members grow until their time grows too. The first call may have been a warm-up.
        """
        if (stated := self._runner.loaded.cost) is not None:
            if not (isinstance(stated, int | float) and 0 < stated < math.inf):
                raise ShoalError(f"{self._runner.name}.cost is {stated!r:.40}: give its seconds per member")
            return stated, stated < 10 * _BATCHED_BELOW
        size, shortest, start = 1, seconds, member + 1
        most = min(_LARGEST_BATCH, _BATCH_BYTES / sum(values.nbytes for values in self._take(range(1)).values()))
        while size < most and seconds < _SLOW and (seconds < _QUICK or seconds < 1.5 * shortest):
            wanted, left = 2 if size == 1 else 4 * size, self._count - start
            if left >= wanted or (left > size and seconds >= _QUICK):
                inputs = self._take(range(start, start := start + min(wanted, left)))
            elif seconds < _QUICK:
                inputs = rows_of(self._take(range(member, member + 1)), np.zeros(wanted, int))
            else:
                break
            call = Call(as_floats(inputs, self._floats), exclusive=bool(self._sharing), layouts=self._layouts)
            answer = self._ask(call, single=False)
            self._keep(inputs, answer)
            if len(answer.parts) != 1 or answer.lost:
                break
            size, seconds, shortest = answer.parts[0][0].stop, answer.seconds, min(shortest, answer.seconds)
        each = 10.0 ** round(math.log10(max(seconds / size, 1e-6)))
        return each, each < _BATCHED_BELOW or seconds / size < shortest / 3

    def _ask(self, call: Call, single: bool = True) -> Answer:
        try:
            answer = self._runner.call(call, self._timeout)
        except Lost as lost:
            return Answer([(slice(0, 1), str(lost))] if single else [], lost=True)
        self._sharing, self._logs = self._sharing or answer.sharing, self._logs | answer.logs
        return answer

    def _keep(self, inputs: Arrays, answer: Answer) -> None:
        for rows, result in answer.parts:
            count = rows.stop - rows.start
            if (answer.lost or answer.seconds > _KEPT_FROM * count / 4) and not (
                self._floats and needs_integers(result)
            ):
                for row in range(count):
                    own = result if isinstance(result, str) else rows_of(result, slice(row, row + 1))
                    self.results[member_key(inputs, rows.start + row)] = own
