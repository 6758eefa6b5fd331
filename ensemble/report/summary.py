"""A finished study in a table and a few sentences, for the terminal, the report and spreadsheets."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from shoal.core.errors import ShoalError, suggestion
from shoal.core.names import given_name, stored_name
from shoal.core.progress import percent
from shoal.ensemble.estimators.correction import BOUND_FACTOR
from shoal.ensemble.running.catalogue import problem_of

# Quantities with more cells than this, apart from designs and times, are series: they are drawn, not listed.
_MOST_CELLS = 8
_ENDS = ("", "_low", "_high")


def some_times(statistics: xr.Dataset, most: int) -> np.ndarray:
    """The indices of up to `most` times, evenly spread from the first to the last."""
    return np.unique(np.linspace(0, statistics.sizes.get("time", 1) - 1, most).round().astype(int))


def output_names(statistics: xr.Dataset, fields: bool) -> list[str]:
    found = sorted(str(name).removesuffix("_std") for name in statistics if str(name).endswith("_std"))
    # The first release did not list its quantities. Its fields had three dimensions, and its quantities one.
    quantities = statistics.attrs.get("quantities", [name for name in found if statistics[f"{name}_std"].ndim == 1])
    return [name for name in found if name not in quantities] if fields else list(quantities)


def grid_dims(statistics: xr.Dataset) -> set[Hashable]:
    return {dim for name in output_names(statistics, fields=True) for dim in statistics[f"{name}_std"].dims[-2:]}


def answers(tree: xr.DataTree) -> pd.DataFrame:
    """A row for each quantity, design and time, with a column for each statistic."""
    statistics, frames = tree["statistics"].to_dataset(), []
    for name in output_names(statistics, fields=False):
        cells = {dim: size for dim, size in statistics[f"{name}_mean"].sizes.items() if dim not in ("design", "time")}
        for cell in np.ndindex(*cells.values()) if math.prod(cells.values()) <= _MOST_CELLS else ():
            columns = _columns(statistics, name, _further(tree)).isel(dict(zip(cells, cell, strict=True)), drop=True)
            frame = columns.expand_dims(quantity=[f"{given_name(name)}{list(cell) if cell else ''}"]).to_dataframe()
            frames.append(frame.reset_index())
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _further(tree: xr.DataTree) -> list[str]:
    """The statistics beyond the usual ones, as far as they are single numbers."""
    return [key for key in tree.attrs["study"].get("statistics") or () if f"{key}_index" not in tree["statistics"].dims]


def _columns(statistics: xr.Dataset, name: str, further: list[str]) -> xr.Dataset:
    """A quantity's statistics, with each quantile as `q0.95` and each exceedance as `p>0.54`."""
    keys = ["mean", "mean_low", "mean_high", "mean_raw", "std", *(key + end for key in further for end in _ENDS)]
    columns = {key: statistics.get(f"{name}_{key}") for key in keys}
    for prefix, kind in (("q", "quantile"), ("p>", "exceedance")):
        for end in _ENDS:
            for values in statistics.get(f"{name}_{kind}{end}", ()):
                label = values["quantile" if kind == "quantile" else f"{name}_threshold"]
                columns[f"{prefix}{label.item():.10g}{end}"] = values.drop_vars(label.name)
    return xr.Dataset({key: values for key, values in columns.items() if values is not None})


def ranking(tree: xr.DataTree, by: str | None = None, descending: bool = False) -> pd.DataFrame:
    """A row for each design and time, with the designs' own columns. At each time, they are ranked `by` a column."""
    table = answers(tree)
    if table.empty:
        raise ShoalError("the study has no single quantities to put in a table: open its store with xarray")
    keys = [key for key in ("time", "design") if key in table]
    parts = [
        rows.drop(columns="quantity")
        .dropna(axis=1, how="all")
        .rename(columns=lambda c, n=name: c if c in keys else f"{n}_{c}")
        for name, rows in table.groupby("quantity", sort=False)
    ]
    wide = parts[0]
    for part in parts[1:]:
        shared = [key for key in keys if key in wide and key in part]
        wide = wide.merge(part, on=shared) if shared else wide.merge(part, how="cross")
    measures = [column for column in wide if column not in keys]
    if (by := by or measures[0]) not in measures:
        raise ShoalError(f"there is no column '{by}' to rank by: {suggestion(by, measures)}")
    if "design" not in wide:
        return wide
    labels = pd.DataFrame(tree.attrs["study"]["design_labels"] or {}, index=range(wide["design"].nunique()))
    labels = labels.rename(columns=lambda column: f"{column}_given" if column in (*wide, "rank") else column)
    ranks = (wide.groupby("time")[by] if "time" in wide else wide[by]).rank(method="first", ascending=not descending)
    wide = pd.concat([ranks.astype(int).rename("rank"), wide[keys].join(labels, on="design"), wide[measures]], axis=1)
    return wide.sort_values([*keys[:-1], "rank"], ignore_index=True)


