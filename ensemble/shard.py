"""What a worker does with one shard."""

import time
from typing import NamedTuple

import numpy as np

from shoal.ensemble.moments import Moments
from shoal.ensemble.prediction import batch_size
from shoal.ensemble.store import Store
from shoal.physics.errors import ShoalError
from shoal.physics.interruption import stop_if_abandoned
from shoal.physics.model import Device, Status


class Finished(NamedTuple):
    """The count of each status in a shard, and the seconds that each batch and the writing took."""

    counts: np.ndarray
    batches: list[float]
    writing: float


def run_shard(store: Store, index: int, device: Device) -> Finished:
    """Draw, evaluate and write a shard's members."""
    if not store.path.is_dir():
        raise ShoalError(f"a worker cannot see {store.path}: choose an --out that all nodes share")
    plan, members = store.plan, store.members(index)
    coordinates = plan.coordinates
    kept = {name: np.empty((len(members), *v.shape(coordinates)), v.dtype) for name, v in plan.kept.items()}
    moments = {name: Moments.empty(v.shape(coordinates), store.counted[name]) for name, v in plan.summarised.items()}
    status, batches = np.empty(len(members), np.int8), []
    batch = batch_size(plan.cost, plan.bytes, plan.model.needs, device)
    for start, inputs in zip(range(0, len(members), batch), plan.sampler.inputs(members, batch), strict=True):
        stop_if_abandoned()
        began = time.perf_counter()
        arrays = inputs | plan.evaluate(inputs, device)
        batches.append(time.perf_counter() - began)
        for name, values in (*kept.items(), ("status", status)):
            values[start : start + batch] = arrays[name]
        for name, summary in moments.items():
            summary.add(arrays[name], store.counted[name])
    began = time.perf_counter()
    store.write(index, kept, moments, status)
    return Finished(np.bincount(status, minlength=len(Status)), batches, time.perf_counter() - began)
