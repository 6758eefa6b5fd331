"""Running a study: its pilot, members, audits, sensitivity rows and statistics, as far as its store lacks them."""

from pathlib import Path

import xarray as xr

from shoal.core.model import Needs, Status
from shoal.core.progress import Progress, Report, note
from shoal.ensemble.methods import tolerance as sizing
from shoal.ensemble.methods.audit import audit_plan, most_boundary_pairs, run_audits
from shoal.ensemble.methods.sensitivity import sensitivity_plan
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.methods.statistics import compute_statistics
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.session import StartWorkers, check_shared, fill_group
from shoal.ensemble.store import store as lifecycle
from shoal.ensemble.store.group import open_store, stored_status
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.paths import locate


def run_study(setup: Setup, out: str | Path, start_workers: StartWorkers, report: Report) -> xr.DataTree:
    """All checks come before any member runs."""
    path = locate(out)
    with lock_output(path):
        held = lifecycle.attributes(path)
        if setup.study.tolerance:
            setup = _size(setup, held and held.get("sizing"), start_workers, report)
        _complete(setup, path, start_workers, report)
        return open_store(path)


def _size(setup: Setup, stored: sizing.Sizing | None, start_workers: StartWorkers, report: Report) -> Setup:
    if not stored or stored["request"] != sizing.request(setup):
        plans, budget = sizing.pilot_plans(setup), Budget(setup.study.solver_budget, setup.times)
        budget.add_rerouted(plans[0], plans[0].points.count)
        if setup.audit:
            budget.add("for the pilot", setup.audit.solver, sizing.PILOT_PAIRS, plans[1])
        budget.announce(report)
        with start_workers(sum(plan.cost * plan.points.count for plan in plans), plans[-1].model.needs) as workers:
            stored = sizing.decide(setup, lambda plan, names: sizing.run_pilot(plan, names, workers), stored)
    setup = sizing.sized(setup, stored)
    pairs = f" and {stored['pairs']:,} audited pairs" if stored["pairs"] else ""
    alone = ", which alone is cheaper here than the emulator with its audit" * stored["solver_alone"]
    report(note(f"The tolerance needs {stored['members']:,} members of {setup.model.name}{pairs}{alone}"))
    return setup


def _complete(setup: Setup, path: Path, start_workers: StartWorkers, report: Report) -> None:
    study, audit = setup.study, setup.audit
    members = lifecycle.inspect(path, setup)
    plan, budget, variants = members.plan, Budget(study.solver_budget, setup.times), None
    work = [(members, int(members.unanswered().sum()))]
    if study.sensitivity:
        variants = lifecycle.sibling(
            path, "sensitivity", sensitivity_plan(plan, setup.draws, study.sensitivity.members)
        )
        work.append((variants, lifecycle.pending_siblings(variants)))
    for store, pending in work:
        budget.add_rerouted(store.plan, pending)
        if setup.sizing and setup.sizing["solver_alone"]:
            budget.add("in place of the emulator", plan.model, pending, store.plan)
    seconds, cpus = sum(store.plan.cost * pending for store, pending in work), plan.model.needs.cpus
    pairs = audit and lifecycle.sibling(path, "audit", audit_plan(setup, audit))
    if audit and pairs:
        if pairs.outdated:
            lifecycle.check_no_fallbacks(members)
        work.append((pairs, lifecycle.pending_siblings(pairs)))
        budget.add("for the audit", audit.solver, work[-1][1], plan)
        budget.add("near thresholds", audit.solver, most_boundary_pairs(plan, audit), plan)
        cpus = max(cpus, audit.solver.needs.cpus)
    unanswered = any(pending for _, pending in work) or (audit and Status.FAILED in stored_status(path, "boundary"))
    if lifecycle.is_complete(path, setup) and not unanswered:
        return
    lifecycle.check_space(work)
    for cause in sorted({profile.sharing for profile in setup.profiles.values()} - {""}):
        report(note(f"Your function {cause}, so its calls take turns. In a tempfile folder they run side by side"))
    budget.announce(report)

    with start_workers(seconds + budget.seconds, Needs(plan.model.needs.gpu, cpus)) as workers:
        check_shared(path, workers)
        lifecycle.begin(members, setup)
        fill_group(members, workers, budget.watching(plan, report), study.max_failed)
        findings = run_audits(members, pairs, setup, audit, workers, report) if audit and pairs else None
        if variants:
            lifecycle.begin_sibling(variants)
            # A row fails with any of its variants.
            fill_group(
                variants,
                workers,
                report,
                max(study.max_failed, min(study.max_failed * variants.plan.points.axes[0].length, 0.5)),
            )
        if findings:
            figures = {"error": max(map(findings.relative_error, findings.tables))}
            report(Progress("audited", 1, 1, figures, model=setup.model.name))
        lifecycle.finish(path, compute_statistics(members, setup, workers, report, findings, variants))
