"""The run loop: a model mapped over members into a group of a store."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

import numpy as np

from shoal.ensemble.sampling import member_inputs
from shoal.ensemble.shard import Finished, run_shard
from shoal.ensemble.store import Store
from shoal.ensemble.workers import Workers
from shoal.physics.errors import ShoalError
from shoal.physics.model import Device, Needs, Status
from shoal.physics.progress import Progress, Report

MOST_FAILED = 0.01
# Short shards go out several to a task, so that the driver keeps up with many workers. Each still gets many tasks.
_TASK_SECONDS, _TASKS_EACH = 2.0, 16

# Given the nominal seconds of work that are left, and what a member needs, this starts the workers.
Hire = Callable[[float, Needs], AbstractContextManager[Workers]]


def fill_group(store: Store, workers: Workers, report: Report, most_failed: float = MOST_FAILED) -> None:
    """Run the group's unfinished shards. Stop once over the share `most_failed` of its members, or all, have failed."""
    members, pending, status = store.plan.sampler.count, store.pending(), store.status()
    for index in pending:
        status[index * store.shard : (index + 1) * store.shard] = Status.PENDING
    tally = np.bincount(status[status != Status.PENDING], minlength=len(Status))

    def take_stock(**seconds: list[float]) -> None:
        rerouted, failed = int(tally[Status.REROUTED_TO_SOLVER]), int(tally[Status.FAILED])
        figures = {"rerouted": rerouted, "failed": failed}
        report(Progress(store.group, int(tally.sum()), members, figures, store.plan.model.name, seconds=seconds))
        if failed > most_failed * members or (failed == members and most_failed <= 1):
            where = "" if store.group == "members" else f" in the {store.group} runs"
            raise ShoalError(
                f"{failed:,} of {members:,} members failed{where}, over {MOST_FAILED:.0%}, so statistics "
                f"would mislead: narrow the inputs to what {store.plan.model.name} can answer. {_example(store)}"
            )

    take_stock()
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
    if store.pending():
        raise ShoalError(f"the workers' writes do not show in {store.path}: choose an --out that all nodes share")


def _example(store: Store) -> str:
    """The first member that failed, with the model's objection to it, or else its inputs that are single numbers."""
    member = int(np.argmax(store.status() == Status.FAILED))
    inputs = member_inputs(store.plan.sampler, member)
    numbers = ", ".join(f"{name} = {values.item():.6g}" for name, values in inputs.items() if values.size == 1)
    cause = store.plan.crossed.objections(inputs).get(0) or numbers
    return f"The first is member {member}" + f": {cause}" * bool(cause)


def _run_shards(store: Store, indices: Sequence[int], device: Device) -> list[Finished]:
    return [run_shard(store, index, device) for index in indices]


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
