"""A study with its models loaded and its files read, refused if anything can be seen to be wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import check_same_labels
from shoal.core.model import Model, Trial
from shoal.core.problem import Arrays
from shoal.core.progress import Report, silent
from shoal.core.residuals import Residuals
from shoal.ensemble.estimators.statistics import STANDARD, STATISTICS
from shoal.ensemble.io.inputs import check_times
from shoal.ensemble.methods.known_errors import validated_residuals
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.catalogue import load_model, load_reference
from shoal.ensemble.running.guard import guarded
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.wrappers import varied
from shoal.ensemble.sampling.draws import Draws, Stream
from shoal.ensemble.sampling.points import Appended, member_inputs
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.spec.study import Correction, Study
from shoal.ensemble.store.identity import short_hash
from shoal.reference.function.objects import object_digest

# Pairs in an audit. An error in 2% of the inputs is then either met, or covered by the errors known beforehand.
_AUDIT, _AUDIT_OF_UNKNOWN = 128, 256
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
    """`model` is the one that answers, with its guard. `memory` is what trying the study's functions has shown.

    `sizing` is the pilot's decision, once a study with a tolerance has one.
    """

    study: Study
    model: Model
    draws: Draws
    times: tuple[float, ...]
    audit: Audit | None
    design_labels: dict[str, list[Any]]
    memory: dict[str, Any]
    sizing: dict[str, Any] | None = None

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.model, self.draws, self.times, self.study.keep, self.study.exceedance)

    def plan_at(self, inputs: Arrays) -> Plan:
        """For a method's own points. Each needs every input of a member, and all are held to the solver's budget."""
        for name in sorted(self.plan.inputs.keys() - inputs.keys()):
            raise ShoalError(f"a method of this study gives no '{name}' for its own points: set that under 'problem'")
        plan = Plan(self.model, Appended(inputs), self.times, "fields")
        budget = Budget(self.study.solver_budget, self.times)
        budget.add_rerouted(plan, plan.points.count)
        budget.announce(silent)
        return plan

    def description(self) -> dict[str, Any]:
        """The whole study as JSON values, with every default filled in: the members' identity, and what is asked."""
        methods = type(self.study).model_fields.keys() - Study.model_fields.keys()
        asked = self.study.model_dump(
            mode="json", include={"tolerance", "quantiles", "exceedance", "confidence"} | methods
        )
        audit = self.audit and {
            "model": self.audit.solver.name,
            "hash": self.audit.solver.fingerprint,
            "members": self.audit.members,
            "residuals": short_hash(vars(self.audit.residuals)),
        }
        asked |= {"guard": self.model.reference and (self.study.guard or "physics"), "correct_with": audit}
        further = {key: object_digest(STATISTICS[key])[:16] for key in STATISTICS if key not in STANDARD}
        asked |= {"methods": sorted(key for key in methods if getattr(self.study, key)), "statistics": further}
        asked |= {"design_labels": self.design_labels or None}
        return asked | self.plan.identity() | {"model": self.model.name, "members": self.draws.count}


def set_up(study: Study, base: Path, memory: dict[str, Any], report: Report = silent) -> Setup:
    """Paths are from `base`. A costly function that is in the store's `memory` is not tried again."""
    loaded = load_model(study.model, study.problem, base)
    draws, labels = build_draws(study, loaded.problem, base, report)
    bind = partial(bound, study, memory, report)
    model = bind(loaded, draws.afresh(Stream.PILOT, PILOT_PAIRS) if study.tolerance else draws)
    times = check_times(model.problem, study.times)
    model.check(times)
    audit = _audit(study, model, draws, times, base, bind)
    answering = guarded(model, check=study.guard != "range", correction=audit.solver if audit else None)
    plan = (setup := Setup(study, answering, draws, times, audit, labels, memory)).plan
    plan.check_size()
    if study.timeout and not (model.user_code or (audit and audit.solver.user_code)):
        raise ShoalError(f"timeout is for your own function, and {model.name} always ends: drop it")
    for section, names in (("exceedance", [*plan.measured]), ("tolerance", [f"{name}_mean" for name in plan.measured])):
        for name in getattr(study, section).keys() - names:
            raise ShoalError(f"{section}: {model.name} has no '{name}': {suggestion(name, names)}")
    if objections := plan.crossed.objections(member_inputs(draws)):
        raise ShoalError(f"member 0 cannot be solved: {objections[0]}")
    return setup


def bound(study: Study, memory: dict[str, Any], report: Report, model: Model, draws: Draws) -> Model:
    """The model for these members. If it tries any, it does so with their first design."""

    def take(members: range) -> Arrays:
        inputs = next(draws.inputs(members, len(members)))
        return {name: values[:, 0] if name in draws.candidates else values for name, values in inputs.items()}

    losses = max(_FEWEST_LOSSES, study.max_failed * draws.count) if draws.stream == Stream.MEMBERS else math.inf
    return model.bind(Trial(take, draws.count, study.timeout or math.inf, losses, memory, report, draws.layouts))


def _audit(
    study: Study, model: Model, draws: Draws, times: tuple[float, ...], base: Path, bind: Callable[..., Model]
) -> Audit | None:
    asked = study.correct_with or Correction()
    if not study.corrected or not (study.correct_with or model.reference):
        return None
    if not (name := asked.model or model.reference):
        raise ShoalError(f"correct_with: {model.name} has no solver of its own: name one, as 'model'")
    solver = bind(
        load_reference(name, asked.settings, model.problem, base, study.problem),
        draws.afresh(Stream.AUDIT, _SMALLEST_AUDIT),
    )
    check_comparable(model, solver, times)
    residuals = model.known_errors or Residuals()
    if asked.validation:
        residuals = validated_residuals(base / asked.validation.expanduser(), model, solver, times)
    usual = _AUDIT if residuals.spread else _AUDIT_OF_UNKNOWN
    members = usual if study.tolerance or not residuals.spread else min(usual, max(draws.count, _LEAST_AUDIT))
    return Audit(varied(solver), asked.members or members, residuals)


def check_comparable(model: Model, reference: Model, times: tuple[float, ...]) -> None:
    reference.check(times)
    shapes = {name: v.shape(reference.problem.coordinates(times)) for name, v in reference.outputs(times).items()}
    for name, variable in model.outputs(times).items():
        if not variable.is_flag and shapes.get(name) != variable.shape(model.problem.coordinates(times)):
            raise ShoalError(f"{reference.name} gives no '{name}' of the shape that {model.name} does: name another")
    check_same_labels(model.problem, reference.problem)
