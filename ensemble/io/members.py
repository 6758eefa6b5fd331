"""Lining up labelled inputs, so that row i of each belongs to the same member."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.core.problem import Problem
from shoal.ensemble.io.axes import is_unnamed, role_along

# These yield to the usual names of the members, as in (run, scenario).
_LIKELY_MEMBERS = re.compile(r"(scenario|sim|simulation|trial|replicate|experiment)s?(_?id)?", re.IGNORECASE)
_OTHER_AXES = ("z", "depth", "level", "step", "timestep", "date")


def line_up(problem: Problem | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each labelled input as a plain array with its members first, in the order of the first one that labels them.

    Fields are arranged already. Without a `problem`, as with a function, an input may have any further dimensions.
    """
    arrays = {name: values for name, values in given.items() if isinstance(values, xr.DataArray)}
    known = problem if problem and not problem.is_free else None
    variables = known.inputs if known else {}
    fields = {name for name in arrays if name in variables and variables[name].is_field}
    for name in arrays.keys() - fields:
        array = arrays[name]
        single = [d for d in array.dims if array.sizes[d] == 1 and role_along(array, d, f"'{name}'") == "time"]
        arrays[name] = array.squeeze(single, drop=True)
    lines = {name for name in arrays.keys() - fields if name in variables and variables[name].dims}
    dims = {name: _member_dims(name, array) for name, array in arrays.items()}
    shared = _shared_dim({name: array for name, array in arrays.items() if name not in fields | lines}, dims)
    count = max((arrays[name].sizes[dims[name][0]] for name in arrays if dims[name]), default=0)
    for name, array in arrays.items():
        if name in fields or not array.ndim:
            continue
        own = dims[name] or [dim for dim in array.dims if dim == shared]
        if name in lines:
            arrays[name] = _line(name, array, own)
        elif known and not dims[name] and role_along(array, array.dims[0], f"'{name}'") in ("x", "y", "component"):
            raise ShoalError(f"'{name}' runs along '{array.dims[0]}': give one number for each member")
        elif own or is_unnamed(array.dims[0]) or (not count and shared is None):
            arrays[name] = _members_first(name, array, (*own, *array.dims)[0])
        elif known or array.shape[0] in (count, *(a.sizes.get(shared) for a in arrays.values())):
            raise ShoalError(
                f"'{name}' runs along '{array.dims[0]}', and other inputs along '{shared or 'member'}': "
                "name the dimension of the members 'member' in each"
            )
        else:
            arrays[name] = array.expand_dims("member")
    return {**given, **{name: array.values for name, array in in_one_order(arrays).items()}}


def _member_dims(name: str, array: xr.DataArray) -> list[Hashable]:
    dims = [dim for dim in array.dims if role_along(array, dim, f"'{name}'") == "member"]
    if len(dims) > 1 and "member" not in dims:
        raise ShoalError(f"'{name}' has members along both '{dims[0]}' and '{dims[1]}': name one of them 'member'")
    return ["member"] if "member" in dims else dims


def _shared_dim(arrays: Mapping[str, xr.DataArray], dims: Mapping[str, list[Hashable]]) -> Hashable | None:
    """Where no dimension is named as that of the members: the likeliest by name, then by how many inputs have it."""
    if any(dims.values()):
        return None
    every = [dim for array in sorted(arrays.values(), key=np.ndim) for dim in array.dims if not is_unnamed(dim)]
    axes = {dim for name, array in arrays.items() for dim in array.dims if _is_axis(name, array, dim)}
    # Beside time or space, a dimension of an unknown name is not thereby that of the members.
    possible = {dim for array in arrays.values() if array.ndim and array.dims[0] not in axes for dim in array.dims}
    likely = [dim for dim in every if _LIKELY_MEMBERS.fullmatch(str(dim))]
    return max(likely or [dim for dim in every if dim in possible - axes], key=every.count, default=None)


def _is_axis(name: str, array: xr.DataArray, dim: Hashable) -> bool:
    """Whether one of several dimensions is time, space or the components."""
    if array.ndim < 2:
        return False
    return role_along(array, dim, f"'{name}'") not in (None, "member") or str(dim).lower() in _OTHER_AXES


def _members_first(name: str, array: xr.DataArray, dim: Hashable) -> xr.DataArray:
    if _is_axis(name, array, dim):
        raise ShoalError(
            f"'{name}' has the dimensions {array.dims}, and none is known as the members: "
            "name one 'member', or add one with expand_dims('member')"
        )
    return (
        array.transpose(dim, ...)
        .drop_vars("member" if dim != "member" else (), errors="ignore")
        .rename({dim: "member"})
    )


def _line(name: str, array: xr.DataArray, own: list[Hashable]) -> xr.DataArray:
    """An input of (member, point), whose points are evenly spaced and in rising order."""
    if array.ndim == 1 and own == ["member"]:
        return array.rename(member="point")  # a series, whose index counts the points
    points = [dim for dim in array.dims if dim not in own]
    if len(points) == 2:
        named = [dim for dim in points if str(dim).lower() in ("point", "points", "y")]
        points = named or (points[1:] if all(map(is_unnamed, points)) else [])
    if len(points) != 1 or array.ndim > 2:
        raise ShoalError(f"'{name}' has the dimensions {array.dims}: name them member and point")
    (point,) = points
    if point in array.coords and array[point].dtype.kind in "fiu" and array.sizes[point] > 1:
        array = array.sortby(point)
        steps = np.diff(array[point].values)
        if not np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
            raise ShoalError(f"'{name}' has unevenly spaced points along '{point}': interpolate it to even ones")
    return _members_first(name, array, next(d for d in array.dims if d != point)) if array.ndim == 2 else array


def in_one_order(given: Mapping[str, Any]) -> dict[str, Any]:
    """With the labels along each dimension in the order of the first array that has as many of them."""
    arrays = dict(given)
    first: dict[tuple[Hashable, int], tuple[str, Any]] = {}
    for name, array in given.items():
        for dim in (dim for dim in getattr(array, "indexes", ()) if dim in array.dims and array.sizes[dim] > 1):
            labels = array.indexes[dim]
            other, order = first.setdefault((dim, len(labels)), (name, labels))
            if labels.equals(order):
                continue
            if labels.is_unique and order.is_unique and order.isin(labels).all():
                arrays[name] = arrays[name].isel({dim: labels.get_indexer(order)})
            elif dim == "member":
                raise ShoalError(
                    f"'{other}' and '{name}' label their members differently: use the same labels, or plain arrays"
                )
    return arrays
