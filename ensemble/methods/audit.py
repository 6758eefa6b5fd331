"""A study's audits as groups of its store: the random one, and the one near thresholds."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from shoal.core.model import Status
from shoal.core.problem import Arrays
from shoal.core.progress import Report, silent
from shoal.ensemble.estimators.correction import BOUND_FACTOR, Flips, Paired, compare, correct
from shoal.ensemble.estimators.threshold_audit import Boundary, Watched, boundary_size
from shoal.ensemble.methods.setup import Audit, Setup
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import compute_tables, over_members
from shoal.ensemble.running.session import fill_group
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.sampling.draws import Chosen, Stream, generator
from shoal.ensemble.store import store as lifecycle
from shoal.ensemble.store.group import Store


def audit_plan(setup: Setup, audit: Audit, stream: Stream = Stream.AUDIT) -> Plan:
    keep: Literal["fields", "outputs"] = "fields" if setup.study.keep == "fields" else "outputs"
    return Plan(Paired(setup.model, audit.solver), setup.draws.afresh(stream, audit.members), setup.times, keep)


def _watched_names(plan: Plan) -> list[str]:
    return [name for name in sorted(plan.exceedance) if plan.thresholds(name) and not plan.outputs[name].is_field]


def most_boundary_pairs(plan: Plan, audit: Audit) -> int:
    cells = (len(plan.thresholds(n)) * math.prod(plan.outputs[n].shape(plan.coordinates)) for n in _watched_names(plan))
    return min(boundary_size(audit.members, sum(cells)), plan.points.count)


def known_error(plan: Plan, audit: Audit, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The spread and the largest size of an output's errors at validation, for each of its cells."""
    variable, residuals = plan.outputs[name], audit.residuals
    along_time = [-1 if dim == "time" else 1 for dim in variable.dims]

    def spread_out(figures: tuple[float, ...]) -> np.ndarray:
        timed = "time" in variable.dims and len(figures) > 1
        values = np.interp(plan.times, residuals.times, figures).reshape(along_time) if timed else max(figures)
        return np.broadcast_to(values, variable.shape(plan.coordinates)).ravel()

    return spread_out(residuals.spread.get(name, (0.0,))), spread_out(residuals.worst.get(name, (0.0,)))


@dataclass(frozen=True)
class Findings:
    """What the audits found, for each output: `compare`'s table, and the errors known from elsewhere."""

    solver: str
    pairs: int
    boundary_pairs: int
    tables: Arrays
    floors: Arrays
    worst: Arrays
    flips: dict[str, Flips] = field(default_factory=dict)

    def correct(self, name: str, raw: Arrays, count: int, confidence: float) -> Arrays:
        known = (self.floors[name], self.worst[name])
        return correct(raw, count, self.tables[name], self.pairs, *known, confidence, self.flips.get(name))

    def relative_error(self, name: str) -> float:
        bias, variance, _, size = self.tables[name][:4]
        return math.sqrt((bias**2 + variance * (1 - 1 / self.pairs)).sum() / (size.sum() or math.inf))


def run_audits(members: Store, store: Store, setup: Setup, audit: Audit, workers: Workers, report: Report) -> Findings:
    plan = members.plan
    lifecycle.begin_sibling(store)
    fill_group(store, workers, report, setup.study.max_failed)
    pairs, lazy = store.open(), {}
    for name in plan.measured:
        thresholds, arrays = plan.thresholds(name), (pairs[name], pairs[f"{name}_error"])
        lazy[name] = over_members(partial(compare, thresholds=thresholds), arrays, 5 + 3 * len(thresholds))
    tables = compute_tables(lazy, workers, silent)
    known = {name: known_error(plan, audit, name) for name in tables}
    worst = {name: np.maximum(known[name][1], table[2]) for name, table in tables.items()}
    floors, count = {name: spread for name, (spread, _) in known.items()}, int((store.status() != Status.FAILED).sum())
    findings = Findings(audit.solver.name, count, 0, tables, floors, worst)
    return _near_thresholds(findings, members, setup, audit, workers, report) if _watched_names(plan) else findings


def _near_thresholds(
    findings: Findings, members: Store, setup: Setup, audit: Audit, workers: Workers, report: Report
) -> Findings:
    plan, stored, worst = members.plan, members.open(), dict(findings.worst)
    watched = {
        name: Watched(
            stored[name].values.reshape(plan.points.count, -1), plan.thresholds(name), BOUND_FACTOR * worst[name]
        )
        for name in _watched_names(plan)
    }
    boundary = Boundary.choose(list(watched.values()), audit.members, generator(setup.study.seed, Stream.BOUNDARY, 0))
    errors = {name: np.empty((0, len(worst[name]))) for name in watched}
    if len(boundary.chosen):
        paired = Paired(setup.model, audit.solver, fields=False)
        near = Plan(paired, Chosen(plan.points, boundary.chosen), plan.times, "quantities")
        store = lifecycle.sibling(members.path, "boundary", near)
        lifecycle.begin_sibling(store)
        fill_group(store, workers, report, setup.study.max_failed)
        errors = {name: store.open()[f"{name}_error"].values.reshape(len(boundary.chosen), -1) for name in watched}
    flips = {}
    for name, quantity in watched.items():
        worst[name] = np.fmax.reduce(np.abs([worst[name], *errors[name]]))
        flips[name] = boundary.flips(
            quantity._replace(reach=BOUND_FACTOR * worst[name]), errors[name], setup.study.confidence
        )
    return replace(findings, boundary_pairs=len(boundary.chosen), worst=worst, flips=flips)
