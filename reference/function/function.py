"""A user's function as a `Model` before it has been tried, when only the names of its inputs are known."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from pydantic import TypeAdapter

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem
from shoal.core.layout import Layout
from shoal.core.model import Model, Trial
from shoal.core.names import check_names
from shoal.core.problem import Problem
from shoal.core.progress import note
from shoal.reference.function.model import FunctionModel, Profile
from shoal.reference.function.objects import object_digest
from shoal.reference.function.probing import Probe
from shoal.reference.function.runner import Runner

# A function of this many seconds per member is not tried again when its study is.
_COSTLY = 0.01
_PROFILE = TypeAdapter(Profile)


@dataclass(frozen=True)
class _Parameters(FreeProblem):
    signature: inspect.Signature = field(default_factory=inspect.Signature, repr=False)

    def with_settings(self, settings: Mapping[str, Any]) -> Problem:
        return replace(self, constants={**self.constants, **settings})

    def with_inputs(self, given: Mapping[str, Any]) -> Problem:
        try:
            self.signature.bind(**self.constants, **given)
        except TypeError as error:
            fixes = [suggestion(n, self.inputs) for n in given if n not in self.inputs] or ["give it under inputs"]
            raise ShoalError(f"{self.name}: {error}: {fixes[0]}") from None
        if not given:
            raise ShoalError(f"{self.name} is given no input: name one of its parameters")
        return FreeProblem.of(self.name, {name: Layout.of(values) for name, values in given.items()}, {})


@dataclass(eq=False)
class Function(Model):
    """`function` is None if `name` is to be imported from `base`. `bind` gives the model that can be evaluated."""

    name: str
    base: Path
    function: Callable[..., Any] | None
    constants: Mapping[str, Any]
    _runner: Runner | None = None
    # What this runner's trials have shown, by a hash of the function and of the kinds of its inputs.
    _profiles: dict[str, Profile] = field(default_factory=dict)

    method: ClassVar[str] = FunctionModel.method
    scope: ClassVar[str] = FunctionModel.scope

    def __post_init__(self) -> None:
        if self.function is None and self.name.startswith("__main__:"):
            self.function = resolve_name(self.name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None}

    def _current(self) -> Runner:
        """A new one once the function's code, globals or files have changed."""
        if not (self._runner and self._runner.is_current(self.function, self.constants)):
            self._runner, self._profiles = Runner(self.name, self.base, self.function, self.constants), {}
        return self._runner

    @property
    def problem(self) -> Problem:
        signature = self._current().loaded.signature
        names = [p.name for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        inputs = dict.fromkeys((name for name in names if name not in self.constants), ())
        return _Parameters(**vars(FreeProblem.of(self.name, inputs, {}, **self.constants)), signature=signature)

    def for_problem(self, problem: Problem) -> Model:
        return Function(self.name, self.base, self.function, problem.keywords)

    def check(self, times: Sequence[float]) -> None:
        self._current()

    def bind(self, trial: Trial) -> Model:
        first, runner, memory = trial.take(range(1)), self._runner or self._current(), trial.memory
        shapes = {name: values.shape[1:] for name, values in first.items()}
        kinds = sorted((name, shapes[name], values.dtype.kind) for name, values in first.items())
        key, probe = object_digest([runner.fingerprint, kinds, runner.loaded.cost])[:16], Probe(runner, trial)
        earlier = _PROFILE.validate_python(memory[key]) if memory and "layouts" in memory.get(key, ()) else None
        profile = earlier if earlier and earlier.seconds >= _COSTLY else self._profiles.get(key) or probe.profile()
        # The first timing stands, so that a study's plan does not change when it is run again.
        self._profiles[key] = profile = replace(profile, seconds=(earlier or profile).seconds)
        if memory is not None:
            memory[key] = asdict(profile)
        if profile.sharing:
            advice = "In a tempfile folder they run side by side"
            trial.report(note(f"{self.name} {profile.sharing}, so its calls take turns. {advice}"))
        check_names(self.name, [*shapes, *profile.layouts])
        inputs = {name: Layout.of(values) for name, values in first.items()} | dict(trial.layouts)
        problem = FreeProblem.of(self.name, inputs, profile.layouts, **self.constants)
        return FunctionModel(runner, problem, profile, trial.timeout, trial.losses, probe.results)
