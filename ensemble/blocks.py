"""Reductions over a store's members, as Dask tasks that each read one block of cells from the store."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.base import compute
from dask.callbacks import Callback

from shoal.ensemble.workers import Workers
from shoal.physics.progress import Progress, Report

# A task holds all members of a block of cells. Its block shrinks as members grow, so memory does not.
_BLOCK_BYTES = 48 * 2**20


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
    reduced = xr.apply_ufunc(
        _flattened,
        *(array.chunk(block, inline_array=True) for array in arrays),
        kwargs={"function": function, "whole": len(whole)},
        input_core_dims=[whole] * len(arrays),
        output_core_dims=[["_row"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {"_row": rows}},
    )
    return reduced.transpose("_row", ...).data


def _flattened(*blocks: np.ndarray, function: Callable[..., np.ndarray], whole: int) -> np.ndarray:
    cells, core = blocks[0].shape[:-whole], blocks[0].shape[-whole:]
    moved = (np.moveaxis(block, range(-whole, 0), range(whole)).reshape(*core, -1) for block in blocks)
    return function(*moved).T.reshape(*cells, -1)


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
