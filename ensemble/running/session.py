"""The run loop: a model mapped over members into a group of a store."""

import heapq
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Needs, Status
from shoal.core.progress import Progress, Report
from shoal.ensemble.running.shard import Finished, run_shard
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.sampling.draws import member_inputs
from shoal.ensemble.store.group import Store

_MOST_READ, _MOST_REASONS = 100_000, 3
# Short shards go out several to a task, so that the driver keeps up with many workers. Each still gets many tasks.
_TASK_SECONDS, _TASKS_EACH = 2.0, 16

# Given the nominal seconds of work that are left, and what a member needs, this starts the workers.
StartWorkers = Callable[[float, Needs], AbstractContextManager[Workers]]


def fill_group(store: Store, workers: Workers, report: Report, max_failed: float) -> None:
    """Run the group's pending and failed members. Stop once over the share `max_failed`, or all, have failed."""
    members, wanted = store.plan.points.count, store.unanswered()
    tally = np.bincount(store.status()[~wanted], minlength=len(Status))

    def take_stock(**seconds: list[float]) -> None:
        rerouted, failed = int(tally[Status.REROUTED_TO_SOLVER]), int(tally[Status.FAILED])
        figures = {"rerouted": rerouted, "failed": failed}
        report(Progress(store.group, int(tally.sum()), members, figures, store.plan.model.name, seconds=seconds))
        if failed > max_failed * members or (failed == members and max_failed <= 1):
            where = "" if store.group == "members" else f" in the {store.group} runs"
            raise ShoalError(
                f"{failed:,} of {members:,} members failed{where}, over the max_failed of {100 * max_failed:.3g}%, "
                "so statistics would mislead: mend the cause, narrow the inputs or raise max_failed. The same command "
                f"tries them again. {_example(store)}"
            )

    take_stock()
    parts = enumerate(np.split(wanted, store.starts[1:]))
    pending = [(index, None if part.all() else part) for index, part in parts if part.any()]
    kind = "launch" if store.plan.model.needs.overhead else "batch"
    together = max(
        1, int(min(_TASK_SECONDS / (store.shard * store.plan.cost), len(pending) / (_TASKS_EACH * workers.size)))
    )
    tasks = [pending[start : start + together] for start in range(0, len(pending), together)]
    with closing(workers.map(partial(_run_shards, store), tasks, store.plan.model.needs.cpus)) as finished:
        for shards in finished:
            tally += sum(shard.counts for shard in shards)
            take_stock(
                write=[shard.writing for shard in shards], **{kind: [s for shard in shards for s in shard.batches]}
            )
    if (store.status() == Status.PENDING).any():
        raise ShoalError(f"the workers' writes do not show in {store.path}: choose an --out that all nodes share")


def commonest_reasons(store: Store) -> dict[str, int]:
    """Reasons that differ only in their numbers are counted together, under the first of them."""
    reasons, groups = store.reasons(_MOST_READ), dict[str, list[str]]()
    for reason in reasons:
        groups.setdefault(re.sub(r"(?<!line )(?<![\w.])-?\d[\d.]*(e[+-]?\d+)?", "", reason), []).append(reason)
    scale = int((store.status() == Status.FAILED).sum()) / max(len(reasons), 1)
    return {group[0]: round(scale * len(group)) for group in heapq.nlargest(_MOST_REASONS, groups.values(), key=len)}


def _example(store: Store) -> str:
    """The first member that failed, with its inputs that are single numbers, and the commonest reasons."""
    member = int(np.argmax(store.status() == Status.FAILED))
    inputs = member_inputs(store.plan.points, member)
    numbers = ", ".join(f"{name} = {values.item():.6g}" for name, values in inputs.items() if values.size == 1)
    reasons = "; ".join(f"{count:,} × {reason}" for reason, count in commonest_reasons(store).items())
    return f"The first is member {member}{f' ({numbers})' if numbers else ''}. Reasons: {reasons}"


def _run_shards(store: Store, shards: Sequence[tuple[int, np.ndarray | None]], device: Device) -> list[Finished]:
    return [run_shard(store, index, wanted, device) for index, wanted in shards]


def check_shared(path: Path, workers: Workers) -> None:
    """Every node must find a file that is new beside the store. A folder of the same name would prove nothing."""
    probe = path.with_name(f".{path.name}.{uuid.uuid4().hex}.probe")
    probe.write_bytes(b"")
    try:
        blind = [node for node, sees in workers.on_each_node(partial(_sees, probe)).items() if not sees]
    finally:
        probe.unlink()
    if blind:
        raise ShoalError(f"the node {blind[0]} cannot see {path.parent}: choose an --out that all nodes share")


def _sees(probe: Path) -> bool:
    try:
        return probe.read_bytes() == b""
    except Exception:  # missing, or no credentials for it
        return False
