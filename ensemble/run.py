"""Running a study: its pilot, members, audits, sensitivity rows and statistics, as far as its store lacks them."""

from pathlib import Path

import xarray as xr

from shoal.ensemble import lifecycle, sizing
from shoal.ensemble.auditing import audit_plan, most_boundary_pairs, run_audits
from shoal.ensemble.budget import Budget
from shoal.ensemble.claim import claim
from shoal.ensemble.filling import Hire, check_shared, fill_group
from shoal.ensemble.place import locate
from shoal.ensemble.preparation import Prepared
from shoal.ensemble.sensitivity import sensitivity_plan
from shoal.ensemble.statistics import compute_statistics
from shoal.ensemble.store import open_store, stored_status
from shoal.physics.model import Needs, Status
from shoal.physics.progress import Progress, Report, note


def run_study(prepared: Prepared, out: str | Path, hire: Hire, report: Report) -> xr.DataTree:
    """All checks come before any member runs."""
    path = locate(out)
    with claim(path):
        held = lifecycle.attributes(path)
        if prepared.study.tolerance:
            prepared = _size(prepared, held and held.get("sizing"), hire, report)
        _complete(prepared, path, hire, report)
        return open_store(path)


def _size(prepared: Prepared, stored: sizing.Sizing | None, hire: Hire, report: Report) -> Prepared:
    if not stored or stored["request"] != sizing.request(prepared):
        plans, budget = sizing.pilot_plans(prepared), Budget(prepared.study.solver_budget, prepared.times)
        budget.add_rerouted(plans[0], plans[0].sampler.count)
        if prepared.audit:
            budget.add("for the pilot", prepared.audit.solver, sizing.PILOT_PAIRS, plans[1])
        budget.announce(report)
        with hire(sum(plan.cost * plan.sampler.count for plan in plans), plans[-1].model.needs) as workers:
            stored = sizing.decide(prepared, lambda plan, names: sizing.run_pilot(plan, names, workers), stored)
    prepared = sizing.sized(prepared, stored)
    pairs = f" and {stored['pairs']:,} audited pairs" if stored["pairs"] else ""
    alone = ", which alone is cheaper here than the emulator with its audit" * stored["solver_alone"]
    report(note(f"The tolerance needs {stored['members']:,} members of {prepared.model.name}{pairs}{alone}"))
    return prepared


def _complete(prepared: Prepared, path: Path, hire: Hire, report: Report) -> None:
    study, audit = prepared.study, prepared.audit
    members = lifecycle.inspect(path, prepared)
    plan, budget, variants = members.plan, Budget(study.solver_budget, prepared.times), None
    work = [(members, int(members.unanswered().sum()))]
    if study.sensitivity:
        variants = lifecycle.sibling(
            path, "sensitivity", sensitivity_plan(plan, prepared.draws, study.sensitivity.members)
        )
        work.append((variants, lifecycle.pending_siblings(variants)))
    for store, pending in work:
        budget.add_rerouted(store.plan, pending)
        if prepared.sizing and prepared.sizing["solver_alone"]:
            budget.add("in place of the emulator", plan.model, pending, store.plan)
    seconds, cpus = sum(store.plan.cost * pending for store, pending in work), plan.model.needs.cpus
    pairs = audit and lifecycle.sibling(path, "audit", audit_plan(prepared, audit))
    if audit and pairs:
        if pairs.outdated:
            lifecycle.check_no_fallbacks(members)
        work.append((pairs, lifecycle.pending_siblings(pairs)))
        budget.add("for the audit", audit.solver, work[-1][1], plan)
        budget.add("near thresholds", audit.solver, most_boundary_pairs(plan, audit), plan)
        cpus = max(cpus, audit.solver.needs.cpus)
    unanswered = any(pending for _, pending in work) or (audit and Status.FAILED in stored_status(path, "boundary"))
    if lifecycle.is_complete(path, prepared) and not unanswered:
        return
    lifecycle.check_space(work)
    for cause in sorted({profile.sharing for profile in prepared.profiles.values()} - {""}):
        report(note(f"Your function {cause}, so its calls take turns. In a tempfile folder they run side by side"))
    budget.announce(report)

    with hire(seconds + budget.seconds, Needs(plan.model.needs.gpu, cpus)) as workers:
        check_shared(path, workers)
        lifecycle.begin(members, prepared)
        fill_group(members, workers, budget.watching(plan, report), study.max_failed)
        findings = run_audits(members, pairs, prepared, audit, workers, report) if audit and pairs else None
        if variants:
            lifecycle.begin_sibling(variants)
            # A row fails with any of its variants.
            fill_group(
                variants,
                workers,
                report,
                max(study.max_failed, min(study.max_failed * variants.plan.sampler.axes[0].length, 0.5)),
            )
        if findings:
            figures = {"error": max(map(findings.relative_error, findings.tables))}
            report(Progress("audited", 1, 1, figures, model=prepared.model.name))
        lifecycle.finish(path, compute_statistics(members, prepared, workers, report, findings, variants))
