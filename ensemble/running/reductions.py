"""Reductions over a store's members, as Dask tasks that each read a block of cells, or a run of shards."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from dask.base import compute
from dask.callbacks import Callback
from dask.delayed import delayed

from shoal.core.progress import Progress, Report
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.store.group import Store

# A task holds all members of a block of cells. Its block shrinks as members grow, so memory does not.
_BLOCK_BYTES = 48 * 2**20
# Tasks over shards each give a table. Their number depends on the study alone, and so the rounding does too.
_MOST_TASKS, _TABLES_BYTES = 64, 128 * 2**20


def over_members(
    function: Callable[..., np.ndarray], arrays: Sequence[xr.DataArray], rows: int, also: Sequence[str] = ()
) -> Any:
    """A lazy (row, ...) array. `function` takes each array as (member, *also, cell), and gives (row, cell)."""
    first, whole = arrays[0], ["member", *also]
    # Those that work on several arrays, or on variants, make copies in double precision.
    size = first.dtype.itemsize if len(arrays) == 1 and not also else 32
    cells = max(1, _BLOCK_BYTES // (math.prod(first.sizes[dim] for dim in whole) * size))
    stored, block = first.encoding["preferred_chunks"], dict.fromkeys(whole, -1)
    for dim in reversed(first.dims[len(whole) :]):
        length = min(cells, first.sizes[dim])
        block[str(dim)] = length - length % stored[dim] if length > stored[dim] else length
        cells = max(1, cells // first.sizes[dim])
    blocks = [array.chunk(block, inline_array=True).data for array in arrays]
    # No axis is dropped or moved, as Dask would then copy each block.
    chunks = ((rows,), *[(1,)] * len(also), *blocks[0].chunks[len(whole) :])
    return dask.array.map_blocks(partial(_flattened, function, len(whole)), *blocks, chunks=chunks, meta=np.empty(0))


def _flattened(function: Callable[..., np.ndarray], whole: int, *blocks: np.ndarray) -> np.ndarray:
    core, cells = blocks[0].shape[:whole], blocks[0].shape[whole:]
    return function(*(block.reshape(*core, -1) for block in blocks)).reshape(-1, *[1] * (whole - 1), *cells)


def over_shards(store: Store, name: str, counts: np.ndarray) -> Any:
    """A field's lazy table of moments. `counts` are each shard's members that have not failed."""
    shape = (2 + len(store.plan.thresholds(name)), *store.plan.outputs[name].shape(store.plan.coordinates))
    tasks = int(np.clip(_TABLES_BYTES // (8 * math.prod(shape)), 1, min(store.shards, _MOST_TASKS)))
    shared, runs = delayed(store, traverse=False), np.array_split(np.arange(store.shards), tasks)
    parts = [delayed(_of_shards)(shared, name, run, counts[run]) for run in runs]
    return dask.array.from_delayed(delayed(Moments.merged)(parts).table, shape, float)


def _of_shards(store: Store, name: str, indices: np.ndarray, counts: np.ndarray) -> Moments:
    return Moments.merged(map(partial(store.read_moments, name), indices.tolist(), counts.tolist()))


def compute_tables(lazy: Mapping[Any, Any], workers: Workers, report: Report) -> dict[Any, np.ndarray]:
    """Each as (row, cell)."""
    with _Reporting(report):
        tables = compute(*lazy.values(), scheduler=workers.executor, chunksize=1)
    return {key: table.reshape(len(table), -1) for key, table in zip(lazy, tables, strict=True)}


class _Reporting(Callback):
    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        self._report(Progress("statistics", done, done + left))
