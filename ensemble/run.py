"""The run loop: a model mapped over members into a store."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from shoal.ensemble import lifecycle
from shoal.ensemble.claim import claim
from shoal.ensemble.shard import run_shard
from shoal.ensemble.statistics import compute_statistics
from shoal.ensemble.store import Store, open_store
from shoal.ensemble.study import Plan
from shoal.ensemble.workers import Workers
from shoal.physics.errors import ShoalError
from shoal.physics.model import Status
from shoal.physics.progress import Progress, Report

_MOST_FAILED = 0.01

# Given the nominal seconds of work that are left, this starts the workers.
Hire = Callable[[float], AbstractContextManager[Workers]]


def run_study(plan: Plan, out: Path, hire: Hire, report: Report) -> xr.DataTree:
    """Do whatever the store at `out` still lacks. All checks come before any worker starts."""
    out = out.expanduser().resolve()
    with claim(out):
        store = lifecycle.inspect(out, plan)
        if not lifecycle.is_complete(store):
            pending = store.pending()
            with hire(sum(len(store.members(index)) for index in pending) * plan.model.cost(plan.times)) as workers:
                lifecycle.begin(store)
                _run_shards(store, pending, workers, report)
                lifecycle.finish(store, compute_statistics(store, workers, report))
        return open_store(out)


def _run_shards(store: Store, pending: list[int], workers: Workers, report: Report) -> None:
    members = store.plan.study.members
    status = store.status()
    for index in pending:
        status[index * store.shard : (index + 1) * store.shard] = Status.PENDING
    tally = np.bincount(status[status != Status.PENDING], minlength=len(Status))

    def take_stock() -> None:
        rerouted, failed = int(tally[Status.REROUTED_TO_SOLVER]), int(tally[Status.FAILED])
        report(Progress("members", int(tally.sum()), members, {"rerouted": rerouted, "failed": failed}))
        if failed > _MOST_FAILED * members:
            raise ShoalError(
                f"{failed:,} of {members:,} members failed, over {_MOST_FAILED:.0%}, so statistics would "
                "mislead: narrow the inputs or raise the viscosity"
            )

    take_stock()
    with closing(workers.map(partial(run_shard, store), pending)) as finished:
        for counts in finished:
            tally += counts
            take_stock()
    if store.pending():
        raise ShoalError(f"the workers' writes do not show in {store.path}: choose an --out that all nodes share")
