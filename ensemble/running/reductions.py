"""Reductions over a store's members, as Dask tasks that each read a block of cells, or a run of shards."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.base import compute
from dask.delayed import delayed

from shoal.core.problem import Arrays
from shoal.core.progress import Progress, Report, silent
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.store.group import Group

# A task holds all members of a block of cells. Its block shrinks as members grow, so memory does not.
_BLOCK_BYTES = 48 * 2**20
# Tasks over shards each give a table. Their number depends on the study alone, and so the rounding does too.
_MOST_TASKS, _TABLES_BYTES = 64, 128 * 2**20


def over_members(function: Callable[..., Arrays], arrays: Sequence[xr.DataArray], whole: int = 1) -> list[Any]:
    """A task for each block of cells, in their order.

    `function` takes each array with its first `whole` dimensions whole and the rest as one axis of cells.
    """
    first, cuts = arrays[0], list[list[slice]]()
    # Those that work on several arrays, or on variants, make copies in double precision.
    size = first.dtype.itemsize if len(arrays) == whole == 1 else 32
    cells = max(1, _BLOCK_BYTES // (math.prod(first.shape[:whole]) * size))
    for dim in reversed(first.dims[whole:]):
        length, stored = min(cells, first.sizes[dim]), first.encoding["preferred_chunks"][dim]
        length -= length % stored if length > stored else 0
        cuts.insert(0, [slice(start, start + length) for start in range(0, first.sizes[dim], length)])
        cells = max(1, cells // first.sizes[dim])
    blocks = ([array.variable[..., *block] for array in arrays] for block in itertools.product(*cuts))
    return [delayed(partial(_of_block, function, whole, block), name=f"block-{uuid4()}")() for block in blocks]


def _of_block(function: Callable[..., Arrays], whole: int, block: Sequence[xr.Variable]) -> Arrays:
    return function(*(part.values.reshape(*part.shape[:whole], -1) for part in block))


def over_shards(
    function: Callable[[Moments], Arrays], group: Group, name: str, thresholds: tuple[float, ...], sound: np.ndarray
) -> list[Any]:
    """The task that applies `function` to a field's moments over the `sound` members, with its cells as one axis."""
    cells = math.prod({**group.kept, **group.summarised}[name].shape(group.coordinates))
    shards = np.stack([np.arange(len(group.starts)), np.add.reduceat(sound, group.starts, dtype=int)], axis=1)
    tasks = np.clip(_TABLES_BYTES // (8 * cells * (2 + len(thresholds))), 1, min(len(shards), _MOST_TASKS))
    shared = delayed(partial(_of_shards, group, name, thresholds), name=f"shards-{uuid4()}")
    parts = [shared(run.tolist()) for run in np.array_split(shards, tasks)]
    return [delayed(function, name=f"moments-{uuid4()}")(delayed(Moments.merged)(parts))]


def _of_shards(group: Group, name: str, thresholds: tuple[float, ...], shards: list[list[int]]) -> Moments:
    def table(index: int) -> np.ndarray:
        if name in group.summarised:
            return group.read_moments(name, index, thresholds).reshape(2 + len(thresholds), -1)
        return np.hstack([Moments.of(strip, thresholds).table for strip in group.read_strips(name, index)])

    return Moments.merged(Moments(count, table(index)) for index, count in shards)


def reduce(tasks: Mapping[str, list[Any]], workers: Workers, report: Report = silent) -> dict[str, Arrays]:
    """For each output, the results of its tasks joined along their cells."""

    def told(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done, left = len(state["finished"]), sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        report(Progress("statistics", done, done + left))

    (results,) = compute(
        dict(tasks), scheduler=workers.executor, chunksize=1, callbacks=[(None, None, None, told, None)]
    )
    return {
        output: {name: np.concatenate([part.pop(name) for part in parts], axis=-1) for name in list(parts[0])}
        for output, parts in results.items()
    }
