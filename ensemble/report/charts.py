"""The report's charts of quantities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from shoal.ensemble.estimators.intervals import student
from shoal.ensemble.report.labels import is_text, literal, with_units
from shoal.ensemble.report.pictures import Series, last_values, output_label, panel_each, panels, title_last_time
from shoal.ensemble.report.summary import design_name

_MOST_DESIGNS, _MOST_INPUTS = 25, 8


def draw_convergence(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    figure, row = panel_each(len(names))
    statistics = tree["statistics"].to_dataset()
    final = statistics.isel(time=-1, design=0, missing_dims="ignore")
    for axes, name in zip(row, names, strict=True):
        values = last_values(tree, name)
        if not len(values := values[np.isfinite(values)].astype(float)):
            continue
        counts = np.unique(np.geomspace(min(16, len(values)), len(values), 200).round().astype(int))
        half = student(max(len(values), 2), statistics.attrs["confidence"]) * values.std() / np.sqrt(counts)
        means = values.cumsum()[counts - 1] / counts
        axes.fill_between(counts, means - half, means + half, alpha=0.25, linewidth=0)
        axes.plot(counts, means, label="uncorrected, as if independent")
        ends = [final[f"{name}_mean_{end}"].fillna(means[-1]).item() for end in ("low", "high")]
        axes.axhspan(*_within_view(ends, axes.get_ylim()), color="C1", alpha=0.5, label="final interval")
        axes.set(xscale="log", xlabel="members", ylabel=output_label(statistics, name, "mean of"))
        title_last_time(axes, statistics, name)
        axes.xaxis.set_minor_formatter(LogFormatter())  # as powers of ten, they would overlap
        axes.legend(fontsize=8)
    return figure


def draw_indices(statistics: xr.Dataset, names: Sequence[str]) -> Figure:
    figure, row = panel_each(len(names), 1.2 + 0.45 * statistics.sizes["input"])
    last, places = statistics.isel(time=-1, design=0, missing_dims="ignore"), np.arange(statistics.sizes["input"])
    for axes, name in zip(row, names, strict=True):
        for shift, order in ((-0.2, "first"), (0.2, "total")):
            best, *ends = (last[f"{name}_sobol_{order}{end}"] for end in ("", "_low", "_high"))
            axes.barh(places + shift, best, 0.38, label=order)
            axes.hlines(places + shift, *_within_view(ends, (0, 1.05)), color="black")
        axes.set_yticks(places, [literal(given) for given in last["input"].values])
        axes.set(xlabel=literal(f"share of the variance of {name}"), xlim=(0, 1.05), ylim=(len(places) - 0.4, -0.6))
        title_last_time(axes, statistics, name)
        axes.legend(fontsize=8)
    return figure


def draw_indices_along(statistics: xr.Dataset, series: Sequence[Series]) -> Figure:
    """The total indices along each series, with their intervals, for the inputs that matter most."""
    figure, row = panel_each(len(series))
    for axes, one in zip(row, series, strict=True):
        best, *ends = (one.take(statistics, f"sobol_total{end}") for end in ("", "_low", "_high"))
        along, (low, high) = one.set_axis(axes, best), _within_view(ends, (0, 1.05))
        for index in np.sort(np.argsort(-best.fillna(0).max([one.along]).values)[:_MOST_INPUTS]):
            words = is_text(best[one.along])
            (line,) = axes.plot(along, best[index], "o" if words else "-", label=literal(best["input"].values[index]))
            draw, width = (axes.vlines, 6) if words else (axes.fill_between, 0)
            draw(along, low[index], high[index], color=line.get_color(), alpha=0.25, linewidth=width)
        axes.set(ylabel=literal(f"total index of {one.name}"), ylim=(0, 1.05))
        axes.legend(fontsize=8)
    return figure


def draw_errors(tree: xr.DataTree, names: Sequence[str]) -> Figure:
    figure, row = panel_each(len(names))
    facts = tree["statistics"].attrs
    for axes, name in zip(row, names, strict=True):
        for group, label in (("audit", "at random"), ("boundary", "near thresholds and in tails")):
            if facts[f"{group}_pairs"]:
                axes.plot(last_values(tree, name, group), last_values(tree, f"{name}_error", group), ".", label=label)
        axes.axhline(0, color="0.6", linewidth=0.8)
        mean = tree["statistics"].to_dataset()[f"{name}_mean"]
        axes.set(xlabel=with_units(f"emulator's {name}", mean), ylabel=with_units("emulator less solver", mean))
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
    axes.plot(best[f"{name}_mean"], places, "o", markersize=4, label="mean")
    axes.hlines(places, *_within_view([best[f"{name}_mean_{end}"] for end in ("low", "high")], axes.get_xlim()))
    axes.set_yticks(places, [literal(design_name(tree, design)) for design in best["design"].values])
    axes.set(xlabel=output_label(last, name), ylim=(len(places) - 0.4, -0.6))
    axes.legend(fontsize=8)
    return figure


def _within_view(ends: Sequence[Any], view: tuple[float, float]) -> tuple[Any, Any]:
    """An interval's infinite ends are drawn at the edges of the chart."""
    low, high = (np.nan_to_num(np.asarray(end), nan=np.nan, neginf=view[0], posinf=view[1])[()] for end in ends)
    return low, high
