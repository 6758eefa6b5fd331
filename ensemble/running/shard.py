"""What a worker does with one shard."""

import time
from typing import NamedTuple

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.interruption import stop_if_abandoned
from shoal.core.model import Device, Status, count_of, fill, rows_of
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.running.prediction import batch_size
from shoal.ensemble.store.group import Store


class Finished(NamedTuple):
    """The count of each status among the members run, and the seconds that each batch and the writing took."""

    counts: np.ndarray
    batches: list[float]
    writing: float


def run_shard(store: Store, index: int, wanted: np.ndarray | None, device: Device) -> Finished:
    """Draw, evaluate and write a shard's members: all, or those that are `wanted` beside the ones that it holds."""
    if not store.path.is_dir():
        raise ShoalError(f"a worker cannot see {store.path}: choose an --out that all nodes share")
    plan, members = store.plan, store.members(index)
    coordinates, codes = plan.coordinates, [(code, code.answered) for code in plan.model.user_code]
    if wanted is None:
        kept = {name: np.empty((len(members), *v.shape(coordinates)), v.dtype) for name, v in plan.kept.items()}
        kept["status"] = np.empty(len(members), np.int8)
    else:
        kept = store.read(index, [*plan.kept, "status"])
        if "reason" in kept:
            kept["reason"][wanted] = ""
    moments = {name: Moments.empty(v.shape(coordinates), store.counted[name]) for name, v in plan.summarised.items()}
    batch, batches = batch_size(plan.cost, plan.bytes, plan.model.needs, device), []
    for start, inputs in zip(range(0, len(members), batch), plan.points.inputs(members, batch), strict=True):
        stop_if_abandoned()
        rows: np.ndarray | slice = slice(start, start + batch)
        if wanted is not None:
            rows, inputs = start + np.flatnonzero(wanted[rows]), rows_of(inputs, wanted[rows])
        if count_of(inputs):
            began = time.perf_counter()
            arrays = inputs | plan.evaluate(inputs, device)
            batches.append(time.perf_counter() - began)
            fill(kept, rows, arrays)
            for name, summary in moments.items():
                summary.add(arrays[name], store.counted[name])
    began, status = time.perf_counter(), kept.pop("status")
    for code in (code for code, before in codes if code.answered > before):
        store.note_files(code)
    store.write(index, kept, moments, status)
    counts = np.bincount(status if wanted is None else status[wanted], minlength=len(Status))
    return Finished(counts, batches, time.perf_counter() - began)
