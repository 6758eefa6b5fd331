"""The `statistics` group of a store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.model import Status, has_answer
from shoal.core.names import stored_name
from shoal.core.problem import Arrays, dimension_attributes, units_attribute
from shoal.ensemble.estimators.correction import correct
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.estimators.sample import Request, Sample
from shoal.ensemble.estimators.statistics import STATISTICS, Statistic, estimate
from shoal.ensemble.methods.audit import Findings
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, over_shards, reduce
from shoal.ensemble.running.session import Session
from shoal.ensemble.store.store import MEMBERS

# The statistics that have their output's units.
_IN_UNITS = ("mean", "std", "quantile", "error")


def compute_statistics(session: Session, setup: Setup, findings: Findings | None = None) -> xr.Dataset:
    plan, study, members = setup.plan, setup.study, session.find(MEMBERS, setup.plan)
    status, stored, tasks = members.group.status(), members.group.open(), {}
    count, levels = int((sound := has_answer(status)).sum()), tuple(sorted(set(study.quantiles)))
    replicates = min(study.replicates, count) if study.design != "random" and count > 1 else 0
    for name, variable in plan.measured.items():
        request = Request(count, plan.thresholds(name), levels, study.confidence, replicates)
        asked = [s for s in STATISTICS.values() if s.is_asked(request) and (s.from_moments or name in plan.kept)]
        # Replicates, too, need all the members of a cell at once. A field's moments alone come sooner by shards.
        if name in plan.kept and (replicates or not variable.is_field or not all(s.from_moments for s in asked)):
            tasks[name] = over_members(partial(_of_values, asked, request), [stored[name]])
        else:
            of_moments = partial(_of_moments, asked, replace(request, replicates=0))
            tasks[name] = over_shards(of_moments, members.group, name, request.thresholds, sound)
    found = reduce(tasks, session.workers, session.report)
    facts = {
        "members": count,
        "members_rerouted": int((status == Status.REROUTED_TO_SOLVER).sum()),
        "members_failed": len(status) - count,
        "failure_reasons": members.commonest_reasons(),
        "quantities": [stored_name(name) for name, variable in plan.measured.items() if not variable.is_field],
        "confidence": study.confidence,
        "intervals_cover": "sampling error only",
    }
    if findings:
        found = {name: correct(raw, count, findings.errors[name], study.confidence) for name, raw in found.items()}
        facts |= findings.facts

    def axis(output: str, statistic: str) -> tuple[str, Any]:
        known = {"quantile": ("quantile", levels), "exceedance": (f"{output}_threshold", plan.thresholds(output))}
        return known.get(statistic.split("_")[0], (f"{statistic}_index", range(len(found[output][statistic]))))

    return labelled(plan, found, axis).assign_attrs(facts)


def labelled(plan: Plan, found: Mapping[str, Arrays], axis: Callable[[str, str], tuple[str, Any]]) -> xr.Dataset:
    """Each output's statistics as `OUTPUT_STATISTIC`. `axis` names and labels a statistic's own axis, if it has one."""
    variables, labels = {}, dict[str, Any]()
    for output, statistics in found.items():
        cells = {dim: plan.coordinates[dim] for dim in plan.outputs[output].dims}
        for name in (name for name in statistics if name != "trials"):
            dims = dict([axis(output, name)] if statistics[name].ndim > 1 else []) | cells
            units = units_attribute(plan.outputs[output].units if name.split("_")[0] in _IN_UNITS else "")
            variables[f"{output}_{name}"] = (list(dims), statistics[name].reshape([*map(len, dims.values())]), units)
            labels |= {dim: np.asarray(values) for dim, values in dims.items()}
    attributes = dimension_attributes(plan.outputs)
    return xr.Dataset(variables, {dim: (dim, values, attributes.get(dim)) for dim, values in labels.items()})


def _of_values(statistics: Sequence[Statistic], request: Request, values: np.ndarray) -> Arrays:
    return estimate(statistics, Sample(request, values))


def _of_moments(statistics: Sequence[Statistic], request: Request, moments: Moments) -> Arrays:
    return estimate(statistics, Sample(request, np.empty((0, len(moments.mean))), moments))
