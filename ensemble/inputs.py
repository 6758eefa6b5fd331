"""Users' arrays and times, from memory or from files, checked against a problem."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from shoal.physics.errors import ShoalError
from shoal.physics.problem import Arrays, Problem, Variable
from shoal.physics.rollout import SAME_TIME

_MOST_TIMES = 10_000
_LARGEST_MEMBER = 2**29


def read_arrays(path: Path) -> np.ndarray | xr.Dataset:
    if not path.exists():
        raise ShoalError(f"{path} does not exist: check the path")
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if suffix == ".nc":
            return xr.open_dataset(path)
        if suffix == ".zarr":
            return xr.open_zarr(path, chunks=None, consolidated=False)
    except (ValueError, OSError, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise ShoalError(f"{path} is not a readable {suffix} file ({cause:.100}): save it again") from None
    raise ShoalError(f"{path}: fields cannot be read from '{suffix}' files: give .npy, .nc or .zarr")


def check_times(problem: Problem, times: ArrayLike | None) -> tuple[float, ...]:
    if times is None:
        times = problem.default_times
    try:
        values = np.array(times, float).ravel()
    except (TypeError, ValueError):
        raise ShoalError(f"times is {times!r:.60}: give numbers, such as 0.5 and 1") from None
    if not 0 < len(values) <= _MOST_TIMES:
        raise ShoalError(f"there are {len(values)} times: give 1 to {_MOST_TIMES:,}")
    if not np.isfinite(values).all() or values[0] < 0 or (np.diff(values) <= SAME_TIME).any():
        raise ShoalError(f"times is {values.tolist()!r:.60}: give finite times from 0 on, in increasing order")
    checked = tuple(values.tolist())
    size = member_bytes(problem.outputs, problem.coordinates(checked))
    if size > _LARGEST_MEMBER:
        raise ShoalError(f"one member's frames take {size / 1e9:.1f} GB, over 0.5: ask for fewer times")
    return checked


def member_bytes(variables: Mapping[str, Variable], coordinates: Arrays) -> int:
    return sum(variable.nbytes(coordinates) for variable in variables.values())


def check_inputs(problem: Problem, given: Any) -> Arrays:
    """Each input as a contiguous (member, ...) array. A problem's only input may come without its name."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(problem.inputs, given)
    coordinates = problem.coordinates(())
    return {
        name: _check_array(name, _pick(problem, name, given), variable, coordinates)
        for name, variable in problem.inputs.items()
    }


def _pick(problem: Problem, name: str, given: Mapping[str, Any]) -> Any:
    """The input called `name`, or the fields that are its components."""
    if name in given:
        return given[name]
    fields = [key for key, variable in problem.outputs.items() if variable.is_field]
    if all(field in given for field in fields):
        parts = [given[field] for field in fields]
        if all(isinstance(part, xr.DataArray) for part in parts):
            return xr.concat(parts, "component")
        if len({np.shape(part) for part in parts}) == 1 and np.ndim(parts[0]) >= 2:
            return np.stack(parts, axis=-3)
    if len(given) == 1 and not given.keys() & set(fields):
        return next(iter(given.values()))
    raise ShoalError(f"the input holds {sorted(given)}: give '{name}', or {' and '.join(fields)} of one shape")


def _check_array(name: str, given: Any, variable: Variable, coordinates: Arrays) -> np.ndarray:
    if isinstance(given, xr.DataArray) and {"x", "y"} <= set(given.dims):
        given = given.sortby([dim for dim in ("x", "y") if dim in given.coords])
        given = given.transpose(..., *variable.dims, missing_dims="ignore")
    try:
        array = np.asarray(given)
    except ValueError:
        raise ShoalError(f"'{name}' is ragged: give every member the same shape") from None
    if array.dtype.kind not in "fiu":
        raise ShoalError(f"'{name}' holds {array.dtype} values: give real numbers")
    shape = variable.shape(coordinates)
    if array.shape == shape:
        array = array[np.newaxis]
    if array.shape[1:] != shape or not len(array):
        layout = f"(member, {', '.join(variable.dims)}) = (N, {', '.join(map(str, shape))})"
        other_grid = array.ndim > 2 and array.shape[-2] == array.shape[-1] != shape[-1]
        fix = f", or set grid={array.shape[-1]}" if other_grid else ""
        raise ShoalError(f"'{name}' has shape {array.shape}: give {layout}{fix}")
    with np.errstate(over="ignore"):
        array = np.require(array, variable.dtype, ["C", "W", "E"])
    bad = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
    if len(bad) or np.ma.is_masked(given):
        where = f" in {name_members(bad.tolist())}" if len(bad) else ""
        raise ShoalError(f"'{name}' holds NaN, infinite or masked values{where}: give finite values everywhere")
    return array


def name_members(indices: Sequence[int]) -> str:
    listed = ", ".join(map(str, indices[:5]))
    rest = f" and {len(indices) - 5:,} more" if len(indices) > 5 else ""
    return f"member{'s' * (len(indices) > 1)} {listed}{rest}"
