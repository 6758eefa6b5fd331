"""The `statistics` group of a store."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.model import Status, has_answer
from shoal.core.names import stored_name
from shoal.core.problem import Arrays, dimension_attributes, units_attribute
from shoal.core.progress import Progress
from shoal.ensemble.estimators.correction import allow_for, correct
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.estimators.sample import Request, Sample
from shoal.ensemble.estimators.statistics import STATISTICS, Statistic, estimate
from shoal.ensemble.methods.findings import Assembly, Findings
from shoal.ensemble.methods.setup import Audit, Setup
from shoal.ensemble.running.evaluation import Evaluation
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, over_shards, reduce
from shoal.ensemble.running.session import Session
from shoal.ensemble.store.store import MEMBERS

# The statistics that have their output's units.
_IN_UNITS = ("mean", "std", "quantile", "error")

Estimates = dict[str, Arrays]


def request_for(setup: Setup, name: str, members: int) -> Request:
    study = setup.study
    thresholds, limits = (tuple(sorted(set(asked.get(name, ())))) for asked in (study.exceedance, study.below))
    replicates = min(study.replicates, members) if setup.draws.sampling != "random" and members > 1 else 0
    return Request(members, thresholds, limits, tuple(sorted(set(study.quantiles))), study.confidence, replicates)


def estimate_outputs(session: Session, setup: Setup, members: Evaluation, names: Collection[str]) -> Estimates:
    """The statistics of those outputs of the `members`, each along its cells."""
    plan, stored, tasks = members.plan, members.group.open(), {}
    requests = {name: request_for(setup, name, plan.points.count) for name in names}
    # Quantiles, replicates and a correction's crossings need all the members of a cell at once. Without them, a field's
    # moments come sooner by shards.
    by_shards = [
        name
        for name, request in requests.items()
        if name not in plan.kept or (plan.outputs[name].is_field and not _needs_values(setup, name, request))
    ]
    sound = has_answer(members.group.status()) if by_shards else np.empty(0, bool)
    merges = {name: over_shards(members.group, name, requests[name].cuts, sound) for name in by_shards}
    tables = reduce(merges, session.workers, session.report)
    for name, request in requests.items():
        asked = [s for s in STATISTICS.values() if s.is_asked(request) and (s.from_moments or name not in tables)]
        assembly, pairs = setup.findings.of(name) if setup.findings else (None, [])
        if name in tables:
            variable, request = plan.outputs[name], replace(request, replicates=0)
            table = tables[name]["table"].reshape(-1, *variable.shape(plan.coordinates))
            values = xr.DataArray(table, dims=("_moment", *variable.dims))
        else:
            values = stored[name]
        task = partial(_of_block, asked, request, name in tables, assembly, setup.allowances.get(name))
        tasks[name] = over_members(task, [values, *pairs])
    return reduce(tasks, session.workers, session.report)


def _needs_values(setup: Setup, name: str, request: Request) -> bool:
    asked = (statistic for statistic in STATISTICS.values() if statistic.is_asked(request))
    crossings = request.cuts and (setup.audit or name in setup.allowances)
    return bool(request.replicates or crossings or not all(statistic.from_moments for statistic in asked))


def _of_block(
    statistics: Sequence[Statistic],
    request: Request,
    summarised: bool,
    assembly: Assembly | None,
    allowance: float | None,
    values: np.ndarray,
    *pairs: np.ndarray,
) -> Arrays:
    """`values` are the members', or the table of their moments."""
    sample = Sample(request, values[:0], Moments(values)) if summarised else Sample(request, values)
    found = estimate(statistics, sample) | {"_count": np.full(values.shape[1], sample.count)}
    if assembly:
        present = ~np.isnan(values[:, 0]) if sample.unknown and not summarised else slice(None)
        assemble = partial(assembly, pairs, present, request.thresholds + request.limits)
        fitted = assemble()
        found = correct(found, sample, fitted, assemble(fit=False) if summarised and request.cuts else fitted)
        if [block.unsolved for block in fitted.blocks] == [0]:  # the reference has answered every member
            found |= estimate(statistics, Sample(replace(request, replicates=0), fitted.blocks[0].after))
        return found
    return found if allowance is None else allow_for(found, sample, np.array(allowance))


