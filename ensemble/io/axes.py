"""What the dimensions of a labelled array are, and whether its coordinates are the problem's."""

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.physics.fields import FieldProblem

_NAMES = {
    "x": "x nx xc xi xdim lon long longitude rlon easting westeast projectionxcoordinate gridlongitude",
    "y": "y ny yc yj ydim lat latitude rlat northing southnorth projectionycoordinate gridlatitude",
    "component": "component components comp channel channels variable var field",
    "member": "member members sample samples realization realisation realizations realisations ensemble ens "
    "ensemblemember memberid number run runs case cases batch draw index row",
    "time": "time t times",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
# As in `xx`, `x_coord` and `grid_x`.
_POSITIONS = "## #s #v #g #i #1d #2d #coord #coords #coordinate #grid #mesh #pos #position #values coord# grid# mesh#"
_ROLES |= {name.replace("#", axis): axis for name in _POSITIONS.split() for axis in "xy"}
_CF_AXES = {"X": "x", "Y": "y", "T": "time", "E": "member"}
# Of a cell. Coordinates in float32, or printed to four decimals, are well within it.
_TOLERANCE = 0.02


def role_of(name: Hashable) -> str | None:
    """`x`, `y`, `component`, `member` or `time`, if a dimension or a coordinate of this name is one of them."""
    return _ROLES.get(re.sub(r"[\s_-]", "", str(name)).lower())


def is_unnamed(dim: Hashable) -> bool:
    return bool(re.fullmatch(r"(phony_)?dim_\d+", str(dim)))


def _roles(name: Hashable, attributes: Mapping[Any, Any]) -> set[str]:
    axis = _CF_AXES.get(str(attributes.get("axis", "")).upper())
    return {role for role in (role_of(name), role_of(attributes.get("standard_name", "")), axis) if role}


def role_along(array: xr.DataArray, dim: Hashable, what: str) -> str | None:
    """By the dimension's name and CF attributes, or else by those of an x or a y coordinate along it."""
    roles = _roles(dim, array[dim].attrs if dim in array.coords else {})
    if not roles and array.ndim > 1:
        along = (_roles(name, other.attrs) for name, other in array.coords.items() if other.dims == (dim,))
        roles = set[str]().union(*along) & {"x", "y"}
    if len(roles) > 1:
        raise ShoalError(f"{what}: its dimension '{dim}' is labelled as {' and as '.join(sorted(roles))}: keep one")
    return roles.pop() if roles else None


def arrange(problem: FieldProblem, array: xr.DataArray, components: Sequence[str], what: str) -> xr.DataArray:
    """A field as (member, component, x, y) on the problem's nodes, without the first two where it has none.

    Dimensions without a name are taken in that order, as those of a plain array are.
    """
    array = _without_mesh(array, what)
    roles = {dim: role_along(array, dim, what) for dim in array.dims}
    for other in (other for other in array.coords.values() if names_components(other, components)):
        if roles[dim := other.dims[0]] in (None, "component"):
            roles[dim] = "component"
            if not names_components(array[dim], components):
                array = array.assign_coords({dim: other.values})
    single = [dim for dim in array.dims if array.sizes[dim] == 1 and roles[dim] in (None, "time")]
    array = array.squeeze(single, drop=True)
    unnamed = [dim for dim in array.dims if not roles[dim] and is_unnamed(dim)]
    order = ("y", "x", "component", "member") if len(components) > 1 else ("y", "x", "member")
    roles |= zip(reversed(unnamed), (role for role in order if role not in roles.values()), strict=False)
    found = [roles[dim] for dim in array.dims]
    for dim in (dim for dim in array.dims if roles[dim] == "time"):
        raise ShoalError(f"{what} holds {array.sizes[dim]} times: select one, or rename '{dim}' to member")
    if None in found or len(set(found)) < len(found) or not {"x", "y"} <= set(found):
        dims = ", ".join(f"{dim}: {size}" for dim, size in array.sizes.items())
        raise ShoalError(f"{what} has the dimensions ({dims}): name them x and y, and any others member and component")
    labels = {roles[dim]: _labels(array, dim, str(roles[dim])) for dim in array.dims}
    array = xr.DataArray(array.values, dims=found).transpose("member", "component", "x", "y", missing_dims="ignore")
    if (members := labels.get("member")) is not None:
        array = array.assign_coords(member=members.values)
    if (named := labels.get("component")) is not None and len(named) == len(components) > 1:
        array = array.isel(component=_component_order(named, components, what))
    for axis in ("x", "y"):
        if (coordinate := labels[axis]) is not None:
            array = _on_nodes(problem, array, axis, coordinate, what)
    return array


def _without_mesh(array: xr.DataArray, what: str) -> xr.DataArray:
    """With each two-dimensional x or y, as `meshgrid` makes them, cut to the one dimension along which it changes."""
    for name, mesh in list(array.coords.items()):
        if mesh.ndim == 2 and _roles(name, mesh.attrs) & {"x", "y"}:
            lines = (mesh.variable.isel({dim: 0}) for dim in mesh.dims)
            line = next((line for line in lines if float(abs(mesh.variable - line).max()) < 1e-6), None)
            if line is None:
                raise ShoalError(f"{what} is on a curved grid ('{name}'): interpolate it to the problem's nodes")
            array = array.assign_coords({name: line})
    return array


def _labels(array: xr.DataArray, dim: Hashable, role: str) -> xr.DataArray | None:
    """The coordinate along a dimension. Positions go before a mere count of the points."""
    along = [
        other for name, other in array.coords.items() if other.dims == (dim,) and role in _roles(name, other.attrs)
    ]
    along += [array[dim]] if dim in array.coords else []
    others = (other for other in array.coords.values() if other.dims == (dim,))
    if role in ("x", "y"):
        along += [other for other in others if _is_positions(other.values)]
    elif role == "component":
        along += [other for other in others if other.dtype.kind in "OSUT" and len(set(_texts(other))) > 1]
    return min(along, key=lambda other: role in "xy" and other.dtype.kind != "f", default=None)


def _is_positions(values: np.ndarray) -> bool:
    """Whether a coordinate of any name has a value in each cell of the unit interval."""
    count = len(values)
    return values.dtype.kind == "f" and np.allclose(np.sort(values) * count, np.arange(count) + 0.5, atol=0.51)


def names_components(labels: xr.DataArray, components: Sequence[str]) -> bool:
    return labels.shape == (len(components),) and sorted(_texts(labels)) == sorted(map(str.casefold, components))


def _texts(labels: xr.DataArray) -> list[str]:
    return [
        (v.decode("latin-1") if isinstance(v, bytes) else str(v)).strip().casefold() for v in labels.values.tolist()
    ]


def _counts(values: np.ndarray) -> bool:
    """Whether sorted values are 0, 1, 2, ... or 1, 2, 3, ..."""
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _component_order(labels: xr.DataArray, components: Sequence[str], what: str) -> Any:
    if labels.dtype.kind in "fiu" and _counts(np.sort(labels.values)):
        return np.argsort(labels.values)
    given = labels.values.tolist()
    for texts, names in ((given, list(components)), (_texts(labels), [name.casefold() for name in components])):
        if set(texts) == set(names) and len(set(names)) == len(names):
            return [texts.index(name) for name in names]
    raise ShoalError(f"{what} has the components {given!r:.80}: label them {', '.join(components)}")


def _on_nodes(problem: FieldProblem, array: xr.DataArray, axis: str, coordinate: xr.DataArray, what: str) -> Any:
    """Sorted along an axis. A wrong number of points that are otherwise right is left to the check of shapes."""
    if coordinate.dtype.kind not in "fiu" or not (count := len(coordinate)):
        raise ShoalError(f"{what}: its coordinate '{coordinate.name}' holds no numbers: give positions, or drop it")
    order = np.argsort(coordinate.values)
    given = coordinate.values[order]
    array = array if (np.diff(order) == 1).all() else array.isel({axis: order})
    points = np.arange(count)

    def matches(positions: np.ndarray) -> bool:
        return bool((np.abs(given - positions) <= _TOLERANCE / count).all())

    walled, periodic = (points + 1) / (count + 1), points / count
    indices = given.dtype.kind != "f" and "units" not in coordinate.attrs and _counts(given)
    if indices or matches(periodic if problem.periodic else walled):
        return array
    if matches(periodic) and count > 1:
        return _interpolate(array, axis, periodic, walled)
    fix = "interpolate the field to those, or if it is on them, drop its coordinates"
    if matches(np.linspace(0, 1, count)):
        ends = "repeats the periodic end point" if problem.periodic else "includes the walls"
        fix = f"it {ends}, so drop {'its last point' if problem.periodic else 'them'} (and set grid), or interpolate it"
    elif matches((points + 0.5) / count):
        fix = "these are cell centres, so interpolate the field"
    elif not np.allclose(np.diff(given), np.diff(given).mean(), rtol=_TOLERANCE, atol=0):
        fix = "these are unevenly spaced, so interpolate the field"
    elif given[-1] - given[0] > 1 or given[-1] - given[0] < 0.9:
        fix = "rescale the field, its times and the settings to the unit square"
    nodes = "i/N" if problem.periodic else "(i + 1)/(N + 1)"
    raise ShoalError(
        f"{what}: its coordinate '{coordinate.name}' runs from {given[0]:.4g} to {given[-1]:.4g} in {count} points, "
        f"and {problem.name} has its nodes at {nodes}: {fix}"
    )


def _interpolate(array: xr.DataArray, axis: str, given: np.ndarray, nodes: np.ndarray) -> xr.DataArray:
    """From i/N to the nodes between walls, which are less than a cell away, by a cubic that does not overshoot."""
    from scipy.interpolate import PchipInterpolator

    if array.dtype.kind not in "fiu" or not np.isfinite(array.values).all():
        return array  # which the check of values refuses
    warnings.warn("the field is given at i/N, and was interpolated to the nodes between the walls", stacklevel=1)
    return array.copy(data=PchipInterpolator(given, array.values, axis=array.get_axis_num(axis))(nodes))
