"""Pictures of a study's fields and quantities, and of a validation."""

import itertools
import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shoal.core.errors import ShoalError
from shoal.core.names import stored_name
from shoal.ensemble.report.labels import is_text, label_across, literal, place, with_units
from shoal.ensemble.report.maps import draw_map, frames, map_size
from shoal.ensemble.report.summary import output_names

_MOST_ROWS, _MOST_SERIES, _MOST_SHOWN, _CHARTS_ACROSS = 4, 6, 6, 3
_MOST_POINTS = 200_000


class Series(NamedTuple):
    """The values of the output `name` along one dimension, at a `place` in its others."""

    name: str
    along: Hashable
    place: dict[Hashable, int]

    def take(self, statistics: xr.Dataset, statistic: str) -> xr.DataArray:
        values = statistics[f"{self.name}_{statistic}"].isel(self.place | {"design": 0}, missing_dims="ignore")
        return values if is_text(values[self.along]) else values.sortby(self.along)

    def set_axis(self, axes: Axes, values: xr.DataArray) -> Any:
        """Label a chart of the `values` that were taken. Gives their positions on it."""
        coordinate = values[self.along]
        label_across(axes, coordinate)
        axes.set_title(literal(", ".join(place(values, dim) for dim in self.place)), fontsize=10)
        if not is_text(coordinate):
            return coordinate.values
        axes.set_xticks(np.arange(coordinate.size), [literal(word) for word in coordinate.values])
        axes.tick_params("x", labelrotation=0 if coordinate.size <= _MOST_SERIES else 90)
        axes.set_xlim(-0.5, coordinate.size - 0.5)
        return np.arange(coordinate.size)


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ShoalError(f"{path}: pictures cannot be written as '{path.suffix}': use .png, .pdf or .svg")


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def panels(rows: int, columns: int, width: float = 3.1, height: float = 2.6) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width * columns, height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def panel_each(count: int, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    """For so many charts, in rows of up to three."""
    figure, grid = panels(math.ceil(count / _CHARTS_ACROSS), min(count, _CHARTS_ACROSS), 4.6, height)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def draw_maps(
    maps: dict[str, xr.DataArray], most_rows: int = _MOST_ROWS, limits: Sequence[float] | None = None
) -> Figure:
    """A column for each field, and a row for each of a few times. Of several designs, the first is shown."""
    columns = {title: frames(values, most_rows) for title, values in maps.items()}
    size = map_size([shown[0] for shown in columns.values()])
    figure, grid = panels(max(map(len, columns.values())), len(maps), *size)
    for column, (title, shown) in zip(grid.T, columns.items(), strict=True):
        for axes, values in zip(column, shown, strict=False):
            draw_map(axes, values, title, limits)
        for spare in column[len(shown) :]:
            spare.remove()
    return figure


def thresholds(statistics: xr.Dataset, name: str) -> list[float]:
    """Those of the output's `exceedance` and `below`."""
    return [float(value) for kind in ("threshold", "limit") for value in statistics.coords.get(f"{name}_{kind}", ())]


def output_label(statistics: xr.Dataset, name: str, text: str = "") -> str:
    return with_units(f"{text} {name}".strip(), statistics[f"{name}_mean"])


def last_values(tree: xr.DataTree, name: str, group: str = "members") -> np.ndarray:
    """The first members' values of a quantity, at its last time and in its first design and cell."""
    values = tree[group].to_dataset()[name].isel(member=slice(_MOST_POINTS))
    return np.asarray(values.isel({dim: -1 if dim == "time" else 0 for dim in values.dims[1:]}).values)


def single_quantities(statistics: xr.Dataset) -> list[str]:
    return [
        n for n in output_names(statistics, fields=False) if set(statistics[f"{n}_mean"].dims) <= {"time", "design"}
    ]


def gridded(statistics: xr.Dataset) -> list[str]:
    """The outputs that are drawn as maps: the fields, and quantities on a grid that are not just a few series."""

    def is_grid(mean: xr.DataArray) -> bool:
        dims = [dim for dim in mean.dims if dim != "design"][-2:]
        if len(dims) < 2 or any(is_text(mean[dim]) or mean.sizes[dim] < 2 for dim in dims):
            return False
        fewest = min(mean.sizes[dim] for dim in dims)
        return fewest > _MOST_SERIES or not {"time", "t"} & set(dims)

    small = [name for name in output_names(statistics, fields=False) if is_grid(statistics[f"{name}_mean"])]
    return [*output_names(statistics, fields=True), *small]


def series_of(statistics: xr.Dataset) -> list[Series]:
    """Quantities that run along a dimension. One with further dimensions gives a series for each of a few places."""
    found, maps = [], gridded(statistics)
    for name in (name for name in output_names(statistics, fields=False) if name not in maps):
        mean = statistics[f"{name}_mean"].isel(design=0, missing_dims="ignore")
        if mean.size > 1:
            along = max(mean.dims, key=lambda dim: (mean.sizes[dim] > 1, not is_text(mean[dim]), mean.sizes[dim]))
            others = {dim: size for dim, size in mean.sizes.items() if dim != along}
            for index in itertools.islice(np.ndindex(*others.values()), _MOST_SERIES):
                found.append(Series(name, along, dict(zip(others, index, strict=True))))
    return found


def draw_fans(statistics: xr.Dataset, series: Sequence[Series]) -> Figure:
    """Each series' mean, within bands between its quantiles. Places that are words get bars."""
    figure, charts = panel_each(len(series))
    for axes, one in zip(charts, series, strict=True):
        mean, words = one.take(statistics, "mean"), is_text(statistics[one.along])
        quantiles = one.take(statistics, "quantile") if f"{one.name}_quantile" in statistics else ()
        along = one.set_axis(axes, mean)
        for band, (low, high) in enumerate(list(zip(quantiles, quantiles[::-1], strict=True))[: len(quantiles) // 2]):
            label = f"quantiles {low['quantile'].item():g} to {high['quantile'].item():g}"
            style: dict[str, Any] = {"color": "C0", "alpha": min(0.2 + 0.1 * band, 0.6), "label": label}
            if words:
                axes.vlines(along, low, high, linewidth=8, **style)
            else:
                axes.fill_between(along, low, high, linewidth=0, **style)
        axes.plot(along, mean, "o" if words else "-", color="navy", label="mean")
        for threshold in thresholds(statistics, one.name):
            axes.axhline(threshold, color="C3", linestyle="--", linewidth=1)
        axes.set(ylabel=output_label(statistics, one.name))
        axes.legend(fontsize=8)
    return figure


def draw_histograms(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    (figure, charts), statistics = panel_each(len(names)), tree["statistics"].to_dataset()
    for axes, name in zip(charts, names, strict=True):
        values = last_values(tree, name)
        values = values[np.isfinite(values)]
        # Values that differ only by round-off cannot be cut into bins.
        alike = len(values) and np.ptp(values) <= 1e3 * np.spacing(np.abs(values).max())
        span = values[0] + np.array([-0.5, 0.5]) * max(1, abs(values[0]) / 100) if alike else None
        axes.hist(values, int(np.clip(len(values) ** 0.5, 5, 80)), range=span)
        for threshold in thresholds(statistics, name):
            axes.axvline(threshold, color="C3", linestyle="--")
        axes.set(xlabel=output_label(statistics, name), ylabel="members")
        title_last_time(axes, statistics, name)
    return figure


def title_last_time(axes: Axes, statistics: xr.Dataset, name: str) -> None:
    if "time" in (mean := statistics[f"{name}_mean"]).dims:
        axes.set_title(literal(place(mean.isel(time=-1), "time")), fontsize=10)


def draw_overview(tree: xr.DataTree) -> Figure:
    """Each field's mean and spread; or without fields, each quantity's histogram or else each series' fan."""
    statistics = tree["statistics"].to_dataset()
    singles, series = single_quantities(statistics)[:_MOST_SHOWN], series_of(statistics)[:_MOST_SHOWN]
    only_series = {one.name for one in series} >= set(singles)
    if names := output_names(statistics, fields=True) or ([] if singles or series else gridded(statistics)):
        labels = {"mean": "mean", "std": "spread"}
        figure = draw_maps({f"{labels[k]} of {name}": statistics[f"{name}_{k}"] for name in names for k in labels})
    elif series and only_series:
        figure = draw_fans(statistics, series)
    else:
        figure = draw_histograms(tree, singles or output_names(statistics, False)[:1])
    figure.suptitle(literal(f"{statistics.attrs['members']:,} members of {tree.attrs['study']['model']}"))
    return figure


def draw_validation(results: xr.DataTree) -> Figure:
    """The worst member's first field at a few times, and the error over time; or else the first quantity."""
    facts, member = results.attrs, int(results["relative_error_worst_member"])
    theirs, ours = (results.root[group].to_dataset() for group in ("members", facts["prediction"]))
    name = stored_name(facts["shown"])
    if name not in output_names(results.root["statistics"].to_dataset(), fields=False):
        # The reference may name its dimensions otherwise, or not at all.
        worst = ours[name].isel(member=member)
        pairs = list(zip(frames(worst.copy(data=theirs[name][member].values), 3), frames(worst, 3), strict=True))
        figure, grid = panels(len(pairs), 4, *map_size(pairs[0]))
        for row, (true, predicted) in zip(grid, pairs, strict=True):
            limits = (true.min().item(), true.max().item())
            draw_map(row[0], true, f"reference {name}", limits)
            draw_map(row[1], predicted, f"predicted {name}", limits)
            draw_map(row[2], predicted.copy(data=predicted.values - true.values), "error")
            row[3].remove()
        curve = figure.add_subplot(grid[0, 3].get_gridspec()[:, 3])
        _draw_relative_errors(curve, results)
        subject = f": member {member}, the worst"
    else:
        figure, ((match, errors),) = panels(1, 2, 4.6, 3.6)
        said = last_values(results.root, name, facts["prediction"])
        truth, subject = last_values(results.root, name)[: len(said)], ""
        match.plot(truth, said, ".", markersize=3)
        errors.plot(truth, said - truth, ".", markersize=3)
        reference = with_units(f"reference {name}", theirs[name])
        match.set(xlabel=reference, ylabel=with_units(f"predicted {name}", ours[name]))
        errors.set(xlabel=reference, ylabel=with_units("error", ours[name]))
    figure.suptitle(literal(f"{facts['model']} against {facts['against']}{subject}"))
    return figure


def _draw_relative_errors(axes: Axes, results: xr.DataTree) -> None:
    each = np.asarray(results["relative_error"])
    if "time" not in results["relative_error"].dims:
        axes.plot(np.sort(each), np.arange(1, len(each) + 1) / len(each), drawstyle="steps-post")
        axes.set(xlabel="relative error", ylabel="share of members within it")
        return
    times = results["time"]
    axes.plot(times, each[:100].T, color="0.8", linewidth=0.7)
    axes.plot(times, np.nanmean(each, axis=0), "o-", label="mean relative error")
    axes.plot(times, np.ravel(results["rmse"]), "s-", label="RMSE")
    axes.set(xlabel="t", ylim=(0, None))
    axes.legend()
