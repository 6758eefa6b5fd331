"""Who does a run's work: the protocol, and the threads of this process."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from typing import Protocol, TypeVar

from shoal.physics.model import Device

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    @property
    def executor(self) -> Executor:
        """Runs Dask's tasks."""

    def map(self, task: Callable[[Item, Device], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        """`task` of each item, in the order of completion. An item may be run more than once."""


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
        self.executor = ThreadPoolExecutor(cores() if device == "cpu" else 1)

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        self.executor.shutdown(cancel_futures=True)

    def map(self, task: Callable[[Item, Device], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        return results([self.executor.submit(task, item, self.device) for item in items])
