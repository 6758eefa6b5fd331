"""A pool of Ray actors that runs shards and Dask's tasks, and replaces the actors that die."""

import math
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.cluster.connection import capacity, check_room, connect, settle
from shoal.core.errors import ShoalError
from shoal.core.interruption import interruptible, stop_if_abandoned
from shoal.core.model import Device
from shoal.emulators.devices import DeviceChoice, resolve_device
from shoal.ensemble.running.workers import Item, Result, results

_ATTEMPTS, _SECONDS_BETWEEN_LOOKS = 4, 0.2


class EnsembleActor:
    def __init__(self, device: DeviceChoice, folder: Path) -> None:
        settle(folder)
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
    """Each thread waits on one call to whichever actor is free. An actor joins when it has started.

    There are `count` actors of `cpus` each. For tasks of another size they give way to as many as fit in their place.
    They share GPUs by `gpus_each`, unless a task needs whole ones to itself.
    """

    def __init__(self, count: int, cpus: int, gpus_each: float, device: DeviceChoice) -> None:
        super().__init__(count * cpus)
        self._room, self._cpus, self._gpus_each = count * cpus, cpus, gpus_each
        self._own_gpus = 0
        self._template: Any = ray.remote(EnsembleActor)
        self._arguments = (device if gpus_each else "cpu", Path.cwd())
        self._actors: set[Any] = set()
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._closed = False
        for _ in range(count):
            self._start_actor()

    @property
    def executor(self) -> "ActorPool":
        return self

    @property
    def size(self) -> int:
        return len(self._actors)

    def on_each_node(self, task: Callable[[], Result]) -> dict[str, Result]:
        """A node that is lost meanwhile is passed over. The driver's own node is not asked."""
        here, call, found = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0)(lambda: task()), {}
        nodes = [
            node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
        ]
        calls = [
            call.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], False)).remote() for n in nodes
        ]
        for node, answer in zip(nodes, calls, strict=True):
            try:
                found[f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"] = ray.get(answer)
            except RayTaskError as error:
                raise ShoalError(
                    f"Shoal does not run on {node['NodeManagerHostname']} ({error.cause!r:.150}): install it"
                ) from None
            except RayError:
                continue
        return found

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return super().submit(self._call, "call", function, *arguments)

    def map(  # type: ignore[override]
        self, task: Callable[[Item, Device], Result], items: Iterable[Item], cpus: int = 1, gpus: int = 0
    ) -> Generator[Result, None, None]:
        if (cpus, gpus) != (self._cpus, self._own_gpus):
            self._resize(cpus, gpus)
        shared, submit = [ray.put(task)], super().submit
        stopping = threading.Event()

        def apply(item: Item) -> Any:
            with interruptible(stopping):
                return self._call("apply", shared, item)

        try:
            yield from results([submit(apply, item) for item in items])
        finally:
            stopping.set()

    def _resize(self, cpus: int, gpus: int) -> None:
        """Actors for which there is no GPU wait, in case one comes free."""
        check_room(cpus, gpus)
        with self._starting:
            for actor in self._actors:
                ray.kill(actor)
            self._actors, self._cpus, self._own_gpus, self._free = set(), cpus, gpus, queue.SimpleQueue()
        for _ in range(max(1, self._room // cpus)):
            self._start_actor()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            for actor in self._actors:
                ray.kill(actor)
        self._free.put(None)
        self.shutdown(cancel_futures=True)

    def _start_actor(self, replacing: Any = None) -> None:
        with self._starting:
            self._actors.discard(replacing)
            if not self._closed:
                actor = self._template.options(num_cpus=self._cpus, num_gpus=self._own_gpus or self._gpus_each).remote(
                    *self._arguments
                )
                self._actors.add(actor)
                actor.ready.remote().future().add_done_callback(lambda _, free=self._free: free.put(actor))

    def _call(self, method: str, *arguments: Any) -> Any:
        for _ in range(_ATTEMPTS):
            actor = self._free.get()
            if self._closed:
                self._free.put(None)
                raise CancelledError
            try:
                answer = getattr(actor, method).remote(*arguments)
                while not ray.wait([answer], timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                    stop_if_abandoned()
                result = ray.get(answer)
            except CancelledError:  # nobody waits for its task, which may have started a program that hangs
                ray.kill(actor)
                self._start_actor(replacing=actor)
                raise
            except RayTaskError as error:
                self._free.put(actor)
                raise error.cause from error
            except (RayActorError, OutOfMemoryError) as error:
                cause = str(error).splitlines()[0]
                advice = "give them more memory" if isinstance(error, OutOfMemoryError) else "see Ray's logs"
                ray.kill(actor)
                self._start_actor(replacing=actor)
            else:
                self._free.put(actor)
                return result
        raise ShoalError(f"{_ATTEMPTS} workers died on the same task ({cause}): {advice}, then rerun")


@contextmanager
def actor_pool(
    workers: int | None, cpus_each: int, device: DeviceChoice, address: str | None, own_gpus: int = 0
) -> Iterator[ActorPool]:
    """By default one actor per GPU, or else as many as the CPUs hold. More actors than GPUs share them."""
    with connect(address, (workers or 1) * cpus_each, device, all_gpus=bool(own_gpus)):
        check_room(cpus_each, own_gpus)
        cpus, gpus = capacity(device)
        count = workers or gpus or max(cpus // cpus_each, 1)
        pool = ActorPool(count, cpus_each, 1 / math.ceil(count / gpus) if gpus else 0, device)
        try:
            yield pool
        finally:
            pool.close()
