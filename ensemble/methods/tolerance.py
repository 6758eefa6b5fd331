"""`tolerance`: a pilot decides how many runs of the emulator and of the solver to make.

With σ² the variance of an output and τ² that of the emulator's error, a mean from n members and m pairs has the
variance σ²/n + τ²/m. For costs c and C of a member and a pair, the cheapest n and m that make it v are

    m = (τ² + τσ √(c/C)) / v,   n = σ² / (v − τ²/m),

as in Giles (Multilevel Monte Carlo methods, Acta Numerica 24, 2015). The worst cell of any output decides.
"""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy.special import chdtri

from shoal.core.errors import ShoalError
from shoal.core.model import has_answer
from shoal.core.progress import note
from shoal.ensemble.estimators.correction import compare
from shoal.ensemble.estimators.intervals import student
from shoal.ensemble.methods.audit import errors_of
from shoal.ensemble.methods.setup import PILOT_PAIRS, Setup
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.wrappers import Paired
from shoal.ensemble.sampling.draws import Stream
from shoal.ensemble.spec.population import check_hypercube
from shoal.ensemble.spec.study import MOST_MEMBERS
from shoal.ensemble.store.group import stored_status
from shoal.ensemble.store.store import MEMBERS

_FEWEST = 64
_LARGEST_PILOT, _PILOT_BYTES, _PILOT_SECONDS = 4096, 5e7, 2.0
# The pilot's variances are raised to this one-sided confidence, so that the tolerance is seldom missed.
_ASSURANCE = 0.95
# Errors have long tails, so the variance that the audit will find is less sure than that.
_AUDIT_MARGIN = 2.0


def meet_tolerance(session: Session, setup: Setup) -> Setup:
    """The study with its numbers of members and pairs. The pilot's own members enter no statistic."""
    if held := session.store.attributes().get("sizing"):
        session.find(MEMBERS, _sized(setup, held).plan)  # another study's store is refused before the pilot is run
    elif "study" in session.store.attributes():
        session.find(MEMBERS, setup.plan)
        held = {"solver_alone": False, "members": len(stored_status(session.store.path, MEMBERS))}
    plans, budget = _pilots(setup), Budget(setup.study.solver_budget, setup.times)
    budget.add_rerouted(plans["pilot"], session.find("pilot", plans["pilot"]).unanswered())
    if setup.audit:
        pairs = session.find("pilot_audit", plans["pilot_audit"]).unanswered()
        budget.add("for the pilot", setup.audit.solver, pairs * setup.plan.runs_each)
    budget.announce(session.report)
    session.expect(plans)
    runs = [session.evaluate(name, plan, max(session.max_failed, 0.5)) for name, plan in plans.items()]
    setup = _sized(setup, sizing := _decide(setup, plans, runs, held))
    text = f"The tolerance needs {sizing['members']:,} members of {setup.model.name}"
    if sizing["solver_alone"]:
        text += ", which alone is cheaper here than the emulator with its audit"
    session.report(note(f"{text} and {sizing['pairs']:,} audited pairs" if sizing["pairs"] else text))
    return setup


def _pilots(setup: Setup) -> dict[str, Plan]:
    plan = setup.plan
    count = max(PILOT_PAIRS, int(min(_LARGEST_PILOT, _PILOT_BYTES / plan.bytes, _PILOT_SECONDS / plan.cost)))
    fields = any(plan.outputs[key.removesuffix("_mean")].is_field for key in setup.study.tolerance)
    keep: Literal["outputs", "quantities"] = "outputs" if fields else "quantities"
    plans = {"pilot": Plan(setup.model, setup.draws.afresh(Stream.PILOT, count), setup.times, keep)}
    if setup.audit:
        paired = Paired(setup.model, setup.audit.solver, fields)
        plans["pilot_audit"] = Plan(paired, setup.draws.afresh(Stream.PILOT, PILOT_PAIRS), setup.times, keep)
    return plans


def _decide(
    setup: Setup, plans: dict[str, Plan], runs: list[xr.Dataset], held: dict[str, Any] | None
) -> dict[str, Any]:
    """A store that already `held` a decision keeps its choice of model and its members."""
    study, audit, cost = setup.study, setup.audit, setup.plan.cost
    wide = student(study.replicates if study.design != "random" else _FEWEST, study.confidence)
    allowed = {key.removesuffix("_mean"): (half / wide) ** 2 for key, half in study.tolerance.items()}
    spread = max(_variance(_answered(runs[0], name)) / limit for name, limit in allowed.items())
    sizing: dict[str, Any] = {"solver_alone": False, "members": spread, "pairs": 0}
    if audit:
        doubt, direct, pair_cost = 0.0, 0.0, plans["pilot_audit"].cost
        for name, limit in allowed.items():
            answers, errors = _answered(runs[1], name), _answered(runs[1], f"{name}_error")
            variance = errors_of(setup.plan, audit, name, len(errors), compare(answers, errors, ())).error_variance
            doubt = max(doubt, _AUDIT_MARGIN * _assured(len(errors)) * variance.max() / limit)
            direct = max(direct, _variance(answers - errors) / limit)
        pairs = max(audit.members, doubt + math.sqrt(doubt * spread * cost / pair_cost))
        members = spread / max(1 - doubt / pairs, 1e-9)
        sizing |= {"members": members, "pairs": math.ceil(pairs)}
        cheaper = max(direct, _FEWEST) * (pair_cost - cost) < members * cost + pairs * pair_cost
        if held["solver_alone"] if held else cheaper:
            sizing |= {"solver_alone": True, "members": direct, "pairs": 0}
    if not sizing["members"] <= MOST_MEMBERS:
        raise ShoalError(f"that tolerance needs {sizing['members']:.2g} members, over {MOST_MEMBERS:,}: widen it")
    members = study.replicates * math.ceil(max(sizing["members"], _FEWEST) / study.replicates)
    return sizing | {"members": max(members, held["members"] if held else 0)}


def _answered(runs: xr.Dataset, name: str) -> np.ndarray:
    return runs[name].values.reshape(runs.sizes["member"], -1)[has_answer(runs["status"])]


def _variance(values: np.ndarray) -> float:
    return float(_assured(len(values)) * values.var(0, float, ddof=1).max())


def _assured(count: int) -> float:
    return float((count - 1) / chdtri(count - 1, _ASSURANCE))


def _sized(setup: Setup, sizing: dict[str, Any]) -> Setup:
    draws, model, audit = replace(setup.draws, count=sizing["members"]), setup.model, setup.audit
    check_hypercube(draws)
    if audit and sizing["solver_alone"]:
        model, audit = audit.solver, None
    elif audit:
        audit = replace(audit, members=sizing["pairs"])
    return replace(setup, model=model, draws=draws, audit=audit, sizing=sizing)
