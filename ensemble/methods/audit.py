"""`correct_with`: pairs of the model's answers and the solver's, at random and near thresholds."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from shoal.core.model import has_answer
from shoal.core.names import stored_name
from shoal.core.problem import Arrays
from shoal.core.progress import Progress
from shoal.ensemble.estimators.correction import Errors, compare
from shoal.ensemble.estimators.threshold_audit import ThresholdAudit, Watched, most_pairs
from shoal.ensemble.methods.setup import Audit, Setup
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, reduce
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.wrappers import Paired
from shoal.ensemble.sampling.draws import Stream, generator
from shoal.ensemble.sampling.points import Subset
from shoal.ensemble.store.store import MEMBERS


class Findings(NamedTuple):
    """Each output's errors, and the attributes of the statistics that tell of them."""

    errors: dict[str, Errors]
    facts: dict[str, Any]


def audit_plan(setup: Setup, audit: Audit) -> Plan:
    keep: Literal["fields", "outputs"] = "fields" if setup.study.keep == "fields" else "outputs"
    return Plan(Paired(setup.model, audit.solver), setup.draws.afresh(Stream.AUDIT, audit.members), setup.times, keep)


def most_threshold_pairs(plan: Plan, audit: Audit) -> int:
    cells = (len(plan.thresholds(n)) * math.prod(plan.outputs[n].shape(plan.coordinates)) for n in _watched(plan))
    return min(most_pairs(audit.members, sum(cells)), plan.points.count)


def errors_of(plan: Plan, audit: Audit, name: str, pairs: int, compared: Arrays) -> Errors:
    """What `compare` has found for an output, with the spread and largest size of its errors at validation."""
    variable, residuals = plan.outputs[name], audit.residuals
    along_time = [-1 if dim == "time" else 1 for dim in variable.dims]

    def by_cell(figures: tuple[float, ...]) -> np.ndarray:
        timed = variable.is_timed and len(figures) > 1
        values = np.interp(plan.times, residuals.times, figures).reshape(along_time) if timed else max(figures)
        return np.broadcast_to(values, variable.shape(plan.coordinates)).ravel()

    spread, worst = (by_cell(known.get(name, (0.0,))) for known in (residuals.spread, residuals.worst))
    return Errors(pairs, spread, worst, **compared, crossings=None)


def run_audits(session: Session, setup: Setup, audit: Audit) -> Findings:
    plan, pairs = setup.plan, session.evaluate("audit", audit_plan(setup, audit))
    tasks = {
        name: over_members(partial(compare, thresholds=plan.thresholds(name)), (pairs[name], pairs[f"{name}_error"]))
        for name in plan.measured
    }
    count = int(has_answer(pairs["status"]).sum())
    errors = {n: errors_of(plan, audit, n, count, found) for n, found in reduce(tasks, session.workers).items()}
    near = _near_thresholds(session, setup, audit, errors) if _watched(plan) else 0
    relative = {stored_name(name): found.relative for name, found in errors.items()}
    session.report(Progress("audited", 1, 1, {"error": max(relative.values())}, model=setup.model.name))
    cover = f"sampling error and {setup.model.name}'s error, relative to {audit.solver.name}"
    facts = {"intervals_cover": cover, "audit_pairs": count, "boundary_pairs": near, "relative_errors": relative}
    return Findings(errors, facts)


def _watched(plan: Plan) -> list[str]:
    return sorted(name for name, variable in plan.measured.items() if plan.thresholds(name) and not variable.is_field)


def _near_thresholds(session: Session, setup: Setup, audit: Audit, errors: dict[str, Errors]) -> int:
    """Solve members that an error could carry across a threshold, and add that to `errors`. Gives their number."""
    plan, stored = setup.plan, session.find(MEMBERS, setup.plan).group.open()
    watched = {
        name: Watched(stored[name].values.reshape(plan.points.count, -1), plan.thresholds(name), errors[name].bound)
        for name in _watched(plan)
    }
    near = ThresholdAudit.choose([*watched.values()], audit.members, generator(setup.study.seed, Stream.BOUNDARY, 0))
    if count := len(near.chosen):
        paired = Paired(setup.model, audit.solver, fields=False)
        pairs = session.evaluate("boundary", Plan(paired, Subset(plan.points, near.chosen), plan.times, "quantities"))
    for name, quantity in watched.items():
        found = pairs[f"{name}_error"].values.reshape(count, -1) if count else np.empty((0, len(quantity.bound)))
        wider = replace(errors[name], worst=np.fmax.reduce(np.abs([errors[name].worst, *found])))
        crossings = near.crossings(quantity._replace(bound=wider.bound), found, setup.study.confidence)
        errors[name] = replace(wider, crossings=crossings)
    return count
