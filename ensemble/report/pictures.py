"""Pictures of a study's fields and quantities, and of a validation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shoal.core.errors import ShoalError
from shoal.core.names import given_name, stored_name
from shoal.ensemble.report.summary import output_names, some_times

_MOST_ROWS = 4
_MOST_POINTS = 200_000


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ShoalError(f"{path}: pictures cannot be written as '{path.suffix}': use .png, .pdf or .svg")


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def panels(rows: int, columns: int, width: float = 3.1, height: float = 2.6) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width * columns, height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: object) -> str:
    """Users' names are not matplotlib's mathematics."""
    return given_name(text).replace("$", r"\$")


def draw_map(axes: Axes, values: xr.DataArray, title: str, limits: Sequence[float] | None = None) -> None:
    """Values of both signs get a scale that is centred on 0."""
    finite = values.values[np.isfinite(values.values)]
    low, high = limits or ((finite.min(), finite.max()) if finite.size else (0, 1))
    colours, low, high = ("RdBu_r", -max(-low, high), max(-low, high)) if low < 0 else ("magma", low, high)
    (across, up), when = values.dims, f", t = {values['time'].item():g}" if "time" in values.coords else ""
    image = axes.pcolormesh(values[across], values[up], values.T, cmap=colours, vmin=low, vmax=high)
    axes.set(title=literal(title + when), xlabel=literal(across), ylabel=literal(up), aspect=1)
    axes.title.set_fontsize(10)
    axes.label_outer()
    axes.figure.colorbar(image, ax=axes, shrink=0.85)


def draw_maps(
    maps: dict[str, xr.DataArray], most_rows: int = _MOST_ROWS, limits: Sequence[float] | None = None
) -> Figure:
    """A column for each field, and a row for each of a few times. Of several designs, the first is shown."""
    shown = some_times(next(iter(maps.values())).to_dataset(name="_"), most_rows)
    figure, grid = panels(len(shown), len(maps))
    for row, index in zip(grid, shown, strict=True):
        for axes, (title, values) in zip(row, maps.items(), strict=True):
            draw_map(axes, values.isel(time=index, design=0, missing_dims="ignore"), title, limits)
    return figure


def last_values(tree: xr.DataTree, name: str, group: str = "members") -> np.ndarray:
    """The first members' values of a quantity, at its last time and in its first design and cell."""
    values = tree[group].to_dataset()[name].isel(member=slice(_MOST_POINTS))
    return np.asarray(values.isel({dim: -1 if dim == "time" else 0 for dim in values.dims[1:]}).values)


def single_quantities(statistics: xr.Dataset) -> list[str]:
    return [
        n for n in output_names(statistics, fields=False) if set(statistics[f"{n}_mean"].dims) <= {"time", "design"}
    ]


def draw_histograms(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    figure, (row,) = panels(1, len(names), 4.6, 2.8)
    for axes, name in zip(row, names, strict=True):
        values = last_values(tree, name)
        axes.hist(values[np.isfinite(values)], bins=int(np.clip(len(values) ** 0.5, 5, 80)))
        for threshold in tree.attrs["study"]["exceedance"].get(given_name(name), ()):
            axes.axvline(threshold, color="C3", linestyle="--")
        axes.set(xlabel=literal(name), ylabel="members")
    return figure


def draw_overview(tree: xr.DataTree) -> Figure:
    """Each field's mean and spread, or without fields each quantity's histogram."""
    statistics = tree["statistics"].to_dataset()
    labels = {"mean": "mean", "std": "spread"}
    maps = {
        f"{labels[k]} of {name}": statistics[f"{name}_{k}"]
        for name in output_names(statistics, fields=True)
        for k in labels
    }
    figure = (
        draw_maps(maps)
        if maps
        else draw_histograms(tree, single_quantities(statistics)[:4] or output_names(statistics, False)[:1])
    )
    figure.suptitle(literal(f"{statistics.attrs['members']:,} members of {tree.attrs['study']['model']}"))
    return figure


def draw_validation(results: xr.DataTree) -> Figure:
    """The worst member's first field at a few times, and the error over time; or else the first quantity."""
    facts, member = results.attrs, int(results["relative_error_worst_member"])
    theirs, ours = (results.root[group].to_dataset() for group in ("members", facts["prediction"]))
    name = stored_name(facts["shown"])
    if name not in output_names(results.root["statistics"].to_dataset(), fields=False):
        shown = some_times(ours, 3)
        figure, grid = panels(len(shown), 4)
        for row, index in zip(grid, shown, strict=True):
            true, predicted = (
                side[name].isel(member=member, time=index, missing_dims="ignore") for side in (theirs, ours)
            )
            limits = (true.min().item(), true.max().item())
            draw_map(row[0], true, f"reference {name}", limits)
            draw_map(row[1], predicted, f"predicted {name}", limits)
            draw_map(row[2], predicted - true, "error")
            row[3].remove()
        curve = figure.add_subplot(grid[0, 3].get_gridspec()[:, 3])
        times = results.coords.get("time", [0])
        each = np.asarray(results["relative_error"]).reshape(-1, len(times))
        curve.plot(times, each[:100].T, color="0.8", linewidth=0.7)
        curve.plot(times, np.nanmean(each, axis=0), "o-", label="mean relative error")
        curve.plot(times, np.ravel(results["rmse"]), "s-", label="RMSE")
        curve.set(xlabel="t", ylim=(0, None))
        curve.legend()
        subject = f": member {member}, the worst"
    else:
        figure, ((match, errors),) = panels(1, 2, 4.6, 3.6)
        said = last_values(results.root, name, facts["prediction"])
        truth, subject = last_values(results.root, name)[: len(said)], ""
        match.plot(truth, said, ".", markersize=3)
        errors.plot(truth, said - truth, ".", markersize=3)
        match.set(xlabel=literal(f"reference {name}"), ylabel=literal(f"predicted {name}"))
        errors.set(xlabel=literal(f"reference {name}"), ylabel="error")
    figure.suptitle(literal(f"{facts['model']} against {facts['against']}{subject}"))
    return figure
