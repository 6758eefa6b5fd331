"""A locked store and its workers. Every run of a model that a method needs goes through `Session.evaluate`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.core.model import Needs, Status
from shoal.core.progress import Report
from shoal.ensemble.running.evaluation import Evaluation
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reuse import find_change
from shoal.ensemble.running.workers import StartWorkers, Threads, Workers, check_shared
from shoal.ensemble.sampling.points import Appended
from shoal.ensemble.store.group import Group, stored_status
from shoal.ensemble.store.identity import short_hash
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.paths import locate
from shoal.ensemble.store.store import MEMBERS, Store

# As a `max_failed`, this lets any number of members fail.
ANY_SHARE = 2.0


class Session:
    """While it is entered, no other process writes the store `out`. A share `max_failed` of members may fail.

    `admit` is told the nominal seconds of all the work that has been expected so far, and may refuse them.
    """

    def __init__(
        self,
        out: str | Path,
        start_workers: StartWorkers,
        report: Report,
        max_failed: float,
        admit: Callable[[float], object] = float,
    ) -> None:
        self._admit, self._admitted = admit, 0.0
        self.store, self.report, self.max_failed = Store(locate(out)), report, max_failed
        self._start_workers, self._running, self._lock = start_workers, ExitStack(), ExitStack()
        self._workers: Workers | None = None
        self._seconds, self._needs = 0.0, Needs()
        # For each group and identity: whether it is outdated, which may take runs to find out.
        self._outdated: dict[tuple[str, str], bool] = {}

    def __enter__(self) -> "Session":
        self._lock.enter_context(lock_output(self.store.path))
        self._lock.enter_context(self._running)
        return self

    def __exit__(self, *error: Any) -> None:
        self._lock.__exit__(*error)

    def evaluate(
        self, name: str, plan: Plan, max_failed: float | None = None, report: Report | None = None
    ) -> xr.Dataset:
        """The plan's members, read as they are used. Only those that the group `name` lacks are run."""
        if name in ("statistics", "moments"):
            raise ShoalError(f"the group '{name}' is the store's own: give the method's runs another name")
        found = self.find(name, plan)
        if name != MEMBERS:
            attributes = {
                "hash": short_hash(plan.identity()),
                "model": plan.model.name,
                "shard_size": found.group.shard,
            }
            self.store.bring_forward(name, found.group.name, found.outdated, attributes)
            self._outdated[name, short_hash(plan.identity())] = False
        group = replace(found.group, name=name)
        group.lay_out(shrink=name == MEMBERS)
        rows: np.ndarray | slice = slice(None)
        if isinstance(plan.points, Appended):
            plan, rows = _join(plan, plan.points, group)
            group = replace(group, count=plan.points.count)
            group.lay_out(shrink=False)
        asked = np.zeros(group.count, bool)
        asked[rows] = True
        if (asked & group.unanswered()).any():
            share = self.max_failed if max_failed is None else max_failed
            Evaluation(plan, group).fill(asked, self.workers, report or self.report, share)
        return group.open().isel(member=rows)

    def find(self, name: str, plan: Plan) -> Evaluation:
        """What the store holds of a plan. Nothing is written. Members that cannot be continued are refused."""
        path, identity = self.store.path, plan.identity()
        home, held = self.store.find(name, identity)
        counted = held.get("counted_thresholds") or {key: list(plan.thresholds(key)) for key in plan.summarised}
        shard = held.get("shard_size") or plan.shard_size()
        group = Group(path, home, plan.points.count, shard, plan.coordinates, plan.kept, plan.summarised, counted)
        if (key := (name, short_hash(identity))) not in self._outdated:
            change = find_change(plan, group) if held else None
            if change and name == MEMBERS:
                raise ShoalError(
                    f"{path} holds members of an earlier {plan.model.name} ({change}): choose another --out"
                )
            self._outdated[key] = bool(change)
        return Evaluation(plan, group, self._outdated[key])

    def expect(self, plans: Mapping[str, Plan], seconds: float = 0) -> None:
        """Say what is about to be evaluated, and how many `seconds` of work come on top. Workers are chosen by that."""
        work = [(found, found.unanswered()) for found in map(self.find, plans, plans.values())]
        advice = "set 'keep: quantities', " if any(plan.keep == "fields" for plan in plans.values()) else ""
        self.store.check_space(sum(found.group.bytes_each() * count for found, count in work), advice)
        seconds += sum(found.plan.cost * count for found, count in work)
        self._admitted += seconds
        self._admit(self._admitted)
        needs = [self._needs, *(plan.model.needs for plan in plans.values())]
        wanted = Needs(any(need.gpu for need in needs), max(need.cpus for need in needs))
        # Actors take seconds to start, so they stay. Threads may have been chosen for less work than there is now.
        if wanted != self._needs or isinstance(self._workers, Threads):
            self._workers = None
            self._running.close()
        self._seconds, self._needs = self._seconds + seconds, wanted

    @property
    def workers(self) -> Workers:
        """They start when they are first needed."""
        if self._workers is None:
            self._workers = self._running.enter_context(self._start_workers(self._seconds, self._needs))
            self._seconds = 0
            check_shared(self.store.path, self._workers)
        return self._workers


def _join(plan: Plan, points: Appended, group: Group) -> tuple[Plan, np.ndarray]:
    run = stored_status(group.path, group.name) != Status.PENDING
    held = replace(group, count=len(run)).open()
    joined, rows = points.joined_to({name: held[name].values.astype(v.dtype) for name, v in points.values.items()}, run)
    return replace(plan, points=joined), rows
