"""A study with its models loaded and its files read, refused if anything can be seen to be wrong."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import check_same_labels
from shoal.core.model import Model, Trial
from shoal.core.problem import Arrays, setting_names
from shoal.core.progress import Report, silent
from shoal.core.residuals import Residuals
from shoal.ensemble.estimators.pairs import BOUND_FACTOR
from shoal.ensemble.estimators.sample import cuts_for
from shoal.ensemble.estimators.statistics import STANDARD, STATISTICS
from shoal.ensemble.io.inputs import check_times
from shoal.ensemble.methods.findings import Findings
from shoal.ensemble.methods.known_errors import validated_residuals
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.catalogue import load_model, load_reference, with_settings
from shoal.ensemble.running.guard import guarded
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.wrappers import Adjusted, varied
from shoal.ensemble.sampling.draws import Draws, Stream
from shoal.ensemble.sampling.points import Appended, member_inputs
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.spec.study import TOLERATED, Correction, Study
from shoal.ensemble.store.identity import short_hash
from shoal.reference.function.objects import object_digest

# Pairs in an audit. An error in 2% of the inputs is then either met, or covered by the errors known beforehand.
_AUDIT, _AUDIT_OF_UNKNOWN = 128, 256
_GROWING_AUDIT, _LEAST_AUDIT, _SMALLEST_AUDIT, _TRIED = 64, 32, 8, 32
# However few may fail, a batch goes on until this many of its members have crashed or hung.
_FEWEST_LOSSES = 100
# The nominal cost of handling a run, beside its model's.
_SECONDS_EACH, _SECONDS_A_BYTE = 2e-7, 1.5e-9
# A rung may cost up to this many times the reference, or so many seconds, as a function's cost is timed roughly.
_DEARER, _UNTIMED = 2.0, 5e-4
# With a tolerance, the design is Sobol's by default, for up to this many random numbers a member.
_WIDEST_SOBOL = 1024
# Raise this with any change to the estimators, so that finished stores have their statistics made anew.
_ESTIMATORS = 2


@dataclass(frozen=True)
class Rung:
    """A model below the reference, with its guard, and what is known of its error.

    `pairs` is the number that compare it with the rung below, or 0 while that is open.
    """

    model: Model
    label: str
    residuals: Residuals
    pairs: int = 0

    def least_pairs_above(self, growing: bool) -> int:
        """An audit that is `growing` until a tolerance is met may start smaller, as intervals allow for its size."""
        if not self.residuals.spread:
            return _AUDIT_OF_UNKNOWN
        return _GROWING_AUDIT if growing else _AUDIT


@dataclass(frozen=True)
class Audit:
    """The solver that statistics are corrected to, the number of its random pairs, and the `rungs` on the way to it.

    `choices` are all the models that may serve below it. The study's own is the first. A `whole` audit solves every
    member.
    """

    solver: Model
    members: int
    choices: tuple[Rung, ...]
    rungs: tuple[Rung, ...] = ()
    whole: bool = False


@dataclass(frozen=True)
class Setup:
    """`model` is the one that answers, with its guard. `memory` is what trying the study's functions has shown.

    `sizing` holds the models and the numbers of runs that were chosen for a tolerance or a ladder. A method is given
    the audit's `findings` too.
    """

    study: Study
    model: Model
    draws: Draws
    times: tuple[float, ...]
    audit: Audit | None
    design_labels: dict[str, list[Any]]
    memory: dict[str, Any]
    sizing: dict[str, Any] | None = None
    findings: Findings | None = None

    @cached_property
    def plan(self) -> Plan:
        above, below = self.study.exceedance, self.study.below
        cuts = {name: cuts_for(above.get(name, ()), below.get(name, ())) for name in above | below}
        return Plan(self.model, self.draws, self.times, self.study.keep, cuts)

    @property
    def residuals(self) -> Residuals:
        """The known errors of the model that answers."""
        return self._rung.residuals

    @property
    def label(self) -> str:
        return self._rung.label

    @property
    def _rung(self) -> Rung:
        own = (rung for rung in (self.audit.choices if self.audit else ()) if rung.model is self.model)
        return next(own, Rung(self.model, self.model.name, Residuals()))

    @property
    def handling_cost(self) -> float:
        """Nominal seconds for drawing, storing and reducing one run."""
        return _SECONDS_EACH + _SECONDS_A_BYTE * self.plan.bytes / self.plan.runs_each

    def costs_of(self, models: Sequence[Model]) -> np.ndarray:
        """Nominal seconds of a run of the first of a ladder's `models`, and of a pair of each step up from it."""
        own = [model.cost(self.times) for model in models]
        pairs = (sum(own[place] for place in {0, step - 1, step}) for step in range(1, len(own)))
        return np.array([own[0], *pairs]) + self.handling_cost

    @cached_property
    def allowances(self) -> dict[str, float]:
        """By how much each output may be off, for an emulator that has nothing to be corrected to."""
        known = self.model.known_errors
        if self.audit or not known or not self.study.corrected or self.model.reference or self.sizing_has_solver:
            return {}
        typical = {name: max(max(spread), self.model.errors().get(name, 0)) for name, spread in known.spread.items()}
        return {name: max(BOUND_FACTOR * max(known.worst[name]), 2 * rms) for name, rms in typical.items()}

    @property
    def sizing_has_solver(self) -> bool:
        """Whether the reference answers the members itself, in place of the study's model."""
        return bool(self.sizing and self.sizing["solver_alone"])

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
            mode="json", include={"tolerance", "quantiles", "exceedance", "below", "confidence"} | methods
        )
        audit = self.audit and {
            "model": self.audit.solver.name,
            "hash": self.audit.solver.fingerprint,
            "members": self.audit.members,
            "residuals": short_hash(vars(self.residuals)),
            "rungs": [[r.model.fingerprint, r.pairs, short_hash(vars(r.residuals))] for r in self.audit.rungs],
        }
        asked |= {"guard": self.model.reference and (self.study.guard or "physics"), "correct_with": audit}
        further = {key: object_digest(STATISTICS[key])[:16] for key in STATISTICS if key not in STANDARD}
        asked |= {"methods": sorted(key for key in methods if getattr(self.study, key)), "statistics": further}
        asked |= {"design_labels": self.design_labels or None, "estimators": _ESTIMATORS, "allowances": self.allowances}
        return asked | self.plan.identity() | {"model": self.model.name, "members": self.draws.count}


