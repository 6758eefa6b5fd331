"""What the benchmarks share: members that no model was trained or tuned on, and a stopwatch."""

import contextlib
import os
import threading
import time

import numpy as np
import psutil

import shoal
from shoal.physics.measures import relative_error
from shoal.physics.random_fields import FourierStates

TIMES = [k / 10 for k in range(1, 11)]
SEED = 20_270_102


def fresh_states(count, grid=64, seed=SEED, **settings):
    distribution = FourierStates(grid, **settings)
    return distribution.realise(distribution.draw(np.random.default_rng(seed), count))


def frames(answer):
    return np.stack([answer["u"], answer["v"]], axis=2)


def unchecked(predictor, initial, times=TIMES):
    """The model's own frames, which `predict` refuses where they are too far off."""
    return frames(predictor.model.evaluate({"initial": initial}, times))


def converged(initial, **settings):
    return frames(shoal.load("burgers/solver", refinement=2, **settings).predict(initial, TIMES))


def errors(predicted, true):
    """Each member's error, over all its times."""
    return relative_error(predicted, true).mean(axis=1)


def seconds(function, repeats=3):
    """The best of a few calls, after one that warms up."""
    function()
    laps = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        laps.append(time.perf_counter() - began)
    return min(laps)


def use_one_core():
    """Call this before torch or JAX is imported: they size their thread pools by it."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def kernel_seconds(name, initial, repeats=3, **settings):
    """Seconds per member of a model's bare `evaluate`, in batches that stay in cache."""
    model = shoal.load(name, **settings).model
    batches = np.array_split(initial, max(1, len(initial) // 8))
    return seconds(lambda: [model.evaluate({"initial": batch}, TIMES)["status"] for batch in batches], repeats) / len(
        initial
    )


def memory(pid=None):
    """Proportional set size of a process and all its descendants, in GB."""
    total, first = 0, psutil.Process(pid)
    for process in (first, *first.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e9


@contextlib.contextmanager
def watching_memory(pid=None, every=0.1):
    """A list that grows by a sample of `memory` now and then. The first is taken before the block."""
    samples, done = [memory(pid)], threading.Event()

    def watch():
        while not done.wait(every):
            samples.append(memory(pid))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
