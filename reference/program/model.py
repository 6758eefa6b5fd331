"""A `Simulator` as a `Model`: before its first runs have shown its outputs and its cost, and after."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from shoal.core.errors import ShoalError, TrialFailed, suggestion
from shoal.core.free_problem import FreeProblem
from shoal.core.interruption import stop_if_abandoned
from shoal.core.journal import current_journal
from shoal.core.layout import Layout
from shoal.core.locks import exclusive
from shoal.core.model import Device, Model, Needs, Status, Trial, UserCode, count_of, failures
from shoal.core.names import check_names
from shoal.core.problem import Arrays, Problem, as_json
from shoal.core.progress import note
from shoal.reference.function.files import file_digest, turn_file
from shoal.reference.program.simulator import Reading, Run, Simulator, Values
from shoal.reference.program.surroundings import Lookout, Surroundings, is_code

# A simulator is taken to be broken if it fails on this many members, or on the fewest once they have taken so long.
_MOST_TRIED, _FEWEST_TRIED, _PATIENCE = 16, 3, 5.0
# While runs are quick, this many are compared, as the first may have stopped early.
_COMPARED = 3
# A run of fewer seconds is not worth a file of its own.
_RECORDED_FROM = 0.05


@dataclass(frozen=True)
class _Profile:
    """What a trial has shown. `tried` are the members that answered in it.

    `written` are the files outside a member's folder that a run changes, and `shared` those that are no logs.
    """

    outputs: dict[str, Layout]
    seconds: float
    tried: tuple[int, ...] = ()
    written: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()


_PROFILE, _LAYOUTS = TypeAdapter(_Profile), TypeAdapter(dict[str, Layout])


class _Declared(FreeProblem):
    def with_settings(self, settings: Mapping[str, Any]) -> Problem:
        return replace(self, constants={**self.constants, **settings})

    def with_inputs(self, given: Mapping[str, Any]) -> Problem:
        """Any input may be an array or text. One that is not given stays, to be missed by name."""
        return _problem(self.name, {name: Layout.of(given.get(name, [0])) for name in self.inputs}, {}, self.constants)


def _problem(name: str, inputs: Mapping[str, Layout], outputs: Mapping[str, Layout], constants: Values) -> FreeProblem:
    check_names(name, [*inputs, *outputs])
    return FreeProblem.of(name, inputs, outputs, **constants)


@dataclass(frozen=True, eq=False)
class Untried(Model):
    """`constants` stand for some of the simulator's inputs. `bind` gives the model that can be evaluated.

    Unless it takes `any_text`, an input may be text only if the simulator lists its words.
    """

    simulator: Simulator
    constants: Values
    any_text: bool = True
    _profiles: dict[str, _Profile] = field(default_factory=dict)

    scope: ClassVar[str] = "whatever it answers with finite numbers"

    def __post_init__(self) -> None:
        for name in self.constants.keys() - (known := self.simulator.inputs.keys()):
            raise ShoalError(f"{self.name} has no '{name}': {suggestion(name, known)}")
        if not known - self.constants.keys():
            raise ShoalError(f"{self.name} has no input: write one into a template, as {{{{ name }}}}")

    @property
    def name(self) -> str:
        return self.simulator.name

    @property
    def method(self) -> str:
        return self.simulator.method

    @property
    def needs(self) -> Needs:
        return self.simulator.needs

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.method} {_hash([self.simulator.fingerprint, as_json(self.constants)])}"

    @property
    def problem(self) -> Problem:
        inputs = {name: layout for name, layout in self.simulator.inputs.items() if name not in self.constants}
        return _Declared(**vars(_problem(self.name, inputs, self._declared() or {}, self.constants)))

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return (_Code(self.fingerprint, self.simulator.surroundings),) if self.simulator.surroundings else ()

    def for_problem(self, problem: Problem) -> Model:
        return replace(self, constants=problem.keywords)

    def for_requests(self) -> Model:
        return replace(self, any_text=False)

    def run_by_hand(self, inputs: Arrays, folder: Path) -> tuple[Arrays, str]:
        run = self.simulator.run_in(folder, self.values(inputs, 0))
        return {name: reading.values for name, reading in run.readings.items()}, run.reason

    def values(self, inputs: Arrays, row: int) -> Values:
        """All that the simulator takes for one member."""
        given = {name: inputs[name][row].tolist() for name in self.problem_inputs}
        for name, value in given.items():
            if refusal := self.refusal(name, value):
                raise ShoalError(refusal)
        return given | {
            name: np.asarray(v).tolist() if hasattr(v, "shape") else v for name, v in self.constants.items()
        }

    @property
    def problem_inputs(self) -> list[str]:
        return [name for name in self.simulator.inputs if name not in self.constants]

    def refusal(self, name: str, value: Any) -> str:
        words = self.simulator.words.get(name)
        if words and str(value) not in words:
            return f"{self.name} does not take {value!r:.40} as '{name}': {suggestion(str(value), words)}"
        if not (words or self.any_text) and np.asarray(value).dtype.kind not in "fiu":
            return f"'{name}' is text, which {self.name} takes from a request only if it is listed under its choices"
        return ""

    def bind(self, trial: Trial) -> Model:
        self.simulator.check()
        first, memory = trial.take(range(1)), trial.memory
        for name in (name for name in self.problem_inputs if name not in first):
            raise ShoalError(f"{self.name} needs '{name}', which is not among the inputs: add it, or mend its name")
        inputs = {name: Layout.of(values) for name, values in first.items()} | dict(trial.layouts)
        key = _hash([self.fingerprint, sorted((name, layout.shape) for name, layout in inputs.items())])
        known, answers = self._known(key, memory), dict[int, tuple[str, Arrays]]()
        if not known and trial.count == 1 and (stated := self._stated()):
            # One run cannot show what runs share. So it takes its turn, and nothing is remembered.
            problem = _problem(self.name, inputs, stated.outputs, self.constants)
            code = _Code(self.fingerprint, self.simulator.surroundings)
            return Tried(self, problem, stated.outputs, stated.seconds, trial.timeout, answers, code, takes_turns=True)
        profile = known or self._try(trial, answers)
        if known and (journal := current_journal()):  # the runs of a trial that was interrupted before their shards
            for member in (member for member in known.tried if member < trial.count):
                run_key = self.key(self.values(trial.take(range(member, member + 1)), 0))
                if held := journal.recall(run_key):
                    answers[member] = run_key, _without_facts(held)
        if self._declared():  # layouts that a run has shown may depend on its inputs
            self._profiles[key] = profile
        if memory is not None:
            memory[key] = json.loads(json.dumps(asdict(profile)))
        problem = _problem(self.name, inputs, profile.outputs, self.constants)
        seconds = self.simulator.cost or profile.seconds
        code = _Code(self.fingerprint, self.simulator.surroundings, profile.written, self.simulator.parallel is None)
        if shares := self.simulator.parallel is None and bool(profile.shared):
            advice = "If it keeps to the folder that it is started in, they run side by side"
            where = f"{profile.shared[0]}, outside a member's folder"
            trial.report(note(f"{self.name} writes to {where}, so its runs take turns. {advice}"))
        turns = shares or self.simulator.parallel is False
        return Tried(self, problem, profile.outputs, seconds, trial.timeout, answers, code, turns)

    def key(self, values: Values) -> str:
        return _hash([self.fingerprint, self._named_code, as_json(values)])

    @cached_property
    def _named_code(self) -> list[str]:
        around = self.simulator.surroundings
        return sorted(d for name, d in around.named.items() if is_code(around.path(name))) if around else []

    def _declared(self) -> dict[str, Layout] | None:
        known = {name: layout for name, layout in self.simulator.outputs.items() if layout}
        return known if len(known) == len(self.simulator.outputs) else None

    def _known(self, key: str, memory: dict[str, Any] | None) -> _Profile | None:
        if memory and key in memory:
            return _PROFILE.validate_python(memory[key])
        around = self.simulator.surroundings
        may_share = self.simulator.parallel is None and around and around.leads_out
        return (None if may_share else self._stated()) or self._profiles.get(key)

    def _stated(self) -> _Profile | None:
        declared, cost = self._declared(), self.simulator.cost
        return _Profile(declared, cost) if declared and cost else None

    def _try(self, trial: Trial, answers: dict[int, tuple[str, Arrays]]) -> _Profile:
        """Run the first member, and others spread by the golden ratio. `answers` takes those that can be kept."""
        trial.report(note(f"Trying {self.name} on a member, to learn its outputs and its cost"))
        spread = (int(trial.count * (step * (math.sqrt(5) - 1) / 2 % 1)) for step in range(_MOST_TRIED))
        sound, reasons, seconds = dict[int, tuple[str, Run]](), list[str](), 0.0
        lookout = Lookout(self.simulator.surroundings)
        for member in dict.fromkeys([*spread, min(1, trial.count - 1)]):
            values = self.values(trial.take(range(member, member + 1)), 0)
            run = self._recorded_run(values, trial.timeout, lookout)
            seconds += run.seconds
            if run.reason:
                reasons.append(run.reason)
            else:
                sound[member] = self.key(values), run
            layouts = [_layouts(run) for _, run in sound.values()]
            settled = self._declared() or len(sound) == _COMPARED or layouts[1:] == layouts[:1] or seconds > _PATIENCE
            sure = lookout.is_sure or self.simulator.parallel is not None
            if (sound and settled and sure) or (len(reasons) >= _FEWEST_TRIED and seconds > _PATIENCE):
                break
        if not sound:
            raise TrialFailed(f"{self.name} failed on every member that was tried", f"On the first it {reasons[0]}")
        usual = max(layouts, key=layouts.count)
        if len(layouts) == _COMPARED and layouts.count(usual) == 1:
            name = next(name for name in usual if any(other[name] != usual[name] for other in layouts))
            raise ShoalError(
                f"{self.name} gives '{name}' at other points in each run: give it 'along', and the points to "
                "interpolate it onto as 'at'"
            )
        for member, (key, run) in sound.items():
            if _layouts(run) == usual:
                answers[member] = key, _arrays(run)
        quickest = min(run.seconds for _, run in sound.values())
        # To the nearest power of ten, so that shard layouts mostly repeat.
        cost = 10.0 ** round(math.log10(max(quickest, 0.001)))
        return _Profile(usual, cost, tuple(answers), tuple(lookout.written), tuple(lookout.shared))

    def _recorded_run(self, values: Values, timeout: float, lookout: Lookout) -> Run:
        journal, key = current_journal(), self.key(values)
        if journal and (held := journal.recall(key)) and "__seen" in held:
            lookout.written, lookout.shared, lookout.runs = json.loads(held["__seen"].item())
            layouts = _LAYOUTS.validate_json(held["__layouts"].item())
            return Run({name: Reading(held[name], layouts[name]) for name in layouts}, "", held["__seconds"].item())
        lookout.before_run()
        run = self.simulator.run(values, timeout, {})
        if not run.reason:
            lookout.after_run()
        if journal and not run.reason and run.seconds >= _RECORDED_FROM:
            facts = {"__layouts": np.array(_LAYOUTS.dump_json(_layouts(run))), "__seconds": np.array(run.seconds)}
            facts["__seen"] = np.array(json.dumps([lookout.written, lookout.shared, lookout.runs]))
            journal.record(key, _arrays(run) | facts)
        return run


class _Code:
    """`files` are those that it only names. Anything else that it rests on shows when a member is run again.

    `written` are those that a trial has seen it write. If it is `foreseen`, it writes no others, but for logs.
    """

    def __init__(
        self, fingerprint: str, around: Surroundings | None, written: Sequence[str] = (), foreseen: bool = False
    ) -> None:
        self.fingerprint, self.answered = fingerprint, 0
        self._around, self._written, self._foreseen = around, written, foreseen
        self.files: dict[str, str | None] = dict(around.named) if around else {}

    def note_answer(self) -> None:
        """A file that changes while it runs is one that it writes, or else has been edited, which stops the study."""
        self.answered += 1
        for name, digest in self.files.items():
            if digest and (around := self._around) and self.has_changed(name, digest):
                path = around.path(name)
                own = any(path.resolve() == around.path(written).resolve() for written in self._written)
                if not own and (is_code(path) or (self._foreseen and not around.has_only_grown(name))):
                    raise ShoalError(
                        f"{name} has changed during the study: put it back to resume, or choose another --out. If the "
                        "program writes it, delete it, and state 'parallel' in the model file"
                    )
                self.files[name] = None

    def has_changed(self, name: str, digest: str) -> bool:
        return bool(self._around and file_digest(self._around.path(name)) not in (digest, None))

    def may_have_changed(self, files: Mapping[str, str], since: float) -> bool:
        return bool(self._around and self._around.changed_since(since, files, self._written))


@dataclass(frozen=True, eq=False)
class Tried(Model):
    """`answers` has the key and the outputs of each member that the trial ran, and each is used once."""

    untried: Untried
    problem: FreeProblem
    layouts: Mapping[str, Layout]
    seconds: float
    timeout: float
    answers: dict[int, tuple[str, Arrays]]
    code: _Code
    takes_turns: bool

    scope: ClassVar[str] = Untried.scope
    settings_taken: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        return self.untried.name

    @property
    def method(self) -> str:
        return self.untried.method

    @property
    def needs(self) -> Needs:
        return self.untried.needs

    @property
    def fingerprint(self) -> str:
        return self.code.fingerprint

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return (self.code,)

    def cost(self, times: Sequence[float]) -> float:
        return self.seconds

    def objections(self, inputs: Arrays) -> dict[int, str]:
        names = [
            n for n in self.untried.problem_inputs if inputs[n].dtype.kind == "U" or n in self.untried.simulator.words
        ]
        refusals = ((row, self.untried.refusal(n, v)) for n in names for row, v in enumerate(inputs[n].tolist()))
        return dict(sorted((row, refusal) for row, refusal in refusals if refusal))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        count = count_of(inputs)
        outputs, reasons = failures(self, times, count), np.full(count, "", object)
        for row in range(count):
            arrays, reason = self._answer(self.untried.values(inputs, row))
            for name, values in arrays.items():
                outputs[name][row] = values
            if reason:
                reasons[row] = f"{self.name} {reason}"
            else:
                outputs["status"][row] = Status.ANSWERED
                self.code.note_answer()
        return outputs | ({"reason": reasons} if any(reasons) else {})

    def _answer(self, values: Values) -> tuple[Arrays, str]:
        journal, key = current_journal(), self.untried.key(values)
        if journal and (held := journal.recall(key)):
            return _without_facts(held), ""
        for member, (tried, _) in list(self.answers.items()):
            # Every worker has a copy of these, and a random simulator's members may have equal inputs.
            if tried == key and (not journal or member in journal.members) and (own := self.answers.pop(member, None)):
                return own[1], ""
        run = self._run(values)
        if journal and not run.reason and run.seconds >= _RECORDED_FROM:
            journal.record(key, _arrays(run))
        return _arrays(run), run.reason

    def _run(self, values: Values) -> Run:
        simulator = self.untried.simulator
        if not (self.takes_turns and simulator.surroundings):
            return simulator.run(values, self.timeout, self.layouts)
        with exclusive(turn_file(simulator.surroundings.home.path, "program"), blocking=True):
            stop_if_abandoned()
            return simulator.run(values, self.timeout, self.layouts)


def _arrays(run: Run) -> Arrays:
    return {name: reading.values for name, reading in run.readings.items()}


def _layouts(run: Run) -> dict[str, Layout]:
    return {name: reading.layout for name, reading in run.readings.items()}


def _without_facts(held: Arrays) -> Arrays:
    return {name: values for name, values in held.items() if not name.startswith("__")}


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
