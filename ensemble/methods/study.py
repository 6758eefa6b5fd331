"""A study from its start to its statistics, as far as its store lacks them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, create_model

from shoal.core.errors import ShoalError
from shoal.core.model import Status
from shoal.core.progress import Report, note, silent
from shoal.ensemble.methods.audit import AUDIT, TARGETED, audit_plans, expected_pairs, run_audit
from shoal.ensemble.methods.method import Method
from shoal.ensemble.methods.sensitivity import Sensitivity
from shoal.ensemble.methods.setup import Setup, set_up
from shoal.ensemble.methods.sizing import describe_runs, size_study, sized
from shoal.ensemble.methods.statistics import as_dataset, estimate_outputs
from shoal.ensemble.methods.tolerance import Growth
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session
from shoal.ensemble.spec.documents import Source, read
from shoal.ensemble.spec.study import Study
from shoal.ensemble.store.group import stored_status
from shoal.ensemble.store.store import MEMBERS

# The further questions that a study may ask, by their keys, in the order in which they are answered.
METHODS: dict[str, type[Method]] = {"sensitivity": Sensitivity}


def study_type() -> type[Study]:
    """`Study`, with a key for each method. Its value is the method's options, or `true` for their defaults."""
    return _with_methods(tuple(METHODS.items()))


@cache
def _with_methods(methods: tuple[tuple[str, type[Method]], ...]) -> type[Study]:
    switch = BeforeValidator(lambda given: ({} if given else None) if isinstance(given, bool) else given)
    keys: dict[str, Any] = {key: (Annotated[method | None, switch], None) for key, method in methods}
    return create_model("Study", __base__=Study, **keys)


def run_study(session: Session, setup: Setup) -> xr.DataTree:
    """All checks of a round come before it changes the store. Only a study with a tolerance has several rounds."""
    setup, growth = size_study(session, setup), Growth()
    methods: list[Method] = [method for key in METHODS if (method := getattr(setup.study, key, None))]
    if not (budget := _open_round(session, setup, methods, first=True)):
        return session.store.open()
    watched = {goal.output for goal in setup.study.goals}
    while True:
        session.evaluate(MEMBERS, setup.plan, report=budget.watching(setup.plan, session.report))
        members, sizing = session.find(MEMBERS, setup.plan), None
        # Which members the audit solves depends on all of them, so it waits until there are about enough.
        if watched and setup.audit and not (setup.sizing or {}).get("audited"):
            sizing = growth.next_sizing(setup, estimate_outputs(session, setup, members, watched), audited=False)
        if not sizing:
            setup = replace(setup, findings=run_audit(session, setup, setup.audit, budget) if setup.audit else None)
            found = estimate_outputs(session, setup, members, watched) if watched else {}
            if not (sizing := growth.next_sizing(setup, found, audited=True) if watched else None):
                break
        if sizing["solver_alone"] and setup.audit:
            session.store.set_members_aside()
        setup = sized(replace(setup, findings=None), sizing)
        session.report(note(f"The tolerance is not met yet, so going on to {describe_runs(setup)}"))
        budget = _open_round(session, setup, methods) or budget
    found |= estimate_outputs(session, setup, members, [name for name in setup.plan.measured if name not in found])
    statistics = as_dataset(session, setup, {name: found[name] for name in setup.plan.measured})
    statistics = statistics.assign_attrs(growth.verdicts(setup, found) if watched else {})
    for method in methods:
        statistics = _with_results(statistics, method.run(session, setup, statistics))
    session.store.finish(statistics)
    return session.store.open()


def _open_round(session: Session, setup: Setup, methods: list[Method], first: bool = False) -> Budget | None:
    """Check the store, the space and the budget, and begin. Gives None if the store has it all already."""
    plans = {MEMBERS: setup.plan} | {name: plan for method in methods for name, plan in method.plans(setup).items()}
    plans |= audit_plans(setup, setup.audit) if setup.audit else {}
    _check_continues(session, setup, plans)
    left = {name: session.find(name, plan).unanswered() for name, plan in plans.items()}
    retried = setup.audit and Status.FAILED in stored_status(session.store.path, TARGETED)
    unknown = retried or any(method.adaptive for method in methods)
    if first and not (unknown or any(left.values())) and session.store.is_finished(setup.description()):
        return None
    budget = _budget(setup, plans, left)
    session.expect(plans, budget.seconds)
    budget.announce(session.report if first or (setup.sizing or {}).get("audited") else silent)
    _begin(session, setup)
    return budget


def load_study(source: Source, memory: dict[str, Any] | None = None, report: Report = silent) -> Setup:
    return set_up(*read(study_type(), source), memory or {}, report)


def _check_continues(session: Session, setup: Setup, plans: Mapping[str, Plan]) -> None:
    """Members of the same identity may still not do for what is asked of them now."""
    path, group = session.store.path, session.find(MEMBERS, setup.plan).group
    for name, counted in group.counted.items():
        for threshold in sorted(set(setup.plan.thresholds(name)) - set(counted)):
            raise ShoalError(f"{path} kept no fields, so it cannot count {name} > {threshold:g}: choose another --out")
    finished = np.flatnonzero((status := stored_status(path, MEMBERS)) != Status.PENDING)
    if len(finished) and (least := finished[-1] + 1) > group.count:
        raise ShoalError(f"{path} already holds more members: ask for {least} or more, or choose another --out")
    if not setup.model.reference and Status.REROUTED_TO_SOLVER in status:
        before = session.store.attributes()["study"]["correct_with"]["hash"]
        if not setup.audit or setup.audit.solver.fingerprint != before or session.find(AUDIT, plans[AUDIT]).outdated:
            raise ShoalError(f"{path} has members that fell back on another 'correct_with': choose another --out")


def _budget(setup: Setup, plans: Mapping[str, Plan], left: Mapping[str, int]) -> Budget:
    budget, each = Budget(setup.study.solver_budget, setup.times), setup.plan.runs_each
    paired = audit_plans(setup, setup.audit) if setup.audit else {}
    for name in (name for name in plans if name not in paired):
        budget.add_rerouted(plans[name], left[name])
        if setup.sizing_has_solver:
            budget.add("in place of the emulator", setup.model, left[name] * plans[name].runs_each)
    if setup.audit:
        for name, rung in zip(paired, setup.audit.rungs, strict=False):
            budget.add("on the ladder's rungs", rung.model, left[name] * each)
        budget.add("for the audit", setup.audit.solver, left[AUDIT] * each)
        budget.add("near thresholds and in the tails", setup.audit.solver, expected_pairs(setup, setup.audit) * each)
    return budget


def _begin(session: Session, setup: Setup) -> None:
    """Workers that cannot start or cannot see the store are found out first."""
    group, _ = session.find(MEMBERS, setup.plan).group, session.workers
    facts = {"study": setup.description(), "model_hash": setup.model.fingerprint, "sizing": setup.sizing}
    session.store.begin(
        facts | {"functions": setup.memory, "shard_size": group.shard, "counted_thresholds": group.counted}
    )


def _with_results(statistics: xr.Dataset, results: xr.Dataset) -> xr.Dataset:
    numbers = [f"{name}: {value.item():.6g}" for name, value in results.items() if not value.ndim]
    remarks = [*statistics.attrs.get("remarks", ()), *numbers, *results.attrs.get("remarks", ())]
    return statistics.assign(results).assign_attrs(results.attrs | ({"remarks": remarks} if remarks else {}))