def readable(tree: xr.DataTree, most_times: int, most_designs: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tables of text, of the statistics and of the exceedances, at a few times and for the designs of lowest mean."""
    table, statistics = answers(tree), tree["statistics"].to_dataset()
    levels = [f"q{level:.10g}" for level in sorted(set(tree.attrs["study"]["quantiles"]))] + _further(tree)
    if "time" in table:
        table = table[
            table["time"].isna() | table["time"].isin(statistics["time"].values[some_times(statistics, most_times)])
        ]
    if "design" in table:
        order = (
            table[table["quantity"] == table["quantity"].iloc[0]]
            .groupby("design")["mean"]
            .last()
            .nsmallest(most_designs)
        )
        table = pd.concat(
            rows.set_index("design").loc[order.index].reset_index() for _, rows in table.groupby("quantity", sort=False)
        )
    units = {given_name(n): statistics[f"{n}_mean"].attrs.get("units") or "" for n in output_names(statistics, False)}
    shown, odds = [], []
    for row in table.to_dict("records"):
        place = {"design": design_name(tree, row["design"])} if "design" in row else {}
        place |= {"t": _time_text(row["time"])} if "time" in row else {}
        half = row["mean_high"] - row["mean"]
        digits = int(np.clip(np.log10(abs(row["mean"]) / half) + 3, 5, 12)) if row["mean"] and half > 0 else 5
        figures = {"mean": f"{row['mean']:.{digits}g}", "±": f"{half:.2g}", "std": f"{row['std']:.2g}"}
        shown.append(
            {
                "quantity": row["quantity"],
                **({"units": units.get(row["quantity"].split("[")[0], "")} if any(units.values()) else {}),
                **place,
                **figures,
                **{level: f"{row.get(level, math.nan):.5g}" for level in levels},
            }
        )
        for key in (key for key in map(str, row) if key.startswith("p>") and "_" not in key and pd.notna(row[key])):
            bounds = f"{row[f'{key}_low']:.3g} to {row[f'{key}_high']:.3g}"
            odds.append(
                {
                    "event": f"{row['quantity']} > {key[2:]}",
                    **place,
                    "probability": f"{row[key]:.3g}",
                    "interval": bounds,
                }
            )
    return pd.DataFrame(shown), pd.DataFrame(odds)


def _time_text(time: float | pd.Timestamp) -> str:
    if pd.isna(time):
        return ""
    return str(time.round("s")).removesuffix(" 00:00:00") if isinstance(time, pd.Timestamp) else f"{time:g}"


def design_name(tree: xr.DataTree, design: int) -> str:
    labels = list((tree.attrs["study"]["design_labels"] or {}).items())[:3]
    return ", ".join(f"{name} {values[design]!s:.20}" for name, values in labels) or str(design)


def sobol_table(statistics: xr.Dataset) -> pd.DataFrame:
    """A row of text for each single quantity and input, at the last time. Designs are averaged."""
    rows, last = [], statistics.isel(time=-1, drop=True, missing_dims="ignore")
    for name in output_names(statistics, fields=False):
        for given in last["input"].values if set(last[f"{name}_mean"].dims) <= {"design"} else ():
            row = {"quantity": given_name(name), "input": str(given)}
            for order, label in (("first", "first-order index"), ("total", "total index")):
                best, high = (
                    last[f"{name}_sobol_{order}{end}"].sel(input=given).mean().item() for end in ("", "_high")
                )
                row[label] = f"{best:.3f} ± {high - best:.3f}"
            rows.append(row)
    return pd.DataFrame(rows)


def remarks(tree: xr.DataTree) -> list[str]:
    """What the intervals cover, how wrong the emulator was, and what happened to members."""
    statistics, study, sizing = tree["statistics"].to_dataset(), tree.attrs["study"], tree.attrs.get("sizing")
    facts = statistics.attrs
    lines = [f"Intervals are at {100 * facts['confidence']:g}% and cover {facts['intervals_cover']}."]
    if "audit_pairs" in facts:
        errors = [
            f"{given_name(name)} by {(statistics[f'{name}_error_rms'] ** 2).mean().item() ** 0.5:.2g} RMS "
            f"({percent(relative)}), "
            f"at most {statistics[f'{name}_error_max'].max().item():.2g}"
            for name, relative in facts["relative_errors"].items()
        ]
        lines.append(f"On {facts['audit_pairs']:,} audited members of this study, it erred in {'; '.join(errors)}.")
        if set(map(stored_name, study["exceedance"])) & set(output_names(statistics, fields=False)):
            lines.append(f"{facts['boundary_pairs']:,} more were audited near thresholds.")
        lines.append(
            f"Quantiles' intervals, and quantities' exceedances, assume that no error is over {BOUND_FACTOR:g} times "
            "the largest seen in audits and validation."
        )
    if sizing and sizing["solver_alone"]:
        lines.append(f"{study['model']} ran alone, as that met the tolerance for less than the emulator and its audit.")
    for key, asked in study.get("tolerance", {}).items():
        reached = (statistics[f"{stored_name(key)}_high"] - statistics[stored_name(key)]).max().item()
        verdict = "within" if reached <= asked else "WIDER than"
        lines.append(f"{key} is known to ± {reached:.2g}, {verdict} the {asked:g} asked for.")
    if facts["members_rerouted"]:
        lines.append(f"The solver answered {facts['members_rerouted']:,} members that the emulator does not cover.")
    if facts["members_failed"]:
        lines.append(f"{facts['members_failed']:,} more members failed, and are left out. A rerun tries them again.")
        lines += [f"  {count:,} × {reason}" for reason, count in facts.get("failure_reasons", {}).items()]
    if problem := problem_of(study):
        lines += problem.remarks(tree["members"])
    if "sobol_of" in facts:
        lines.append(
            f"Sobol indices are those of {facts['sobol_of']}, uncorrected, from {facts['sobol_rows']:,} further rows."
        )
    return lines + list(facts.get("remarks", ()))
