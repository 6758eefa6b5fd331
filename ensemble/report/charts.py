"""The report's charts of quantities."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from shoal.ensemble.estimators.intervals import student
from shoal.ensemble.report.pictures import last_values, literal, panels
from shoal.ensemble.report.summary import design_name

_MOST_DESIGNS = 25


def draw_fans(statistics: xr.Dataset, names: Sequence[str]) -> Figure:
    """Each series' mean, within bands between its quantiles."""
    figure, (row,) = panels(1, len(names), 4.6, 2.8)
    first = statistics.isel(design=0, missing_dims="ignore")
    for axes, name in zip(row, names, strict=True):
        mean = first[f"{name}_mean"]
        along, quantiles = mean[mean.dims[0]], first.get(f"{name}_quantile", ())
        for low, high in list(zip(quantiles, quantiles[::-1], strict=True))[: len(quantiles) // 2]:
            label = f"quantiles {low['quantile'].item():g} to {high['quantile'].item():g}"
            axes.fill_between(along, low, high, color="C0", alpha=0.25, linewidth=0, label=label)
        axes.plot(along, mean, color="C0", label="mean")
        axes.set(xlabel=literal(along.name), ylabel=literal(name))
        axes.legend(fontsize=8)
    return figure


def draw_convergence(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    figure, (row,) = panels(1, len(names), 4.6, 2.8)
    statistics = tree["statistics"].to_dataset()
    final = statistics.isel(time=-1, design=0, missing_dims="ignore")
    for axes, name in zip(row, names, strict=True):
        values = last_values(tree, name)
        values = values[np.isfinite(values)].astype(float)
        counts = np.unique(np.geomspace(min(16, len(values)), len(values), 200).round().astype(int))
        half = student(max(len(values), 2), statistics.attrs["confidence"]) * values.std() / np.sqrt(counts)
        means = values.cumsum()[counts - 1] / counts
        axes.fill_between(counts, means - half, means + half, alpha=0.25, linewidth=0)
        axes.plot(counts, means, label="uncorrected, as if independent")
        axes.axhspan(
            *(final[f"{name}_mean_{end}"].fillna(means[-1]).item() for end in ("low", "high")),
            color="C1",
            alpha=0.5,
            label="final interval",
        )
        axes.set(xscale="log", xlabel="members", ylabel=literal(f"mean of {name}"))
        axes.xaxis.set_minor_formatter(LogFormatter())  # as powers of ten, they would overlap
        axes.legend(fontsize=8)
    return figure


def draw_indices(statistics: xr.Dataset, names: Sequence[str]) -> Figure:
    figure, (row,) = panels(1, len(names), 4.6, 1.2 + 0.45 * statistics.sizes["input"])
    last, places = statistics.isel(time=-1, design=0, missing_dims="ignore"), np.arange(statistics.sizes["input"])
    for axes, name in zip(row, names, strict=True):
        for shift, order in ((-0.2, "first"), (0.2, "total")):
            best = last[f"{name}_sobol_{order}"]
            axes.barh(places + shift, best, 0.38, xerr=last[f"{name}_sobol_{order}_high"] - best, label=order)
        axes.set_yticks(places, [literal(given) for given in last["input"].values])
        axes.set(xlabel=literal(f"share of the variance of {name}"), xlim=(0, 1.05), ylim=(len(places) - 0.4, -0.6))
        axes.legend(fontsize=8)
    return figure


def draw_errors(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    figure, (row,) = panels(1, len(names), 4.6, 2.8)
    facts = tree["statistics"].attrs
    for axes, name in zip(row, names, strict=True):
        for group, label in (("audit", "at random"), ("boundary", "near thresholds")):
            if facts[f"{group}_pairs"]:
                axes.plot(last_values(tree, name, group), last_values(tree, f"{name}_error", group), ".", label=label)
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.set(xlabel=literal(f"emulator's {name}"), ylabel="emulator less solver")
        axes.legend(fontsize=8)
    return figure


def draw_designs(tree: xr.DataTree, name: str) -> Figure:
    """The designs of the lowest mean, each with its outer quantiles."""
    last = tree["statistics"].to_dataset().isel(time=-1, missing_dims="ignore")
    best = last.sortby(f"{name}_mean").isel(design=slice(_MOST_DESIGNS))
    places = np.arange(best.sizes["design"])
    figure, ((axes,),) = panels(1, 1, 8, 1 + 0.25 * len(places))
    if f"{name}_quantile" in best:
        axes.hlines(places, *best[f"{name}_quantile"][[0, -1]], color="0.75", linewidth=5, label="outer quantiles")
    mean = best[f"{name}_mean"]
    axes.errorbar(mean, places, xerr=best[f"{name}_mean_high"] - mean, fmt="o", markersize=4, label="mean")
    axes.set_yticks(places, [literal(design_name(tree, design)) for design in best["design"].values])
    axes.set(xlabel=literal(name), ylim=(len(places) - 0.4, -0.6))
    axes.legend(fontsize=8)
    return figure
