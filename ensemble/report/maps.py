"""Maps of arrays whose last two dimensions are a rectangular grid, which may be uneven."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from shoal.ensemble.report.labels import axis_label, label_across, literal, place

# Dimensions that are drawn across, wherever they stand in the array. The first counts most.
_ACROSS = ("time", "t", "x", "lon", "longitude", "easting")
# A map is drawn to scale up to this ratio of its sides.
_MOST_OBLONG = 4


def frames(values: xr.DataArray, most: int) -> list[xr.DataArray]:
    """Up to `most` maps, spread along the first further dimension and ending at its last place.

    Of designs, and of any other dimensions, the first place is taken.
    """
    values = values.isel(design=0, drop=True, missing_dims="ignore")
    if values.ndim == 2:
        return [values]
    values = values.isel(dict.fromkeys(values.dims[1:-2], 0))
    return [values[index] for index in np.unique(np.linspace(len(values) - 1, 0, most).round().astype(int))]


def map_size(maps: Sequence[xr.DataArray]) -> tuple[float, float]:
    """The inches that each of these takes, with its labels. Maps that are wide get wide and low panels."""

    def height_over_width(values: xr.DataArray) -> float:
        across, up = (values[dim] for dim in sorted(values.dims, key=_rank_across))
        return float(np.ptp(up.values) / np.ptp(across.values)) if _is_to_scale(across, up) else 1

    shape = min(max(map(height_over_width, maps)), 1) ** 0.5
    return 1.5 + 2.2 / shape, 0.7 + 2.1 * shape


def draw_map(axes: Axes, values: xr.DataArray, title: str, limits: Sequence[float] | None = None) -> None:
    """Values of both signs get a scale that is centred on 0."""
    finite = values.values[np.isfinite(values.values)]
    low, high = limits or ((finite.min(), finite.max()) if finite.size else (0, 1))
    colours, low, high = ("RdBu_r", -max(-low, high), max(-low, high)) if low < 0 < high else ("magma", low, high)
    across, up = sorted(values.dims, key=_rank_across)
    values = values.sortby([across, up]).transpose(up, across)
    image = axes.pcolormesh(values[across], values[up], values, cmap=colours, vmin=low, vmax=high, rasterized=True)
    where = [place(values, dim) for dim in values.coords if dim not in values.dims and _is_further(dim)]
    label_across(axes, values[across])
    axes.set_ylabel(axis_label(values[up]))
    axes.set_title(literal(", ".join([title, *where])), fontsize=10)
    axes.set_aspect(1 if _is_to_scale(values[across], values[up]) else "auto")
    if up == "depth":
        axes.invert_yaxis()
    bar = axes.inset_axes((1.04, 0, 0.05, 1))
    axes.figure.colorbar(image, cax=bar, label=literal(values.attrs.get("units", "")))


def _rank_across(dim: Hashable) -> int:
    return _ACROSS.index(name) if (name := str(dim).lower()) in _ACROSS else len(_ACROSS)


def _is_further(dim: Hashable) -> bool:
    """Whether it is one of the output's own dimensions, and not one that the title names already."""
    return dim not in ("input", "member", "reason") and not str(dim).endswith(("_threshold", "_limit"))


def _is_to_scale(across: xr.DataArray, up: xr.DataArray) -> bool:
    if {across.name, up.name} & {"time", "t"} or {across.dtype.kind, up.dtype.kind} - set("fiu"):
        return False
    width, height = np.ptp(across.values), np.ptp(up.values)
    same_units = across.attrs.get("units") == up.attrs.get("units")
    return bool(same_units and 0 < width / _MOST_OBLONG <= height <= width * _MOST_OBLONG)
