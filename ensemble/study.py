"""A study as its user writes it, and as it is run."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import BeforeValidator, Field

from shoal.ensemble.catalogue import load_model
from shoal.ensemble.distributions import Uncertain
from shoal.ensemble.documents import Document, Source, read
from shoal.ensemble.guard import guarded
from shoal.ensemble.inputs import check_times
from shoal.ensemble.sampling import sample
from shoal.physics.errors import ShoalError, suggestion
from shoal.physics.model import Model
from shoal.physics.problem import Arrays, Distribution, FieldProblem, Variable

MOST_MEMBERS = 100_000_000

_OneOrMore = BeforeValidator(lambda given: [given] if np.isscalar(given) else given)
_Numbers = Annotated[tuple[float, ...], _OneOrMore]


class Study(Document):
    model: Annotated[str, BeforeValidator(str)]
    problem: dict[str, Any] = Field(default_factory=dict)
    inputs: dict[str, Uncertain] = Field(default_factory=dict)
    members: int = Field(ge=1, le=MOST_MEMBERS)
    seed: int = Field(0, ge=0)
    design: Literal["random"] = "random"
    times: _Numbers | None = None
    keep: Literal["fields", "quantities"] = "fields"
    quantiles: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], _OneOrMore] = (0.05, 0.5, 0.95)
    exceedance: dict[str, _Numbers] = Field(default_factory=dict)
    confidence: float = Field(0.95, gt=0, lt=1)
    correct_with: Literal["none"] | None = None


@dataclass(frozen=True)
class Plan:
    """A study with its model loaded and its files read: all that a worker needs."""

    study: Study
    model: Model
    distributions: Mapping[str, Distribution]
    times: tuple[float, ...]

    @property
    def coordinates(self) -> Arrays:
        return self.model.problem.coordinates(self.times)

    @property
    def kept(self) -> dict[str, Variable]:
        """The variables stored for each member."""
        variables = {**self.model.problem.inputs, **self.model.problem.outputs}
        return {name: v for name, v in variables.items() if self.study.keep == "fields" or not v.is_field}

    @property
    def summarised(self) -> dict[str, Variable]:
        """The outputs of which only each shard's moments are stored."""
        return {name: v for name, v in self.model.problem.outputs.items() if name not in self.kept}

    def thresholds(self, name: str) -> tuple[float, ...]:
        return tuple(sorted(set(self.study.exceedance.get(name, ()))))

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        return sample(self.distributions, self.study.seed, members, batch)

    def identity(self) -> dict[str, Any]:
        """All that a member depends on, and what is kept of it."""
        return {
            "model": self.model.fingerprint,
            "problem": dataclasses.asdict(self.model.problem),
            "inputs": {name: distribution.identity() for name, distribution in self.distributions.items()},
            "design": self.study.design,
            "seed": self.study.seed,
            "times": list(self.times),
            "keep": self.study.keep,
        }

    def description(self) -> dict[str, Any]:
        """The whole study as JSON values, with every default filled in."""
        written = self.study.model_dump(mode="json", exclude={"inputs", "problem"})
        return written | self.identity() | {"model": self.study.model}


def plan_study(source: Source) -> Plan:
    """Read a study, and refuse whatever can be seen to be wrong before any member runs."""
    study, base = read(Study, source)
    model = load_model(study.model, study.problem, base)
    problem = model.problem
    for section, given, known in (
        ("inputs", study.inputs, problem.inputs),
        ("exceedance", study.exceedance, problem.outputs),
    ):
        for name in given.keys() - known.keys():
            raise ShoalError(f"{section}: {problem.name} has no '{name}': {suggestion(name, known)}")
    times = check_times(problem, study.times)
    model.check(times)
    built = {name: spec.build(cast(FieldProblem, problem), base) for name, spec in study.inputs.items()}
    plan = Plan(study, guarded(model), problem.default_inputs() | built, times)
    if objections := plan.model.objections(next(plan.inputs(range(1), 1))):
        raise ShoalError(f"member 0 cannot be solved: {objections[0]}")
    return plan
