"""A pilot chooses the models of a ladder, and their first numbers of runs.

It runs a few pairs through all the models, and some members through the cheapest. That gives, for each key of a
tolerance, the sampling variance and the variance of each model's error against each other one. Every rising choice of
models is then given its cheapest numbers of runs, and the cheapest choice is taken. No statistic uses the pilot's runs.
"""

import itertools
import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from shoal.core.problem import Arrays
from shoal.core.progress import note
from shoal.ensemble.estimators.allocation import allocate, ladders
from shoal.ensemble.estimators.intervals import ratio, student
from shoal.ensemble.estimators.pairs import fit_line
from shoal.ensemble.methods.findings import by_cells, reference_values
from shoal.ensemble.methods.setup import Audit, Rung, Setup
from shoal.ensemble.methods.statistics import Estimates, estimate_outputs
from shoal.ensemble.methods.tolerance import AIM, check_reachable, first_members, may_be_zero, round_members
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.wrappers import Paired, between_name
from shoal.ensemble.sampling.draws import Stream
from shoal.ensemble.spec.population import check_hypercube
from shoal.ensemble.spec.study import Goal
from shoal.ensemble.store.group import stored_status
from shoal.ensemble.store.store import MEMBERS

# A few pairs understate errors with a long tail. If they lead to a large audit, one in so many of its pairs is tried.
_PILOT_PAIRS, _PILOT_SHARE, _MOST_PILOT_PAIRS = 16, 8, 512
_PILOT_MEMBERS, _PILOT_BYTES, _PILOT_SECONDS = (64, 4096), 5e7, 0.1
# An audit's part of a statistic's variance, in units of τ²/m for m pairs whose errors have the variance τ². These are
# rough, and only choose the models: the numbers of runs follow the intervals as they come.
_AUDIT_FACTORS = {"mean": 1.5, "std": 2.0, "quantile": 20.0, "exceedance": 20.0, "below": 20.0}
# A Latin hypercube cannot be extended, so it is planned with this much to spare.
_HYPERCUBE_MARGIN = 1.6

Sizing = dict[str, Any]