def set_up(study: Study, base: Path, memory: dict[str, Any], report: Report = silent) -> Setup:
    """Paths are from `base`. A costly function that is in the store's `memory` is not tried again."""
    loaded = load_model(study.model, study.problem, base)
    draws, labels = build_draws(study, loaded.problem, base, report)
    if study.tolerance and "design" not in study.model_fields_set and 0 < draws.dimension <= _WIDEST_SOBOL:
        draws = replace(draws, sampling="sobol")
    bind = partial(bound, study, memory, report)
    model = bind(loaded, draws.afresh(Stream.PILOT, _TRIED) if study.tolerance else draws)
    times = check_times(model.problem, study.times)
    model.check(times)
    audit = _audit(study, model, draws, times, base, bind)
    answering = audit.choices[0].model if audit else guarded(model, check=study.guard != "range")
    plan = (setup := Setup(study, answering, draws, times, audit, labels, memory)).plan
    plan.check_size()
    if study.timeout and not any(
        m.user_code for m in (model, *([audit.solver, *(r.model for r in audit.choices)] if audit else ()))
    ):
        raise ShoalError(f"timeout is for your own function, and {model.name} always ends: drop it")
    _check_asked(study, plan)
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


def _check_asked(study: Study, plan: Plan) -> None:
    names = [*plan.measured]
    keys = [f"{name}_{statistic}" for statistic in TOLERATED for name in names]
    for section, known in (("exceedance", names), ("below", names), ("tolerance", keys)):
        for name in sorted(getattr(study, section).keys() - known):
            fix = suggestion(f"{name}_mean" if name in names else name, known)
            raise ShoalError(f"{section}: {plan.model.name} has no '{name}': {fix}")
    for goal in study.goals:
        if goal.statistic in ("exceedance", "below") and not getattr(study, goal.statistic).get(goal.output):
            raise ShoalError(
                f"tolerance: {goal.key} needs a threshold: add '{goal.statistic}: {{{goal.output}: [...]}}'"
            )
        if goal.statistic == "quantile" and not (
            study.quantiles and 0 < min(study.quantiles) <= max(study.quantiles) < 1
        ):
            raise ShoalError(f"tolerance: {goal.key} needs 'quantiles' between 0 and 1: give those")
        if goal.statistic == "quantile" and goal.output not in plan.kept:
            raise ShoalError(f"tolerance: {goal.key} needs the members' fields: set 'keep: fields'")


