"""Who does a run's work: the protocol, and the threads of this process."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from typing import Protocol, TypeVar

import numpy as np

from shoal.core.interruption import interruptible
from shoal.core.model import Device
from shoal.core.problem import Arrays

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    @property
    def executor(self) -> Executor:
        """Runs Dask's tasks."""

    @property
    def size(self) -> int: ...

    def on_each_node(self, task: Callable[[], Result]) -> dict[str, Result]:
        """Its result on every machine where a worker may run."""

    def map(
        self, task: Callable[[Item, Device], Result], items: Iterable[Item], cpus: int = 1
    ) -> Generator[Result, None, None]:
        """`task` of each item, each with `cpus` to itself, in the order of completion. An item may be run again."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def results(futures: list[Future[Result]]) -> Generator[Result, None, None]:
    """Results as they come. After an error or an interrupt, work not yet begun is dropped."""
    try:
        for future in as_completed(futures):
            yield future.result()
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
        self, task: Callable[[Item, Device], Result], items: Iterable[Item], cpus: int = 1
    ) -> Generator[Result, None, None]:
        places, stopping = threading.Semaphore(max(1, cores() // cpus)), threading.Event()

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
