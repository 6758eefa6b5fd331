"""The words on a picture's axes."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from shoal.core.names import given_name


def literal(text: object) -> str:
    """Users' names are not matplotlib's mathematics."""
    return given_name(text).replace("$", r"\$")


def with_units(text: object, values: xr.DataArray) -> str:
    return literal(f"{text} ({units})" if (units := values.attrs.get("units")) else text)


def axis_label(coordinate: xr.DataArray) -> str:
    return with_units(coordinate.name, coordinate)


def label_across(axes: Axes, coordinate: xr.DataArray) -> None:
    axes.set_xlabel(axis_label(coordinate))
    if coordinate.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def is_text(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "OUT"


def place(values: xr.DataArray, dim: object) -> str:
    """Where along `dim` these values were taken, such as `t = 2.5 h`."""
    label = values[dim]
    if label.dtype.kind == "M":
        return str(np.datetime_as_string(label.values.astype("datetime64[s]"), "auto"))
    shown = label.item() if is_text(label) else f"{label.item():g}"
    return f"{'t' if dim == 'time' else dim} = {shown} {label.attrs.get('units', '')}".strip()
