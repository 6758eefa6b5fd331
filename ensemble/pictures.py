"""Pictures of a study's statistics."""

from pathlib import Path

import numpy as np
import xarray as xr

from shoal.physics.errors import ShoalError

_MOST_ROWS = 4


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ShoalError(f"{path}: pictures cannot be written as '{path.suffix}': use .png, .pdf or .svg")


def some_times(statistics: xr.Dataset, most: int) -> np.ndarray:
    """The indices of up to `most` times, evenly spread from the first to the last."""
    return np.unique(np.linspace(0, statistics.sizes["time"] - 1, most).round().astype(int))


def draw_mean_and_spread(tree: xr.DataTree, path: Path) -> None:
    """A row for each of a few times, with the mean and the standard deviation of each field."""
    from matplotlib.figure import Figure

    statistics = tree["statistics"].to_dataset()
    fields = [str(name)[:-4] for name, v in statistics.items() if str(name).endswith("_std") and "x" in v.dims]
    shown = some_times(statistics, _MOST_ROWS)
    panels = [(field, statistic) for field in sorted(fields) for statistic in ("mean", "std")]
    figure = Figure(figsize=(3.1 * len(panels), 2.6 * len(shown) + 0.4), layout="constrained")
    figure.suptitle(f"{statistics.attrs['members']:,} members of {tree.attrs['study']['model']}", parse_math=False)
    grid = figure.subplots(len(shown), len(panels), sharex=True, sharey=True, squeeze=False)
    for row, index in zip(grid, shown, strict=True):
        for axes, (field, statistic) in zip(row, panels, strict=True):
            values = statistics[f"{field}_{statistic}"].isel(time=index).transpose("y", "x")
            top = np.abs(values.fillna(0)).max().item()
            colours, bottom = ("RdBu_r", -top) if statistic == "mean" else ("magma", 0)
            image = axes.pcolormesh(values["x"], values["y"], values, cmap=colours, vmin=bottom, vmax=top)
            label = "mean" if statistic == "mean" else "spread"
            axes.set(title=f"{label} of {field}, t = {values['time'].item():g}", xlabel="x", ylabel="y", aspect=1)
            axes.label_outer()
            figure.colorbar(image, ax=axes, shrink=0.85)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
