"""Reductions over a store's members, as Dask tasks that each read a block of cells, or a run of shards."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.base import compute
from dask.delayed import delayed

from shoal.core.problem import Arrays
from shoal.core.progress import Progress, Report, silent
from shoal.ensemble.estimators.moments import FIXED_ROWS, Moments
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.store.group import Group

# A task holds all members of a block of cells. Its block shrinks as members grow, so memory does not.
_BLOCK_BYTES = 48 * 2**20
# Work on several arrays, or on variants, makes copies in double precision. It goes by smaller parts of a block.
_COPIES_BYTES, _PART_BYTES = 64, 32 * 2**20
# Tasks over shards each give a table. Their number depends on the study alone, and so the rounding does too.
_MOST_TASKS, _TABLES_BYTES = 64, 128 * 2**20


def over_members(function: Callable[..., Arrays], arrays: Sequence[xr.DataArray], whole: int = 1) -> list[Any]:
    """A task for each block of cells, in their order. No chunk of the first array is read by two of them.

    The first array's cells are all but its first `whole` dimensions, and the others end in the same ones. `function`
    takes each array with those cells as one last axis.
    """
    first, cuts = arrays[0], list[list[slice]]()
    dims, chunks = first.dims[whole:], first.encoding.get("preferred_chunks", {})
    rows = [math.prod(array.shape[: array.ndim - len(dims)]) for array in arrays]
    cells = max(1, _BLOCK_BYTES // sum(count * a.dtype.itemsize for count, a in zip(rows, arrays, strict=True)))
    copies = [first.dtype.itemsize if whole == 1 else _COPIES_BYTES, *[_COPIES_BYTES] * (len(arrays) - 1)]
    part = max(1, int(_PART_BYTES // np.dot(rows, copies)))
    for dim in reversed(dims):
        stored = min(chunks.get(dim, 1), first.sizes[dim])
        length = max(min(cells, first.sizes[dim]) // stored, 1) * stored
        cuts.insert(0, [slice(start, start + length) for start in range(0, first.sizes[dim], length)])
        cells = max(1, cells // first.sizes[dim])
    blocks = ([array.variable[..., *block] for array in arrays] for block in itertools.product(*cuts))
    task = partial(_of_block, function, len(dims), part, chunks.get(first.dims[0], 1))
    return [delayed(partial(task, block), name=f"block-{uuid4()}")() for block in blocks]


def _of_block(
    function: Callable[..., Arrays], dims: int, part: int, shard: int, block: Sequence[xr.Variable]
) -> Arrays:
    first, *others = block
    rest, cells = [_flat(other, dims) for other in others], math.prod(first.shape[first.ndim - dims :])
    parts = [slice(start, min(start + part, cells)) for start in range(0, cells, part)]
    if first.nbytes <= _BLOCK_BYTES or len(parts) == 1:
        whole = _flat(first, dims)
        values: Iterator[np.ndarray] = (np.ascontiguousarray(whole[..., cut]) for cut in parts)
    else:
        values = _through_files(first, dims, parts, shard)
    found = [function(own, *(other[..., cut] for other in rest)) for cut, own in zip(parts, values, strict=True)]
    return _joined(found)


def _through_files(array: xr.Variable, dims: int, parts: Sequence[slice], shard: int) -> Iterator[np.ndarray]:
    """Each part's cells, with all members, where one stored chunk's cells do not fit in memory with all of them.

    The members are read once, a run of shards at a time, and each part's cells go to a temporary file of their own.
    """
    step = shard * max(1, _BLOCK_BYTES // (array.nbytes // len(array) * shard))
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        for start in range(0, len(array), step):
            values = _flat(array[start : start + step], dims)
            for place, cut in enumerate(parts):
                with Path(folder, str(place)).open("ab") as file:
                    file.write(np.ascontiguousarray(values[..., cut]).data)
        for place in range(len(parts)):
            yield np.fromfile(Path(folder, str(place)), array.dtype).reshape(*array.shape[: array.ndim - dims], -1)


def _flat(array: xr.Variable, dims: int) -> np.ndarray:
    return array.values.reshape(*array.shape[: array.ndim - dims], -1)


def over_shards(group: Group, name: str, thresholds: tuple[float, ...], sound: np.ndarray) -> list[Any]:
    """The task that gives the `table` of a field's moments, with its cells as one axis. `sound` members answered."""
    cells = math.prod({**group.kept, **group.summarised}[name].shape(group.coordinates))
    shards = np.stack([np.arange(len(group.starts)), np.add.reduceat(sound, group.starts, dtype=int)], axis=1)
    tasks = np.clip(_TABLES_BYTES // (8 * cells * (FIXED_ROWS + len(thresholds))), 1, min(len(shards), _MOST_TASKS))
    shared = delayed(partial(_of_shards, group, name, thresholds), name=f"shards-{uuid4()}")
    parts = [shared(run.tolist()) for run in np.array_split(shards, tasks)]
    return [delayed(_table_of, name=f"moments-{uuid4()}")(parts)]


def _of_shards(group: Group, name: str, thresholds: tuple[float, ...], shards: list[list[int]]) -> Moments:
    def table(index: int, answered: int) -> np.ndarray:
        if name not in group.summarised:
            return np.hstack([Moments.of(strip, thresholds).table for strip in group.read_strips(name, index)])
        held = group.read_moments(name, index, thresholds).reshape(FIXED_ROWS + len(thresholds), -1)
        held[-1] = np.nan_to_num(held[-1], nan=answered)  # the first release stored no count
        return held

    return Moments.merged(Moments(table(index, answered)) for index, answered in shards)


def _table_of(parts: Sequence[Moments]) -> Arrays:
    return {"table": Moments.merged(parts).table}


def reduce(tasks: Mapping[str, list[Any]], workers: Workers, report: Report = silent) -> dict[str, Arrays]:
    """For each output, the results of its tasks joined along their cells."""

    def told(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done, left = len(state["finished"]), sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
        report(Progress("statistics", done, done + left))

    (results,) = compute(
        dict(tasks), scheduler=workers.executor, chunksize=1, callbacks=[(None, None, None, told, None)]
    )
    return {output: _joined(parts) for output, parts in results.items()}


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part.pop(name) for part in parts], axis=-1) for name in list(parts[0])}