def _audit(
    study: Study, model: Model, draws: Draws, times: tuple[float, ...], base: Path, bind: Callable[..., Model]
) -> Audit | None:
    if not study.corrected or not (study.correct_with or model.reference):
        return None

    def load(asked: Correction) -> Model:
        """Those of its `settings` that are the problem's, such as a grid, hold for it alone."""
        if not (name := asked.model or model.reference):
            raise ShoalError(f"correct_with: {model.name} has no solver of its own: name one, as 'model'")
        is_shipped = isinstance(name, str) and name.startswith(f"{model.problem.name}/")
        shared = setting_names(model.problem) if is_shipped and not model.problem.is_free else ()
        other = load_reference(
            name, {k: v for k, v in asked.settings.items() if k not in shared}, model.problem, base, study.problem
        )
        if changed := {key: value for key, value in asked.settings.items() if key in shared}:
            other = Adjusted(with_settings(other, changed), changed)
        check_comparable(model, other := bind(other, draws.afresh(Stream.AUDIT, _SMALLEST_AUDIT)), times)
        return other

    def rung(own: Model, label: str, validation: Path | None, pairs: int | None = None) -> Rung:
        residuals = own.known_errors or Residuals()
        if validation:
            residuals = validated_residuals(base / validation.expanduser(), own, solver, times)
        return Rung(guarded(own, check=study.guard != "range", correction=varied(solver)), label, residuals, pairs or 0)

    *between, last = study.correct_with or [Correction()]
    solver = load(last)
    choices = [rung(model, model.name, last.validation)]
    for asked in between:
        settings = "".join(f", {key} {value}" for key, value in asked.settings.items())
        choices.append(rung(other := load(asked), other.name + settings, asked.validation, asked.members))
    # The members of a coarser model are good for statistics alone, so it may stand in only where no field is kept.
    if study.tolerance and study.keep == "quantities" and not between:
        choices += [rung(coarser, f"{model.name}, {how}", None) for how, coarser in model.coarser().items()]
    _check_ladder([*(choice.model for choice in choices), solver], len(between), times)
    usual = choices[0].least_pairs_above(bool(study.tolerance))
    members = usual if study.tolerance or usual > _AUDIT else min(usual, max(draws.count, _LEAST_AUDIT))
    if not draws.distributions and draws.count <= (last.members or members):  # random pairs would only repeat them
        return Audit(varied(solver), _SMALLEST_AUDIT, tuple(choices[:1]), whole=True)
    return Audit(varied(solver), last.members or members, tuple(choices))


def _check_ladder(models: list[Model], listed: int, times: tuple[float, ...]) -> None:
    """A list in the wrong order would correct the statistics to a coarse model."""
    *lower, reference = models
    for model in lower[1 : 1 + listed]:
        if model.cost(times) > max(_DEARER * reference.cost(times), _UNTIMED):
            raise ShoalError(
                f"correct_with: {model.name} costs more than {reference.name}, which comes last and so is the "
                "reference: list the models from the cheapest to the reference"
            )


def check_comparable(model: Model, reference: Model, times: tuple[float, ...]) -> None:
    reference.check(times)
    shapes = {name: v.shape(reference.problem.coordinates(times)) for name, v in reference.outputs(times).items()}
    for name, variable in model.outputs(times).items():
        if not variable.is_flag and shapes.get(name) != variable.shape(model.problem.coordinates(times)):
            raise ShoalError(f"{reference.name} gives no '{name}' of the shape that {model.name} does: name another")
    check_same_labels(model.problem, reference.problem)
