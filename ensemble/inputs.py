"""Users' arrays and times, from memory or from files, checked against a problem."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from shoal.ensemble.tables import SUFFIXES, Table, read_table
from shoal.physics.errors import ShoalError
from shoal.physics.problem import Arrays, Problem, Variable, settings_of
from shoal.physics.rollout import SAME_TIME

_MOST_TIMES = 10_000
_LARGEST_MEMBER, _LARGEST_INPUT = 2**29, 2**33


def read_arrays(path: Path, problem: Problem) -> np.ndarray | xr.Dataset | Table:
    if not path.exists():
        raise ShoalError(f"{path} does not exist: check the path")
    suffix = path.suffix.lower()
    fields = any(variable.is_field for variable in problem.inputs.values())
    if suffix in SUFFIXES and not fields:
        return read_table(path, [*problem.inputs, *settings_of(problem)])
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
    what, kinds = ("fields", ".npy, .nc or .zarr") if fields else ("inputs", ".csv, .xlsx, .nc, .zarr or .npy")
    raise ShoalError(f"{path}: {what} cannot be read from '{suffix}' files: give {kinds}")


def read_input(problem: Problem, name: str, path: Path) -> Any:
    """One input from a file, which may hold others too."""
    given = read_arrays(path, problem)
    if isinstance(given, np.ndarray):
        return given
    named: Mapping[Any, Any] = given.arrays if isinstance(given, Table) else given
    if name not in named and not (name in problem.inputs and problem.inputs[name].is_field):
        raise ShoalError(f"{path} holds {sorted(named)}, and lacks '{name}': add it")
    return _pick(problem, name, named)


def check_times(problem: Problem, times: ArrayLike | None) -> tuple[float, ...]:
    if times is None:
        if not problem.default_times:
            return ()
        times = problem.default_times
    if not any("time" in variable.dims for variable in problem.outputs.values()):
        raise ShoalError(f"{problem.name} has no outputs over time: drop times")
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


def member_shape(values: Any) -> tuple[int, ...]:
    try:
        return np.shape(values)[1:]
    except ValueError:
        return ()  # ragged, which `check_array` names


def choose_form(problem: Problem, names: Collection[str]) -> tuple[str, ...]:
    """The set of inputs that `names` belong to."""
    forms = [form for form in problem.forms if set(form) & set(names)] or [problem.forms[0]]
    if len(forms) > 1:
        raise ShoalError(f"the input has both {' and '.join(forms[0])}, and {' and '.join(forms[1])}: give one of them")
    return forms[0]


def check_inputs(problem: Problem, given: Any) -> Arrays:
    """Each input as a contiguous (member, ...) array, with any uncertain settings that are given beside them.

    An input that describes a member alone may come without its name. A single value serves all members.
    """
    if isinstance(given, Table):
        given = given.arrays
    elif isinstance(given, pd.DataFrame):
        given = {str(name): column.to_numpy() for name, column in given.items()}
    elif not isinstance(given, Mapping):
        alone = [form[0] for form in problem.forms if len(form) == 1]
        if not alone or (len(problem.forms) > 1 and np.shape(given)[-1:] == (len(problem.forms[0]),)):
            raise ShoalError(f"the input has no names: give {' and '.join(problem.forms[0])} by name")
        given = {alone[0]: given}
    for name in given.keys() & settings_of(problem).keys() - {*problem.uncertain, *problem.inputs}:
        raise ShoalError(f"'{name}' cannot differ between members: give it as a setting")
    picked = {name: _pick(problem, name, given) for name in choose_form(problem, given)}
    picked |= {name: given[name] for name in problem.uncertain if name in given}
    arrays = {name: check_array(problem, name, values) for name, values in picked.items()}
    counts = {name: len(values) for name, values in arrays.items()}
    count = max(counts.values())
    if set(counts.values()) - {1, count}:
        raise ShoalError(f"the inputs differ in their numbers of members, {counts}: give each the same")
    return {name: values if len(values) == count else values.repeat(count, 0) for name, values in arrays.items()}


def _pick(problem: Problem, name: str, given: Mapping[str, Any]) -> Any:
    """The input called `name`, or the fields that are its components."""
    if name in given:
        return given[name]
    if not problem.inputs[name].is_field:
        raise ShoalError(f"the input holds {sorted(given)}, and lacks '{name}': add it")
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


def check_array(problem: Problem, name: str, given: Any) -> np.ndarray:
    """One input or uncertain setting. Single numbers that are integers stay so."""
    variable, coordinates = problem.inputs.get(name, Variable((), "float64", name)), problem.coordinates(())
    if getattr(given, "nbytes", 0) > _LARGEST_INPUT:
        raise ShoalError(f"'{name}' takes {given.nbytes / 1e9:,.0f} GB, over the limit of 8: split it")
    if isinstance(given, xr.DataArray) and {"x", "y"} <= set(given.dims):
        given = given.sortby([dim for dim in ("x", "y") if dim in given.coords])
        given = given.transpose(..., *variable.dims, missing_dims="ignore")
    try:
        array = np.asarray(given)
    except ValueError:
        raise ShoalError(f"'{name}' is ragged: give every member the same shape") from None
    if array.dtype.kind not in "fiu":
        raise ShoalError(f"'{name}' holds {array.dtype} values: give real numbers")
    free = zip(reversed(variable.dims), (*reversed(array.shape), 1), strict=False)
    shape = variable.shape({dim: np.arange(max(length, 1)) for dim, length in free} | coordinates)
    if array.shape == shape:
        array = array[np.newaxis]
    if array.shape[1:] != shape or not len(array):
        layout = f"({', '.join(['member', *variable.dims])}) = ({', '.join(['N', *map(str, shape)])})"
        other_grid = array.ndim > 2 and array.shape[-2] == array.shape[-1] != shape[-1]
        fix = f", or set grid={array.shape[-1]}" if other_grid else ""
        raise ShoalError(f"'{name}' has shape {array.shape}: give {layout}{fix}")
    with np.errstate(over="ignore"):
        array = np.require(
            array, np.int64 if array.dtype.kind != "f" and not shape else variable.dtype, ["C", "W", "E"]
        )
    bad = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
    if len(bad) or np.ma.is_masked(given):
        where = f" in {name_members(bad.tolist())}" if len(bad) else ""
        raise ShoalError(f"'{name}' holds NaN, infinite or masked values{where}: give finite values everywhere")
    return array


def name_members(indices: Sequence[int], word: str = "member") -> str:
    listed = ", ".join(map(str, indices[:5]))
    rest = f" and {len(indices) - 5:,} more" if len(indices) > 5 else ""
    return f"{word}{'s' * (len(indices) > 1)} {listed}{rest}"
