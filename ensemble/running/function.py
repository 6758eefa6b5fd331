"""A user's function before it has been tried, when only the names of its inputs are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem, check_names
from shoal.core.model import count_of, rows_of
from shoal.core.problem import Arrays, Problem
from shoal.ensemble.io.inputs import check_inputs, member_shape, named_inputs
from shoal.reference.function.model import FunctionModel, Limits, Profile
from shoal.reference.function.objects import object_digest
from shoal.reference.function.probing import Probe
from shoal.reference.function.runner import Runner


@dataclass(eq=False)
class Function:
    """`function` is None if `name` is to be imported from `base`."""

    name: str
    base: Path
    function: Callable[..., Any] | None
    constants: Mapping[str, Any]
    # What trials have shown, by a hash of the function and of the kinds of its inputs.
    profiles: dict[str, Profile] = field(default_factory=dict)
    _runner: Runner | None = None

    def __post_init__(self) -> None:
        if self.function is None and self.name.startswith("__main__:"):
            self.function = resolve_name(self.name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None, "profiles": {}}

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            self._runner = Runner(self.name, self.base, self.function, self.constants)
        return self._runner

    def parameters(self) -> list[str]:
        declared = self.runner.loaded.signature.parameters.values()
        return [p.name for p in declared if p.name not in self.constants and p.kind is not p.VAR_KEYWORD]

    @property
    def problem(self) -> Problem:
        """As far as it is known: the names of the inputs."""
        return FreeProblem.of(self.name, dict.fromkeys(self.parameters(), ()), {})

    def columns(self, given: Any) -> Arrays:
        """Those of a mapping's or a table's arrays that the function takes, checked."""
        named = named_inputs(self.problem, given)
        shapes = {name: member_shape(named[name]) for name in self.parameters() if name in named}
        return check_inputs(self.bound(shapes), named)

    def bound(self, shapes: Mapping[str, Sequence[int]]) -> Problem:
        """Its problem, with inputs of these shapes."""
        known = self.parameters()
        try:
            self.runner.loaded.signature.bind(**self.constants, **shapes)
        except TypeError as error:
            fixes = [suggestion(name, known) for name in shapes if name not in known] or ["give it under inputs"]
            raise ShoalError(f"{self.name}: {error}: {fixes[0]}") from None
        return FreeProblem.of(self.name, shapes, {})

    def probe_given(self, given: Any) -> FunctionModel:
        """The model as it is now, for these members."""
        if self._runner and not self._runner.is_current(self.function, self.constants):
            self._runner, self.profiles = None, {}
        inputs = self.columns(given)
        return self.probe(lambda rows: rows_of(inputs, slice(rows.start, rows.stop)), count_of(inputs), Limits())

    def probe(self, take: Callable[[range], Arrays], count: int, limits: Limits) -> FunctionModel:
        """The model, for `count` members whose inputs `take` gives. Unless its profile is known, some are run."""
        first, runner = take(range(1)), self.runner
        shapes = {name: values.shape[1:] for name, values in first.items()}
        self.bound(shapes)
        kinds = sorted((name, shapes[name], values.dtype.kind) for name, values in first.items())
        key, probe = (
            object_digest([runner.fingerprint, kinds, runner.loaded.cost])[:16],
            Probe(runner, take, count, limits.timeout),
        )
        profile = self.profiles[key] = self.profiles.get(key) or probe.profile()
        check_names(self.name, [*shapes, *profile.outputs])
        problem = FreeProblem.of(self.name, shapes, profile.outputs, **self.constants)
        return FunctionModel(runner, problem, profile, limits, probe.results)
