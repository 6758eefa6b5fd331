"""Meeting a study's `tolerance`: a pilot decides how many runs of the emulator and of the solver to make."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from scipy.special import chdtri

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Status
from shoal.core.problem import Arrays
from shoal.ensemble.estimators.correction import compare, error_variance
from shoal.ensemble.estimators.statistics import student
from shoal.ensemble.methods.audit import audit_plan, known_error
from shoal.ensemble.methods.setup import PILOT_PAIRS, Setup
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.prediction import batch_size
from shoal.ensemble.running.workers import Workers, gather
from shoal.ensemble.sampling.draws import Stream
from shoal.ensemble.spec.population import check_hypercube
from shoal.ensemble.spec.study import MOST_MEMBERS

_FEWEST = 64
_LARGEST_PILOT, _PILOT_BYTES, _PILOT_SECONDS = 4096, 5e7, 2.0
# The pilot's variances are raised to this one-sided confidence, so that the tolerance is seldom missed.
_ASSURANCE = 0.95
# Errors have long tails, so the variance that the audit will find is less sure than that.
_AUDIT_MARGIN = 2.0

Sizing = dict[str, Any]


def pilot_plans(setup: Setup) -> list[Plan]:
    """The model alone, and then its pairs with the solver. Their members enter no statistic."""
    plan = setup.plan
    count = max(PILOT_PAIRS, int(min(_LARGEST_PILOT, _PILOT_BYTES / plan.bytes, _PILOT_SECONDS / plan.cost)))
    alone = replace(plan, points=setup.draws.afresh(Stream.PILOT, count))
    audit = setup.audit and replace(setup.audit, members=PILOT_PAIRS)
    return [alone, audit_plan(setup, audit, Stream.PILOT)] if audit else [alone]


def run_pilot(plan: Plan, names: Sequence[str], workers: Workers) -> Arrays:
    """These outputs as (member, cell), without the members that fail."""
    batch = batch_size(plan.cost, plan.bytes, plan.model.needs, "cpu")
    return gather(workers, partial(_answer, plan, names), plan.points.count, batch, plan.model.needs.cpus)


def _answer(plan: Plan, names: Sequence[str], members: range, device: Device) -> Arrays:
    outputs = plan.evaluate(next(plan.points.inputs(members, len(members))), device)
    return {name: outputs[name].reshape(len(members), -1)[outputs["status"] != Status.FAILED] for name in names}


def request(setup: Setup) -> dict[str, Any]:
    """What a stored plan must have been made for, beside the store's identity, to be used again."""
    described = setup.description()
    return {key: described[key] for key in ("tolerance", "confidence", "correct_with")}


def decide(setup: Setup, run: Callable[[Plan, Sequence[str]], Arrays], held: Sizing | None) -> Sizing:
    """The cheapest numbers of runs for which σ² / members + σ_error² / pairs is small enough in every cell.

    A store that already `held` a plan keeps its choice of model and its members.
    """
    study, audit, plan, plans = setup.study, setup.audit, setup.plan, pilot_plans(setup)
    wide = student(study.replicates if study.design != "random" else _FEWEST, study.confidence)
    allowed = {key.removesuffix("_mean"): (half / wide) ** 2 for key, half in study.tolerance.items()}
    alone = run(plans[0], list(allowed))
    spread = max(_assured(len(v)) * v.var(0, float, ddof=1).max() / allowed[name] for name, v in alone.items())
    sizing: Sizing = {"request": request(setup), "solver_alone": False, "members": spread, "pairs": 0}
    if audit:
        paired, doubt, direct = run(plans[1], [*allowed, *(f"{name}_error" for name in allowed)]), 0.0, 0.0
        for name, limit in allowed.items():
            answers, errors = paired[name], paired[f"{name}_error"]
            factor = _assured(len(errors)) / limit
            variance = error_variance(compare(answers, errors, ()), len(errors), known_error(plan, audit, name)[0])
            doubt = max(doubt, _AUDIT_MARGIN * factor * variance.max())
            direct = max(direct, factor * (answers - errors).var(0, ddof=1).max())
        pairs = max(audit.members, doubt + math.sqrt(doubt * spread * plan.cost / plans[1].cost))
        members = spread / max(1 - doubt / pairs, 1e-9)
        sizing |= {"members": members, "pairs": math.ceil(pairs)}
        cheaper = max(direct, _FEWEST) * (plans[1].cost - plan.cost) < members * plan.cost + pairs * plans[1].cost
        if held["solver_alone"] if held else cheaper:
            sizing |= {"solver_alone": True, "members": direct, "pairs": 0}
    if not sizing["members"] <= MOST_MEMBERS:
        raise ShoalError(f"that tolerance needs {sizing['members']:.2g} members, over {MOST_MEMBERS:,}: widen it")
    members = study.replicates * math.ceil(max(sizing["members"], _FEWEST) / study.replicates)
    return sizing | {"members": max(members, held["members"] if held else 0)}


def _assured(count: int) -> float:
    if count < PILOT_PAIRS // 2:
        raise ShoalError("most of the pilot's members failed: narrow the inputs")
    return float((count - 1) / chdtri(count - 1, _ASSURANCE))


def sized(setup: Setup, sizing: Sizing) -> Setup:
    draws, model, audit = replace(setup.draws, count=sizing["members"]), setup.model, setup.audit
    check_hypercube(draws)
    if audit and sizing["solver_alone"]:
        model, audit = audit.solver, None
    elif audit:
        audit = replace(audit, members=sizing["pairs"])
    return replace(setup, model=model, draws=draws, audit=audit, sizing=sizing)
