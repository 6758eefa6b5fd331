"""Who does a run's work: the protocol, and the threads of this process."""

import os
import queue
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.interruption import interruptible, stop_if_abandoned
from shoal.core.model import Device, Needs
from shoal.core.problem import Arrays

Item = TypeVar("Item")
Result = TypeVar("Result")
# A CPU batch stays in cache and takes a fraction of a second; a GPU needs a large one to be busy.
_BATCH_BYTES: Mapping[Device, float] = {"cpu": 3e6, "cuda": 4e8}
_BATCH_SECONDS: Mapping[Device, float] = {"cpu": 0.25, "cuda": 250.0}
# A model that is slow to begin is given this many times as much work as that.
LAUNCHES = 10
_SECONDS_BETWEEN_LOOKS = 0.1


class Workers(Protocol):
    @property
    def executor(self) -> Executor:
        """Runs Dask's tasks."""

    @property
    def size(self) -> int: ...

    def on_each_node(self, task: Callable[[], Result]) -> dict[str, Result]:
        """Its result on every machine where a worker may run."""

    def map(
        self, task: Callable[[Item, Device], Result], items: Iterable[Item], cpus: int = 1, gpus: int = 0
    ) -> Generator[Result, None, None]:
        """`task` of each item, with `cpus` and `gpus` to itself, in the order of completion. Any may be run again."""


# Given the nominal seconds of work that are left, and what a member needs, this starts the workers.
StartWorkers = Callable[[float, Needs], AbstractContextManager[Workers]]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def results(futures: list[Future[Result]]) -> Generator[Result, None, None]:
    """Results as they come. After an error or an interrupt, work not yet begun is dropped."""
    finished = queue.SimpleQueue[Future[Result]]()
    for future in futures:
        future.add_done_callback(finished.put)

    def next_finished() -> Future[Result]:
        while True:
            with suppress(queue.Empty):
                return finished.get(timeout=_SECONDS_BETWEEN_LOOKS)
            stop_if_abandoned()

    try:
        for _ in futures:
            yield next_finished().result()
    finally:
        for future in futures:
            future.cancel()


class Threads:
    """One thread per core, as the kernels release the GIL; or one thread to feed a GPU."""

    def __init__(self, device: Device = "cpu") -> None:
        self.device = device
        self.size = cores() if device == "cpu" else 1
        self.executor = ThreadPoolExecutor(self.size)

    def on_each_node(self, task: Callable[[], Result]) -> dict[str, Result]:
        return {"here": task()}

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        self.executor.shutdown(cancel_futures=True)

    def map(
        self, task: Callable[[Item, Device], Result], items: Iterable[Item], cpus: int = 1, gpus: int = 0
    ) -> Generator[Result, None, None]:
        """Only Ray can share GPUs out, so tasks that need them take turns."""
        places, stopping = threading.Semaphore(1 if gpus else max(1, cores() // cpus)), threading.Event()

        def run(item: Item) -> Result:
            with places, interruptible(stopping):
                return task(item, self.device)

        try:
            yield from results([self.executor.submit(run, item) for item in items])
        finally:
            stopping.set()


def gather(workers: Workers, task: Callable[[range, Device], Arrays], count: int, batch: int, cpus: int = 1) -> Arrays:
    """`task` of each batch of members, joined in their order."""
    batches = [range(start, min(start + batch, count)) for start in range(0, count, batch)]
    parts = dict(workers.map(lambda members, device: (members, task(members, device)), batches, cpus))
    return {name: np.concatenate([parts[members][name] for members in batches]) for name in parts[batches[0]]}


def batch_size(cost: float, size: int, needs: Needs, device: Device) -> int:
    """From one member's seconds and bytes."""
    if needs.external:
        return 1
    if needs.overhead:
        return max(1, int(min(_BATCH_BYTES["cuda"] / size, LAUNCHES * needs.overhead / cost)))
    return max(1, int(min(_BATCH_BYTES[device] / size, _BATCH_SECONDS[device] / cost)))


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
