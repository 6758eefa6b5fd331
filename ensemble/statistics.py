"""Statistics over a store's members, as one Dask graph whose tasks read the store themselves."""

import math
from collections.abc import Sequence
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.callbacks import Callback
from scipy.special import betaincinv, stdtrit

from shoal.ensemble.moments import Moments
from shoal.ensemble.store import Store
from shoal.ensemble.workers import Workers
from shoal.physics.model import Status
from shoal.physics.progress import Progress, Report

# A task holds all members of a block of points. Its block shrinks as members grow, so memory does not.
_BLOCK_BYTES = 48 * 2**20
_SORTED_AT_ONCE = 64


def compute_statistics(store: Store, workers: Workers, report: Report) -> xr.Dataset:
    plan = store.plan
    status = store.status()
    counts = np.add.reduceat(status != Status.FAILED, store.starts, dtype=int)
    count, levels = int(counts.sum()), sorted(set(plan.study.quantiles))
    members = xr.open_zarr(store.path, group="members", chunks=None, consolidated=False)
    lazy = xr.Dataset(coords={dim: (dim, labels) for dim, labels in plan.coordinates.items()})
    for name in plan.model.problem.outputs:
        if name in plan.kept:
            lazy[name] = _from_members(members[name], plan.thresholds(name), levels)
        else:
            lazy[name] = _from_shards(store, name, counts)
    with _Reporting(report):
        tables = lazy.compute(scheduler=workers.executor, chunksize=1)

    variables: dict[str, xr.DataArray] = {}
    for name in plan.model.problem.outputs:
        table = tables[name].transpose(f"{name}_row", ...)
        variables |= _describe(name, table, count, plan.thresholds(name), levels, plan.study.confidence)
    attributes = {
        "members": count,
        "members_rerouted": int((status == Status.REROUTED_TO_SOLVER).sum()),
        "members_failed": len(status) - count,
        "confidence": plan.study.confidence,
        "intervals_cover": "sampling error only",
    }
    return xr.Dataset(variables, attrs=attributes)


def _from_members(values: xr.DataArray, thresholds: Sequence[float], levels: Sequence[float]) -> xr.DataArray:
    points = max(1, _BLOCK_BYTES // (values.sizes["member"] * values.dtype.itemsize))
    stored, block = values.encoding["preferred_chunks"], {"member": -1}
    for dim in reversed(values.dims[1:]):
        size = min(points, values.sizes[dim])
        block[str(dim)] = size - size % stored[dim] if size > stored[dim] else size
        points = max(1, points // values.sizes[dim])
    row = f"{values.name}_row"
    return xr.apply_ufunc(
        _summarise,
        values.chunk(block, inline_array=True),
        kwargs={"thresholds": thresholds, "levels": levels},
        input_core_dims=[["member"]],
        output_core_dims=[[row]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {row: 2 + len(thresholds) + len(levels)}},
    )


def _summarise(block: np.ndarray, thresholds: Sequence[float], levels: Sequence[float]) -> np.ndarray:
    """(..., member) values to (..., row): the moments' table, then the quantiles."""
    values = np.moveaxis(block, -1, 0).reshape(block.shape[-1], -1)
    moments = Moments.empty(values.shape[1:], thresholds)
    moments.add(values, thresholds)
    table = np.concatenate([moments.table, _quantiles(values, moments.count, levels)])
    return table.T.reshape(*block.shape[:-1], -1)


def _quantiles(values: np.ndarray, count: int, levels: Sequence[float]) -> np.ndarray:
    """NumPy's linear quantiles down the columns. A vectorised sort beats its selection several times over."""
    result = np.empty((len(levels), values.shape[1]))
    ranks = np.array(levels) * (count - 1)
    below, above = np.floor(ranks).astype(int), np.ceil(ranks).astype(int)
    for start in range(0, values.shape[1], _SORTED_AT_ONCE) if levels else ():
        columns = slice(start, start + _SORTED_AT_ONCE)
        ordered = values[:, columns].copy().T.copy()
        ordered.sort()  # failed members, being NaN, go past `count`
        low, high = ordered[:, below].astype(float), ordered[:, above].astype(float)
        result[:, columns] = (low + (high - low) * (ranks - below)).T
    return result


def _from_shards(store: Store, name: str, counts: np.ndarray) -> xr.DataArray:
    variable = store.plan.summarised[name]
    shape = (2 + len(store.plan.thresholds(name)), *variable.shape(store.plan.coordinates))
    merged = dask.delayed(_merge, traverse=False)(dask.delayed(store, traverse=False), name, counts)
    return xr.DataArray(dask.array.from_delayed(merged, shape, float), dims=(f"{name}_row", *variable.dims))


def _merge(store: Store, name: str, counts: np.ndarray) -> np.ndarray:
    total = Moments(int(counts[0]), store.read_moments(name, 0))
    for index in range(1, store.shards):
        total.merge(Moments(int(counts[index]), store.read_moments(name, index)))
    return total.table


def _describe(
    name: str, table: xr.DataArray, count: int, thresholds: Sequence[float], levels: Sequence[float], confidence: float
) -> dict[str, xr.DataArray]:
    """Student's interval for the mean, and Clopper and Pearson's for each exceedance."""
    tail, row = (1 - confidence) / 2, table.dims[0]
    mean = table[0]
    deviation = (table[1] / (count - 1 or math.nan)) ** 0.5
    half_width = deviation * stdtrit(count - 1, 1 - tail) / math.sqrt(count)
    described = {"mean": mean, "mean_low": mean - half_width, "mean_high": mean + half_width, "std": deviation}
    first_quantile = 2 + len(thresholds)
    if len(table) > first_quantile:
        described["quantile"] = table[first_quantile:].rename({row: "quantile"}).assign_coords(quantile=levels)
    if thresholds:
        dim = f"{name}_threshold"
        above = table[2:first_quantile].rename({row: dim}).assign_coords({dim: list(thresholds)})
        k, where = np.unique(above, return_inverse=True)
        low = np.where(k > 0, betaincinv(k, count - k + 1, tail), 0.0)
        high = np.where(k < count, betaincinv(k + 1, count - k, 1 - tail), 1.0)
        described["exceedance"] = above / count
        described["exceedance_low"] = above.copy(data=low[where])
        described["exceedance_high"] = above.copy(data=high[where])
    return {f"{name}_{statistic}": values.drop_attrs(deep=False) for statistic, values in described.items()}


class _Reporting(Callback):
    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        self._report(Progress("statistics", done, done + left))
