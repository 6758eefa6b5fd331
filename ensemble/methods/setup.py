"""A study with its models loaded and its files read, refused if anything can be seen to be wrong."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Model
from shoal.core.problem import Arrays
from shoal.core.progress import Report, silent
from shoal.emulators.folder import Residuals
from shoal.ensemble.io.inputs import check_times
from shoal.ensemble.methods.known_errors import validated_residuals
from shoal.ensemble.running.catalogue import EMULATORS, has_solver, load_model, load_reference, solver_for
from shoal.ensemble.running.function import Function
from shoal.ensemble.running.guard import Guard, guarded
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.wrappers import varied
from shoal.ensemble.sampling.draws import Draws, Stream, member_inputs
from shoal.ensemble.spec.documents import Source, read
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.spec.study import Study
from shoal.reference.function.model import Limits, Profile

# Pairs in an audit. An error in 2% of the inputs is then either met or covered by the validation's floor.
_AUDIT, _AUDIT_WITHOUT_FLOOR = 128, 256
_LEAST_AUDIT, _SMALLEST_AUDIT, PILOT_PAIRS = 32, 8, 32
# However few may fail, a batch goes on until this many of its members have crashed or hung.
_FEWEST_LOSSES = 100


@dataclass(frozen=True)
class Audit:
    """The solver that statistics are corrected to, the pairs to run, and what is known of the emulator's error."""

    solver: Model
    members: int
    residuals: Residuals


@dataclass(frozen=True)
class Setup:
    """`own` is the model that the study names, and `model` the one that answers.

    `sizing` is the pilot's decision, once a study with a tolerance has one. `profiles` are those of its functions.
    """

    study: Study
    own: Model
    model: Model
    draws: Draws
    times: tuple[float, ...]
    audit: Audit | None
    design_labels: dict[str, list[Any]]
    sizing: dict[str, Any] | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.model, self.draws, self.times, self.study.keep, self.study.exceedance)

    def identity(self) -> dict[str, Any]:
        guard = (
            isinstance(self.model, Guard) and not self.model.borrowed and ("physics" if self.model.physics else "range")
        )
        return self.plan.identity() | {"guard": guard or None}

    def description(self) -> dict[str, Any]:
        """The whole study as JSON values, with every default filled in."""
        plain = {"tolerance", "quantiles", "exceedance", "confidence", "sensitivity"}
        audit = self.audit and {
            "model": self.audit.solver.name,
            "hash": self.audit.solver.fingerprint,
            "members": self.audit.members,
            "residuals": self.audit.residuals.digest(),
        }
        return (
            self.study.model_dump(mode="json", include=plain)
            | self.identity()
            | {"model": self.model.name, "members": self.draws.count, "correct_with": audit}
            | {"design_labels": self.design_labels or None}
        )


def set_up_study(source: Source, known: Mapping[str, Profile] | None = None, report: Report = silent) -> Setup:
    """Functions whose profiles are `known` from an earlier run are not tried again."""
    (study, base), profiles = read(Study, source), dict(known or {})
    loaded = load_model(study.model, study.problem, base)
    draws, labels = build_draws(study, loaded, base, report)
    model = tried(loaded, draws, study, profiles)
    times = check_times(model.problem, study.times)
    model.check(times)
    audit = _audit(study, model, draws, times, base, profiles)
    answering = varied(model)
    if isinstance(model, EMULATORS) and has_solver(model.problem):
        answering = guarded(model, solver_for(model.problem), study.guard != "range")
    elif isinstance(model, EMULATORS) or (audit and isinstance(loaded, Function)):
        answering = guarded(model, audit.solver if audit else None, physics=False)
    setup = Setup(study, model, answering, draws, times, audit, labels, profiles=profiles)
    plan = setup.plan
    plan.check_size()
    if study.timeout and not (model.user_code or (audit and audit.solver.user_code)):
        raise ShoalError(f"timeout is for your own function, and {model.name} always ends: drop it")
    measured = list(plan.measured)
    for section, names in (("exceedance", measured), ("tolerance", [f"{name}_mean" for name in measured])):
        for name in getattr(study, section).keys() - names:
            raise ShoalError(f"{section}: {model.name} has no '{name}': {suggestion(name, names)}")
    if objections := plan.crossed.objections(member_inputs(draws)):
        raise ShoalError(f"member 0 cannot be solved: {objections[0]}")
    return setup


def tried(model: Model | Function, draws: Draws, study: Study, profiles: dict[str, Profile]) -> Model:
    """A function is tried on its first members, each with the first design, unless it is among the `profiles`."""
    if not isinstance(model, Function):
        return model

    def take(members: range) -> Arrays:
        inputs = next(draws.inputs(members, len(members)))
        return {name: values[:, 0] if name in draws.designs else values for name, values in inputs.items()}

    model.profiles = profiles
    if study.tolerance and draws.stream == Stream.MEMBERS:
        draws = draws.afresh(Stream.PILOT, PILOT_PAIRS)
    losses = max(_FEWEST_LOSSES, study.max_failed * draws.count) if draws.stream == Stream.MEMBERS else math.inf
    return model.probe(take, draws.count, Limits(study.timeout or math.inf, losses))


def _audit(
    study: Study, model: Model, draws: Draws, times: tuple[float, ...], base: Path, profiles: dict[str, Profile]
) -> Audit | None:
    asked, emulator = study.correct_with, isinstance(model, EMULATORS) and has_solver(model.problem)
    if not study.corrected or not (asked or emulator):
        return None
    if asked and asked.model:
        reference = load_reference(asked.model, asked.settings, model.problem, base)
        solver = tried(reference, draws.afresh(Stream.AUDIT, _SMALLEST_AUDIT), study, profiles)
    elif emulator:
        solver = solver_for(model.problem, asked.settings if asked else None)
    else:
        raise ShoalError(f"correct_with: {model.name} has no solver of its own: name one, as 'model'")
    check_comparable(model, solver, times)
    residuals = model.residuals if isinstance(model, EMULATORS) else Residuals()
    if asked and asked.validation:
        residuals = validated_residuals(base / asked.validation.expanduser(), model, solver, times)
    usual = _AUDIT if residuals.spread else _AUDIT_WITHOUT_FLOOR
    members = usual if study.tolerance or not residuals.spread else min(usual, max(draws.count, _LEAST_AUDIT))
    return Audit(varied(solver), (asked and asked.members) or members, residuals)


def check_comparable(model: Model, reference: Model, times: tuple[float, ...]) -> None:
    reference.check(times)
    shapes = {name: v.shape(reference.problem.coordinates(times)) for name, v in reference.outputs(times).items()}
    for name, variable in model.outputs(times).items():
        if not variable.is_flag and shapes.get(name) != variable.shape(model.problem.coordinates(times)):
            raise ShoalError(f"{reference.name} gives no '{name}' of the shape that {model.name} does: name another")
