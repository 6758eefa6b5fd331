"""An initial state, from one array of any name or from an array for each component."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.ensemble.io.axes import arrange, is_unnamed, names_components, role_of
from shoal.ensemble.io.members import in_one_order
from shoal.ensemble.io.naming import Wanted, candidates
from shoal.ensemble.io.variables import labelled, plain
from shoal.physics.fields import SMALLEST_GRID, FieldProblem


def find_state(problem: FieldProblem, name: str, given: Mapping[str, Any], where: str) -> tuple[Any, list[str]]:
    """The state, and the variables that it is made of: `name`, or each component, or the only field there is."""
    headers, components = list(given), problem.components
    found = candidates(headers, Wanted([name, *components]))
    for twice in (key for key, columns in found.items() if len(columns) > 1):
        raise ShoalError(f"{where} has '{twice}' twice: keep one")
    fields = [key for key in headers if role_of(key) not in ("x", "y") and _is_field(given[key])]
    if name in found:
        parts = [headers[found[name][0].place]]
    elif found.keys() == set(components):
        parts = [headers[found[component][0].place] for component in components]
    elif len(fields) == 1 and not found:
        parts = fields
    else:
        raise ShoalError(f"{where} holds {sorted(given)!r:.200}: give '{name}', or {' and '.join(components)}")
    each = components if len(parts) == 1 else components[:1]
    arrays = {
        part: as_state(problem, part, _with_components(_with_grid(part, given), given, each), each) for part in parts
    }
    if len(parts) == 1:
        return arrays[parts[0]], parts
    ordered = in_one_order(arrays)
    stacked = [plain(part, values) for part, values in ordered.items()]
    if len({values.shape for values in stacked}) > 1 or stacked[0].ndim < 2:
        raise ShoalError(f"{where}: give {' and '.join(components)} of one shape, as (member, x, y) or (x, y)")
    state = np.stack(stacked, axis=-3)
    for array in (array for array in ordered.values() if "member" in getattr(array, "dims", ())):
        return xr.DataArray(state, array.coords, ("member", "component", "x", "y")), parts
    return state, parts


def as_state(problem: FieldProblem, name: str, values: Any, components: Sequence[str]) -> Any:
    """A labelled array in the problem's order and on its nodes. Any other is taken to be so."""
    values = labelled(name, values)
    return arrange(problem, values, components, f"'{name}'") if isinstance(values, xr.DataArray) else values


def _is_field(values: Any) -> bool:
    try:
        return np.ndim(values) >= 2 and sorted(np.shape(values))[-2] >= SMALLEST_GRID
    except ValueError:
        return True  # ragged, which is named later


def _with_grid(name: str, given: Mapping[str, Any]) -> Any:
    """A field, with the x and y that stand beside it as its coordinates. NumPy and plain HDF5 cannot attach them."""
    values = labelled(name, given[name])
    if isinstance(values, pd.DataFrame) and "f" in (values.index.dtype.kind, values.columns.dtype.kind):
        values = xr.DataArray(values)  # its axes have positions, though no names
    attached = values.coords if isinstance(values, xr.DataArray) else ()
    beside = {key: given[key] for key in given if role_of(key) in ("x", "y") and key not in (name, *attached)}
    if not beside or not _is_field(values):
        return values
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(plain(name, values))
    for key, positions in beside.items():
        dims, points = tuple(getattr(positions, "dims", ())), plain(key, positions)
        if not dims or any(map(is_unnamed, dims)):
            named = [dim for dim in array.dims if role_of(dim) == role_of(key)]
            usual = array.dims[-2 if role_of(key) == "x" else -1]
            dims = array.dims[-2:] if points.ndim == 2 else (*named, usual)[:1]
            if points.ndim and points.shape != tuple(array.sizes[dim] for dim in dims):
                raise ShoalError(f"'{key}' has shape {points.shape}, which does not fit '{name}': mend it, or drop it")
        if points.ndim and set(dims) <= set(array.dims):
            array = array.assign_coords({key: (dims, points, getattr(positions, "attrs", {}))})
    return array


def _with_components(values: Any, given: Mapping[str, Any], components: Sequence[str]) -> Any:
    """A state, with the names of its components that stand beside it as a coordinate."""
    for key, names in given.items():
        if getattr(names, "shape", ()) != (len(components),) or len(components) == 1:
            continue
        labels = xr.DataArray(names)
        if names_components(labels, components) and len(getattr(values, "shape", ())) > 2:
            array = values if isinstance(values, xr.DataArray) else xr.DataArray(plain(key, values))
            dim = array.dims[-3] if is_unnamed(labels.dims[0]) else labels.dims[0]
            if key not in array.coords and array.sizes.get(dim) == len(components):
                return array.assign_coords({key: (dim, labels.values)})
    return values
