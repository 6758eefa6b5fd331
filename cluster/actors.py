"""A pool of Ray actors that runs shards and Dask's tasks, and replaces the actors that die."""

import math
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from shoal.cluster.connection import capacity, connect
from shoal.emulators.devices import DeviceChoice, resolve_device
from shoal.ensemble.workers import Item, Result, results
from shoal.physics.errors import ShoalError
from shoal.physics.model import Device

_ATTEMPTS = 4


class EnsembleActor:
    def __init__(self, device: DeviceChoice) -> None:
        self._device = device
        self._reference: Any = None

    def ready(self) -> None:
        """Returns once Ray has found room for the actor."""

    def apply(self, wrapped: list[Any], item: Any) -> Any:
        """Run a shared task. It is fetched once, so its model is loaded once. The list stops Ray fetching it."""
        if wrapped[0] != self._reference:
            self._task, self._reference = ray.get(wrapped[0]), wrapped[0]
        return self._task(item, resolve_device(self._device))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class ActorPool(ThreadPoolExecutor):
    """Each thread waits on one call to whichever actor is free. An actor joins when it has started."""

    def __init__(self, count: int, gpus_each: float, device: DeviceChoice) -> None:
        super().__init__(count)
        self._template: Any = ray.remote(num_cpus=1, num_gpus=gpus_each)(EnsembleActor)
        self._device: DeviceChoice = device if gpus_each else "cpu"
        self._actors: set[Any] = set()
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._hiring = threading.Lock()
        self._closed = False
        for _ in range(count):
            self._hire()

    @property
    def executor(self) -> "ActorPool":
        return self

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return super().submit(self._call, "call", function, *arguments)

    def map(  # type: ignore[override]
        self, task: Callable[[Item, Device], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        shared, submit = [ray.put(task)], super().submit
        return results([submit(self._call, "apply", shared, item) for item in items])

    def close(self) -> None:
        with self._hiring:
            self._closed = True
            for actor in self._actors:
                ray.kill(actor)
        self._free.put(None)
        self.shutdown(cancel_futures=True)

    def _hire(self, replacing: Any = None) -> None:
        with self._hiring:
            self._actors.discard(replacing)
            if not self._closed:
                actor = self._template.remote(self._device)
                self._actors.add(actor)
                actor.ready.remote().future().add_done_callback(lambda _: self._free.put(actor))

    def _call(self, method: str, *arguments: Any) -> Any:
        for _ in range(_ATTEMPTS):
            actor = self._free.get()
            if self._closed:
                self._free.put(None)
                raise CancelledError
            try:
                result = ray.get(getattr(actor, method).remote(*arguments))
            except RayTaskError as error:
                self._free.put(actor)
                raise error.cause from error
            except (RayActorError, OutOfMemoryError) as error:
                cause = str(error).splitlines()[0]
                ray.kill(actor)
                self._hire(replacing=actor)
            else:
                self._free.put(actor)
                return result
        raise ShoalError(f"{_ATTEMPTS} workers died on the same task ({cause}): check their memory, then rerun")


@contextmanager
def actor_pool(workers: int | None, device: DeviceChoice, address: str | None) -> Iterator[ActorPool]:
    """By default one actor per GPU, or else one per CPU. More actors than GPUs share them."""
    with connect(address, workers, device):
        cpus, gpus = capacity(device)
        count = workers or gpus or max(cpus, 1)
        pool = ActorPool(count, 1 / math.ceil(count / gpus) if gpus else 0, device)
        try:
            yield pool
        finally:
            pool.close()