def as_dataset(session: Session, setup: Setup, found: Estimates) -> xr.Dataset:
    """With the attributes that tell what the statistics rest on."""
    plan, members = setup.plan, session.find(MEMBERS, setup.plan)
    status = members.group.status()
    counts = {stored_name(name): int(arrays["_count"].min()) for name, arrays in found.items()}
    facts = {
        "members": int(has_answer(status).sum()),
        "members_rerouted": int((status == Status.REROUTED_TO_SOLVER).sum()),
        "members_failed": int((status == Status.FAILED).sum()),
        "members_with": counts,
        "failure_reasons": members.commonest_reasons(),
        "quantities": [stored_name(name) for name, variable in plan.measured.items() if not variable.is_field],
        "confidence": setup.study.confidence,
        "intervals_cover": "sampling error only",
    }
    if setup.audit and setup.findings:
        facts |= _audit_facts(session, setup, setup.audit, setup.findings, found)
    elif setup.allowances:
        facts["intervals_cover"] = f"sampling error and {setup.model.name}'s error on rows held out of its training"
        facts["allowances"] = {stored_name(name): error for name, error in setup.allowances.items()}

    def axis(output: str, statistic: str) -> tuple[str, Any]:
        request = request_for(setup, output, plan.points.count)
        known = {
            "quantile": ("quantile", request.levels),
            "exceedance": (f"{output}_threshold", request.thresholds),
            "below": (f"{output}_limit", request.limits),
        }
        return known.get(statistic.split("_")[0], (f"{statistic}_index", range(len(found[output][statistic]))))

    return labelled(plan, found, axis).assign_attrs(facts)


def _audit_facts(session: Session, setup: Setup, audit: Audit, findings: Findings, found: Estimates) -> dict[str, Any]:
    relative = {
        stored_name(name): math.sqrt(
            np.nansum(own["error_rms"] ** 2) / (np.nansum(own["_reference_square"]) or math.inf)
        )
        for name, own in found.items()
    }
    session.report(Progress("audited", 1, 1, {"error": max(relative.values())}, model=setup.model.name))
    random, *targeted = (some.runs["status"].values for some in findings.direct)
    return {
        "intervals_cover": f"sampling error and {setup.model.name}'s error, relative to {audit.solver.name}",
        "audit_pairs": int(has_answer(random).sum()),
        "boundary_pairs": sum(map(len, targeted)),
        "pairs_failed": sum(int((status == Status.FAILED).sum()) for status in (random, *targeted)),
        "ladder": [[setup.label, setup.draws.count], *([rung.label, rung.pairs] for rung in audit.rungs)],
        "relative_errors": relative,
    }


def labelled(plan: Plan, found: Mapping[str, Arrays], axis: Callable[[str, str], tuple[str, Any]]) -> xr.Dataset:
    """Each output's statistics as `OUTPUT_STATISTIC`. `axis` names and labels a statistic's own axis, if it has one."""
    variables, labels = {}, dict[str, Any]()
    for output, statistics in found.items():
        cells = {dim: plan.coordinates[dim] for dim in plan.outputs[output].dims}
        for name in (name for name in statistics if not name.startswith("_")):
            dims = dict([axis(output, name)] if statistics[name].ndim > 1 else []) | cells
            units = units_attribute(plan.outputs[output].units if name.split("_")[0] in _IN_UNITS else "")
            variables[f"{output}_{name}"] = (list(dims), statistics[name].reshape([*map(len, dims.values())]), units)
            labels |= {dim: np.asarray(values) for dim, values in dims.items()}
    attributes = dimension_attributes(plan.outputs)
    # Zarr has no settled format for text of a fixed width.
    labels = {dim: values.astype(object) if values.dtype.kind == "U" else values for dim, values in labels.items()}
    return xr.Dataset(variables, {dim: (dim, values, attributes.get(dim)) for dim, values in labels.items()})
