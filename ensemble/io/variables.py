"""The wanted ones among named arrays: those of a dict, a data frame, a dataset or an array file."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.ensemble.io.axes import is_unnamed, role_of
from shoal.ensemble.io.missing import decoded, unmasked
from shoal.ensemble.io.naming import Column, Wanted, describe, match
from shoal.ensemble.io.numerals import holds_numbers
from shoal.ensemble.io.units import convert

LARGEST_INPUT = 2**33


class Named(dict[str, Any]):
    """Inputs under the problem's own names. `note` tells what they were taken from, and `unused` is the rest."""

    note: str = ""
    unused: Sequence[str] = ()


def has_names(given: Any) -> bool:
    return isinstance(given, Mapping | pd.DataFrame) or bool(isinstance(given, np.ndarray) and given.dtype.names)


def columns_of(given: Any) -> list[tuple[str, Any]]:
    """All that has a name, with a frame's named index and the coordinates of labelled arrays."""
    if isinstance(given, np.ndarray):
        return [(name, given[name]) for name in given.dtype.names or ()]
    if isinstance(given, pd.DataFrame):
        levels = [name for name in given.index.names if name is not None and name not in given.columns]
        given = given.reset_index(levels) if levels else given
        return [(_header(name), column) for name, column in given.reset_index(drop=True).items()]
    columns = [(str(name), values) for name, values in given.items()]
    labelled = [values for values in (given, *dict(columns).values()) if isinstance(values, xr.Dataset | xr.DataArray)]
    coordinates = {str(name): array[name] for array in labelled for name in array.coords}
    return columns + [(name, values) for name, values in coordinates.items() if name not in dict(columns)]


def _header(name: Any) -> str:
    """A second level of a frame's columns is a row of units."""
    if not isinstance(name, tuple):
        return str(name)
    first, *rest = (str(part) for part in name if str(part) and not str(part).startswith("Unnamed:"))
    return f"{first} ({' '.join(rest).strip('()[]')})" if rest else first


def pick(given: Any, wanted: Wanted, where: str, taken: Sequence[str] = ()) -> Named:
    """The wanted arrays, unpacked and in the problem's units. Those that have labels keep them.

    `taken` are the variables that the caller has made into an input itself.
    """
    columns = columns_of(given)
    headers = [name for name, _ in columns]
    found = match(headers, wanted, lambda place: _is_numeric(columns[place][1], wanted), where)
    named = Named()
    for name, matched in found.items():
        parts = [_in_units(*columns[c.place], c.unit, wanted.units.get(name), where) for c in matched]
        if matched[0].number is not None and len({np.shape(part) for part in parts}) > 1:
            raise ShoalError(f"{where}: the columns of '{name}' differ in length: give each the same")
        named[name] = parts[0] if matched[0].number is None else np.stack(parts, axis=-1)
    told = {name: [Column(headers.index(name))] for name in taken}
    places = {column.place for matched in (found | told).values() for column in matched}
    axes = {str(dim) for _, values in columns for dim in getattr(values, "dims", ())}
    named.unused = [name for place, name in enumerate(headers) if place not in places]
    shown = [name if place in places or name not in axes else "" for place, name in enumerate(headers)]
    named.note = describe(where, shown, told | found, wanted)
    return named


def _is_numeric(values: Any, wanted: Wanted) -> bool:
    """Whether a variable could be a setting. Only a function takes arrays that have a default."""
    try:
        array = values if hasattr(values, "dtype") else np.asarray(values)
    except ValueError:
        return False
    if wanted.fixed and array.ndim > 1:
        return False
    if array.dtype.kind in "OUT":
        return holds_numbers(pd.Series(np.ravel(array)[:1000]).map(str).astype(str))
    return array.dtype.kind in "fiub"


def check_size(name: str, values: Any) -> None:
    if getattr(values, "nbytes", 0) > LARGEST_INPUT:
        raise ShoalError(f"'{name}' takes {values.nbytes / 1e9:,.0f} GB, over the limit of 8: split it")


def plain(name: str, values: Any) -> np.ndarray:
    check_size(name, values)
    try:
        return unmasked(values)
    except ValueError:
        raise ShoalError(f"'{name}' is ragged: give every member the same shape") from None


def labelled(name: str, values: Any) -> Any:
    """A series or labelled arrays as one DataArray, read and with NaN for what is missing. Others stay as they are."""
    if isinstance(values, pd.Series):
        cells = values.to_numpy()
        if cells.dtype == object and len(cells) and isinstance(cells[0], list | np.ndarray | Decimal | float | int):
            cells = plain(name, [float(cell) if isinstance(cell, Decimal) else cell for cell in cells])
        dims = ("member", *(f"dim_{axis}" for axis in range(1, cells.ndim)))
        return xr.DataArray(cells, {"member": values.index.to_flat_index()}, dims)
    if _is_pivoted(values):
        rows, columns = values.index.names[-1] or "dim_0", values.columns.names[-1] or "dim_1"
        rows = rows if role_of(rows) or role_of(columns) else "member"
        axes = [(rows, values.index.to_flat_index()), (columns, values.columns.get_level_values(-1))]
        return xr.DataArray(values.to_numpy(), [(dim, np.asarray(index)) for dim, index in axes])
    parts = values if isinstance(values, list | tuple) else ()
    if parts and all(isinstance(part, xr.DataArray) or _is_pivoted(part) for part in parts):
        try:
            return xr.concat([labelled(name, part) for part in values], "dim_99", coords="minimal", join="exact")
        except ValueError:
            raise ShoalError(f"the arrays in '{name}' differ in their coordinates: give each the same") from None
    if not isinstance(values, xr.DataArray):
        return values
    check_size(name, values)
    # HDF5 can label a dimension without giving it a scale.
    labels = zip(values.dims, np.ravel(values.attrs.get("DIMENSION_LABELS", ())), strict=False)
    try:
        return decoded(values.compute()).rename({dim: str(label) for dim, label in labels if label and is_unnamed(dim)})
    except (OSError, RuntimeError) as error:
        raise ShoalError(f"'{name}' cannot be read ({str(error).splitlines()[0]:.100}): save it again") from None


def _is_pivoted(values: Any) -> bool:
    """Whether this is a data frame that says what its columns run along, or that its rows are no members."""
    if not isinstance(values, pd.DataFrame):
        return False
    return values.columns.names[-1] is not None or role_of(values.index.name) in ("x", "y", "time")


def _in_units(header: str, values: Any, written: str, unit: str | None, where: str) -> Any:
    values = labelled(header, values)
    if isinstance(values, xr.DataArray):
        written = written or str(values.attrs.get("units", ""))
        converted = values.copy(data=convert(values.values, written, unit, f"{where}: '{header}'"))
        return converted.drop_attrs(deep=False)
    return convert(plain(header, values), written, unit, f"{where}: '{header}'") if written else values
