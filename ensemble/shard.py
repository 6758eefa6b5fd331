"""What a worker does with one shard."""

import numpy as np

from shoal.ensemble.moments import Moments
from shoal.ensemble.prediction import batch_size
from shoal.ensemble.store import Store
from shoal.physics.errors import ShoalError
from shoal.physics.model import Device, Status


def run_shard(store: Store, index: int, device: Device) -> np.ndarray:
    """Draw, evaluate and write a shard's members. Gives the count of each status."""
    if not store.path.is_dir():
        raise ShoalError(f"a worker cannot see {store.path}: choose an --out that all nodes share")
    plan, members = store.plan, store.members(index)
    coordinates = plan.coordinates
    kept = {name: np.empty((len(members), *v.shape(coordinates)), v.dtype) for name, v in plan.kept.items()}
    moments = {name: Moments.empty(v.shape(coordinates), store.counted[name]) for name, v in plan.summarised.items()}
    status = np.empty(len(members), np.int8)
    batch = batch_size(plan.model, plan.times, device)
    for start, inputs in zip(range(0, len(members), batch), plan.inputs(members, batch), strict=True):
        arrays = inputs | plan.model.evaluate(inputs, plan.times, device)
        for name, values in (*kept.items(), ("status", status)):
            values[start : start + batch] = arrays[name]
        for name, summary in moments.items():
            summary.add(arrays[name], store.counted[name])
    store.write(index, kept, moments, status)
    return np.bincount(status, minlength=len(Status))
