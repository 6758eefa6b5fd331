"""The `statistics` group of a store."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.free_problem import stored_name
from shoal.core.model import Status
from shoal.core.problem import Arrays
from shoal.core.progress import Report
from shoal.ensemble.estimators.statistics import Estimator
from shoal.ensemble.methods import sensitivity
from shoal.ensemble.methods.audit import Findings
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.running.reductions import compute_tables, over_members, over_shards
from shoal.ensemble.running.session import commonest_reasons
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.store.group import Store


def compute_statistics(
    store: Store,
    setup: Setup,
    workers: Workers,
    report: Report,
    findings: Findings | None = None,
    variants: Store | None = None,
) -> xr.Dataset:
    plan, study, status, members = store.plan, setup.study, store.status(), store.open()
    counts = np.add.reduceat(status != Status.FAILED, store.starts, dtype=int)
    count, levels = int(counts.sum()), sorted(set(study.quantiles))
    replicates = min(study.replicates, count) if study.design != "random" and count > 1 else 0
    inputs = variants.plan.points.names if variants and isinstance(variants.plan.points, sensitivity.Variants) else []
    estimators, lazy = {}, {}
    for name in plan.measured:
        # Quantiles and replicates need all the members of a cell at once. Moments alone come sooner by shards.
        if name in plan.kept and (levels or replicates or not plan.outputs[name].is_field):
            estimators[name] = Estimator(count, plan.thresholds(name), levels, study.confidence, replicates)
            lazy[name, "members"] = over_members(estimators[name].summarise, [members[name]], estimators[name].rows)
        else:
            estimators[name] = Estimator(count, plan.thresholds(name), (), study.confidence)
            lazy[name, "members"] = over_shards(store, name, counts)
        if variants:
            estimate, rows = (
                partial(sensitivity.indices, confidence=study.confidence),
                len(sensitivity.ROWS) * len(inputs),
            )
            lazy[name, "variants"] = over_members(estimate, [variants.open()[name]], rows, also=["variant"])
    tables = compute_tables(lazy, workers, report)

    variables, labels = (
        dict[str, Any](),
        plan.coordinates | {"quantile": np.array(levels), "input": np.array(inputs, object)},
    )
    for name, estimator in estimators.items():
        described = estimator.describe(tables[name, "members"])
        if findings:
            described = findings.correct(name, described, count, study.confidence)
        if variants:
            described |= zip(sensitivity.ROWS, np.split(tables[name, "variants"], len(sensitivity.ROWS)), strict=True)
        labels[f"{name}_threshold"] = np.array(estimator.thresholds)
        variables |= _labelled(name, described, plan.outputs[name].dims, labels)
    used = {dim for dims, _ in variables.values() for dim in dims}
    attributes = {
        "members": count,
        "members_rerouted": int((status == Status.REROUTED_TO_SOLVER).sum()),
        "members_failed": len(status) - count,
        "failure_reasons": commonest_reasons(store),
        "quantities": [stored_name(name) for name in plan.measured if not plan.outputs[name].is_field],
        "confidence": study.confidence,
        **_scope(setup, findings),
    }
    if "peak_at_end" in plan.outputs:
        attributes["peaks_at_end"] = float(members["peak_at_end"].values.mean())
    if variants:
        attributes |= {"sobol_of": plan.model.name, "sobol_rows": int((variants.status() != Status.FAILED).sum())}
    return xr.Dataset(variables, {dim: values for dim, values in labels.items() if dim in used}, attributes)


def _scope(setup: Setup, findings: Findings | None) -> dict[str, Any]:
    if findings is None:
        return {"intervals_cover": "sampling error only"}
    return {
        "intervals_cover": f"sampling error and {setup.model.name}'s error, relative to {findings.solver}",
        "audit_pairs": findings.pairs,
        "boundary_pairs": findings.boundary_pairs,
        "relative_errors": {stored_name(name): findings.relative_error(name) for name in findings.tables},
    }


def _labelled(name: str, described: Arrays, dims: tuple[str, ...], labels: Arrays) -> dict[str, Any]:
    leading = {"quantile": "quantile", "exceedance": f"{name}_threshold", "sobol": "input"}
    variables = {}
    for statistic, values in described.items():
        if statistic != "trials":
            own = (*[leading[statistic.split("_")[0]] for _ in values.shape[1:]], *dims)
            variables[f"{name}_{statistic}"] = (own, values.reshape([len(labels[dim]) for dim in own]))
    return variables