def size_study(session: Session, setup: Setup) -> Setup:
    """The study with its models and its first numbers of runs. A store keeps its members and their model."""
    study, audit = setup.study, setup.audit
    if not (study.tolerance or (audit and len(audit.choices) > 1)):
        return setup
    if "design" not in study.model_fields_set and (before := session.store.attributes().get("study")):
        setup = replace(setup, draws=replace(setup.draws, sampling=before["design"] if study.tolerance else "random"))
    if (held := _held(session, setup)) and held.get("asked") == _asked(setup) and not _is_outdated(session, setup):
        return sized(setup, {key: value for key, value in held.items() if key != "first"})
    if audit or setup.draws.sampling == "lhs":
        sizing = _decide(setup, *_run_pilot(session, setup, _PILOT_PAIRS), held)
        if (pairs := min(sizing["pairs"] // _PILOT_SHARE, _MOST_PILOT_PAIRS)) > 2 * _PILOT_PAIRS:
            sizing = _decide(setup, *_run_pilot(session, setup, pairs), held)
    else:
        sizing = {"models": [], "members": first_members(setup), "pairs": 0, "rung_pairs": [], "solver_alone": False}
    if held and study.tolerance:
        fixed = setup.draws.sampling == "lhs"
        sizing["members"] = held["members"] if fixed else max(sizing["members"], held["members"])
    setup = sized(setup, sizing | {"asked": _asked(setup)})
    alone = ", which alone is cheaper here than the emulator with its audit" if setup.sizing_has_solver else ""
    session.report(note(f"Starting with {describe_runs(setup)}{alone}"))
    return setup


def sized(setup: Setup, sizing: Sizing) -> Setup:
    """`models` are places among the audit's `choices`: that of the members' model, and then those of the rungs."""
    members = sizing["members"] if setup.study.tolerance else setup.draws.count
    check_hypercube(draws := replace(setup.draws, count=members))
    model, audit = setup.model, setup.audit
    if audit and sizing["solver_alone"]:
        model, audit = audit.solver, None
    elif audit:
        first, *rest = (audit.choices[place] for place in sizing["models"])
        rungs = tuple(replace(rung, pairs=pairs) for rung, pairs in zip(rest, sizing["rung_pairs"], strict=True))
        model, audit = first.model, replace(audit, members=sizing["pairs"], rungs=rungs)
    return replace(setup, model=model, draws=draws, audit=audit, sizing=sizing)


def _asked(setup: Setup) -> dict[str, Any]:
    """All that a sizing answers."""
    asked = setup.description()
    choices = [[rung.model.fingerprint, rung.pairs] for rung in (setup.audit.choices if setup.audit else ())]
    keys = ("tolerance", "quantiles", "exceedance", "below", "confidence", "correct_with", "members")
    return {key: asked[key] for key in keys} | {"choices": choices}


def _held(session: Session, setup: Setup) -> Sizing | None:
    """The store's sizing, if it has members, with the place of their model as `first`. Another study's is refused."""
    if "study" not in (facts := session.store.attributes()):
        return None
    models = [*(rung.model for rung in setup.audit.choices), setup.audit.solver] if setup.audit else [setup.model]
    places = (place for place, model in enumerate(models) if model.fingerprint == facts["model_hash"])
    first, members = next(places, 0) if setup.study.tolerance else 0, len(stored_status(session.store.path, MEMBERS))
    sizing = facts.get("sizing") or {}
    members = max(members, sizing.get("members", 0)) if setup.study.tolerance else setup.draws.count
    session.find(MEMBERS, replace(setup, model=models[first], draws=replace(setup.draws, count=members)).plan)
    return sizing | {"first": first, "members": members}


def _is_outdated(session: Session, setup: Setup) -> bool:
    return bool(setup.audit) and session.find("pilot_audit", _pilots(setup, _PILOT_PAIRS)["pilot_audit"]).outdated


def _by_cost(setup: Setup, audit: Audit) -> list[int]:
    """The places of the choices, from the cheapest. With `members`, the study's own model comes first in any case."""
    order = sorted(range(len(audit.choices)), key=lambda place: audit.choices[place].model.cost(setup.times))
    return order if setup.study.tolerance else order[order.index(0) :]


def _pilots(setup: Setup, pairs: int) -> dict[str, Plan]:
    audit, goals, plans = setup.audit, setup.study.goals, {}
    fields = any(setup.plan.outputs[goal.output].is_field for goal in goals)
    keep: Literal["outputs", "quantities"] = "outputs" if fields else "quantities"
    first, *between = [audit.choices[place].model for place in _by_cost(setup, audit)] if audit else [setup.model]
    if goals:
        one = replace(setup.plan, model=first)
        most = np.clip(
            min(_PILOT_BYTES / one.bytes if fields else math.inf, _PILOT_SECONDS / one.cost), *_PILOT_MEMBERS
        )
        count = max(2 ** round(math.log2(most)), 4 * setup.study.replicates)
        draws = replace(setup.draws.afresh(Stream.PILOT, count), sampling=setup.draws.sampling)
        plans["pilot"] = Plan(first, draws, setup.times, keep)
    if audit:
        draws = setup.draws.afresh(Stream.PILOT, pairs)
        plans["pilot_audit"] = Plan(Paired(first, audit.solver, fields, tuple(between)), draws, setup.times, keep)
    return plans


def _run_pilot(session: Session, setup: Setup, pairs: int) -> tuple[Estimates, xr.Dataset | None]:
    """The plain statistics of the pilot's members, and its pairs."""
    plans, budget = _pilots(setup, pairs), Budget(setup.study.solver_budget, setup.times)
    left = {name: session.find(name, plan).unanswered() for name, plan in plans.items()}
    if "pilot" in plans:
        budget.add_rerouted(plans["pilot"], left["pilot"])
    if setup.audit:
        budget.add("for the pilot", setup.audit.solver, left["pilot_audit"] * setup.plan.runs_each)
    budget.announce(session.report)
    session.expect(plans)
    runs = {name: session.evaluate(name, plan, max(session.max_failed, 0.5)) for name, plan in plans.items()}
    names = {goal.output for goal in setup.study.goals}
    found = estimate_outputs(session, setup, session.find("pilot", plans["pilot"]), names) if names else {}
    return found, runs.get("pilot_audit")


class _Demand(NamedTuple):
    """Variances of one run, in units of a goal's: of a member, and of the error between any two models, by their order.

    Rungs are of no use to a goal that is met by `targeted` pairs.
    """

    sampling: float
    errors: np.ndarray
    targeted: bool


def _demand(setup: Setup, goal: Goal, found: Estimates, pairs: xr.Dataset | None, models: int) -> _Demand:
    own, z = found[goal.output], ndtri((1 + setup.study.confidence) / 2)
    best, count, slope = own[goal.statistic], own["_count"][0], np.ones(1)
    half = (own[f"{goal.statistic}_high"] - own[f"{goal.statistic}_low"]) / 2
    if goal.statistic in ("exceedance", "below"):  # an error moves a probability by about the density of a normal
        best = best.clip(1 / count, 1 - 1 / count)
        slope = ratio(np.exp(-(ndtri(best) ** 2) / 2), math.sqrt(2 * math.pi) * own["std"])
    allowed = np.where(may_be_zero(goal, own), 0, np.maximum(goal.allowed(best), 1e-100))
    excess = np.nan_to_num(ratio(half, allowed), posinf=0).max()
    sampling = count * excess ** (1 / _rate(setup, own) if excess > 1 else 2)
    weights = _AUDIT_FACTORS[goal.statistic] * np.square(z * ratio(slope, allowed)).reshape(-1, best.shape[-1]).max(
        axis=0
    )
    errors = (
        np.zeros((1, 1)) if pairs is None else (_error_variances(pairs, goal.output, models) * weights).max(axis=-1)
    )
    return _Demand(sampling, errors, goal.statistic not in ("mean", "std"))


def _rate(setup: Setup, own: Arrays) -> float:
    """The power of n by which the pilot's mean has narrowed since each replicate had one member: from a half to 1."""
    count, replicates = own["_count"][0], setup.study.replicates
    if setup.draws.sampling != "sobol" or count <= replicates:
        return 0.5
    random = student(replicates, setup.study.confidence) * own["std"] / math.sqrt(count)
    gain = np.nan_to_num(ratio(random, (own["mean_high"] - own["mean_low"]) / 2))
    least = max(gain[gain > 0].min(initial=math.inf), 1)
    return min(0.5 + math.log(least) / math.log(count / replicates), 1)


def _error_variances(pairs: xr.Dataset, name: str, models: int) -> np.ndarray:
    """(lower, upper, cell): what a line through one model's answers leaves of the variance of a later one's."""
    names = (name, *(between_name(name, place) for place in range(models - 2)), f"{name}_error")
    answers = [by_cells(pairs, key) for key in names]
    table = np.array([*answers[:-1], reference_values(answers[0], answers[-1])], float)
    table, variances = table[:, ~np.isnan(table[..., 0]).any(axis=0)], np.zeros((models, models, table.shape[-1]))
    for lower, upper in zip(*np.triu_indices(models, 1), strict=True) if table.shape[1] > 1 else ():
        line, freed = fit_line(table[lower], table[upper])
        variances[lower, upper] = ((table[upper] - line(table[lower])) * freed).var(axis=0, ddof=1)
    return variances


def _decide(setup: Setup, found: Estimates, pairs: xr.Dataset | None, held: Sizing | None) -> Sizing:
    audit, study = setup.audit, setup.study
    order = _by_cost(setup, audit) if audit else []
    demands = [_demand(setup, goal, found, pairs, len(order) + 1) for goal in study.goals]
    check_reachable(setup, max((demand.sampling for demand in demands), default=0), found)
    if not audit or pairs is None:
        members = _first_count(setup, max(demand.sampling for demand in demands) / AIM)
        return {"models": [], "members": members, "pairs": 0, "rung_pairs": [], "solver_alone": False}
    rungs = [*(audit.choices[place] for place in order), Rung(audit.solver, audit.solver.name, setup.residuals)]
    places, options = [*order, len(audit.choices)], []
    for ladder in ladders(len(rungs)):
        first = held["first"] if held else places[ladder[0]] if demands else 0
        # A rung that the user has given its pairs stays.
        if places[ladder[0]] == first and all(k in ladder for k in range(ladder[0], len(rungs)) if rungs[k].pairs):
            counts, costs = _plan_ladder(
                setup, [rungs[k] for k in ladder], ladder, demands or [_of_all(setup, pairs, len(rungs))]
            )
            options.append((float(counts @ costs), ladder, counts, costs))
    _, ladder, counts, _ = min(options, key=lambda option: option[0])
    members, *steps = np.ceil(counts).astype(int).tolist()
    sampling = max((demand.sampling for demand in demands), default=0)
    return {
        "models": [places[k] for k in ladder[:-1]],
        "members": _first_count(replace(setup, model=rungs[ladder[0]].model), members)
        if demands
        else setup.draws.count,
        # About how many runs the reference would need by itself.
        "alone": _first_count(replace(setup, model=audit.solver), sampling / AIM) if demands else 0,
        "pairs": steps[-1] if steps else 0,
        "rung_pairs": steps[:-1],
        "solver_alone": not steps,
        # The share of the tolerance's variance that is left to the members.
        "sampling_share": float(np.clip(sampling / AIM / max(members, 1), 0.25, 1)),
    }


def _of_all(setup: Setup, pairs: xr.Dataset, models: int) -> _Demand:
    """Without a tolerance, a ladder serves the means of all quantities, each against its own variance."""
    errors = np.zeros((models, models))
    for name in (name for name in setup.plan.measured if name in pairs):
        variance = np.nanvar(by_cells(pairs, name), axis=0)
        errors += ratio(_error_variances(pairs, name, models), variance).mean(axis=-1)
    return _Demand(0, errors, False)


def _plan_ladder(
    setup: Setup, rungs: list[Rung], ladder: tuple[int, ...], demands: list[_Demand]
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of members and of each step's pairs, and the cost of one of each."""
    costs = setup.costs_of([rung.model for rung in rungs])
    least = np.array(
        [
            first_members(replace(setup, model=rungs[0].model)),
            *(
                upper.pairs or lower.least_pairs_above(bool(setup.study.tolerance))
                for lower, upper in itertools.pairwise(rungs)
            ),
        ],
        float,
    )
    if len(rungs) > 1 and (asked := setup.study.correct_with[-1:]) and asked[0].members:
        least[-1] = asked[0].members
    counts = least
    for sampling, errors, targeted in demands:
        steps = errors[ladder[:-1], ladder[1:]]
        if targeted and len(steps):
            steps = np.append(0 * steps[1:], errors[ladder[0], ladder[-1]])
        if not setup.study.tolerance:
            return _beside_members(setup, steps, costs, least, rungs)
        counts = np.maximum(counts, allocate(np.array([sampling, *steps]) / AIM, costs, least))
    costs[-1] *= 1 + (len(rungs) > 1 and any(demand.targeted for demand in demands))
    return counts, costs


def _beside_members(
    setup: Setup, steps: np.ndarray, costs: np.ndarray, least: np.ndarray, rungs: list[Rung]
) -> tuple[np.ndarray, np.ndarray]:
    """The reference's pairs are fixed, and the rungs' in the cheapest ratio to them, but no more than the members.

    Ladders then differ in their variance too, so the costs are scaled by it.
    """
    best = np.sqrt(steps / costs[1:])
    wanted = np.minimum(least[-1] * best / best[-1] if best[-1] else np.inf, setup.draws.count)
    pairs = np.where([bool(rung.pairs) for rung in rungs[1:-1]] + [True], least[1:], np.maximum(wanted, least[1:]))
    return np.append(0, pairs), costs * ((steps / pairs).sum() + 1e-300)


def _first_count(setup: Setup, planned: float) -> int:
    """Designs that can be extended start with fewer. A Latin hypercube needs them all."""
    share = {"random": 0.75, "sobol": 0.5, "lhs": _HYPERCUBE_MARGIN}[setup.draws.sampling]
    return round_members(setup, max(share * planned, first_members(setup)))


def describe_runs(setup: Setup) -> str:
    audit = setup.audit
    steps = [*((rung.pairs, rung.label) for rung in audit.rungs), (audit.members, audit.solver.name)] if audit else []
    pairs = (f"{count:,} pairs with {label}" for count, label in steps)
    return ", ".join([f"{setup.draws.count:,} members of {setup.label}", *pairs])
