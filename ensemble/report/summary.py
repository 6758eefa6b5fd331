"""A finished study in a table and a few sentences, for the terminal, the report and spreadsheets."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal.core.errors import ShoalError, suggestion
from shoal.core.names import given_name
from shoal.core.progress import percent
from shoal.ensemble.estimators.pairs import BOUND_FACTOR
from shoal.ensemble.running.catalogue import problem_of

# Quantities with more cells than this, apart from designs and times, are series: they are drawn, not listed.
_MOST_CELLS, _MOST_DESIGNS = 8, 5
# An interval is shown by its longer side if that is at most this many times the other.
_ALMOST_EVEN = 1.3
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
            labels = (statistics[dim].values[index] for dim, index in zip(cells, cell, strict=True))
            place = ", ".join(_time_text(pd.Timestamp(v)) if isinstance(v, np.datetime64) else f"{v}" for v in labels)
            frame = columns.expand_dims(quantity=[given_name(name) + (f"[{place}]" if cell else "")]).to_dataframe()
            frames.append(frame.reset_index())
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _further(tree: xr.DataTree) -> list[str]:
    """The statistics beyond the usual ones, as far as they are single numbers."""
    return [key for key in tree.attrs["study"].get("statistics") or () if f"{key}_index" not in tree["statistics"].dims]


def _columns(statistics: xr.Dataset, name: str, further: list[str]) -> xr.Dataset:
    """A quantity's statistics, with each quantile as `q0.95`, and probabilities as `p>0.54` and `p<0`."""
    keys = ["mean", "mean_low", "mean_high", "mean_raw", *(key + end for key in ("std", *further) for end in _ENDS)]
    columns = {key: statistics.get(f"{name}_{key}") for key in keys}
    for prefix, kind in (("q", "quantile"), ("p>", "exceedance"), ("p<", "below")):
        for place in range(len(statistics.get(f"{name}_{kind}", ()))):
            for end in _ENDS:
                along = (values := statistics[f"{name}_{kind}{end}"]).dims[0]
                columns[f"{prefix}{values[along][place].item():.10g}{end}"] = values[place].drop_vars([along])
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
    """Tables of text, of the statistics and of the probabilities, at a few times and for the designs of lowest mean."""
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
        unit = {"units": units.get(row["quantity"].split("[")[0], "")} if any(units.values()) else {}
        figures = {key: with_interval(*(row.get(key + end) for end in _ENDS)) for key in ("mean", "std", *levels)}
        shown.append({"quantity": row["quantity"], **unit, **place, **figures})
        for key in (key for key in map(str, row) if key[:2] in ("p>", "p<") and "_" not in key and pd.notna(row[key])):
            best, low, high = (
                _probability_text(row[key + end], row[f"{key}_high"] - row[f"{key}_low"]) for end in _ENDS
            )
            event = f"{row['quantity']} {key[1]} {key[2:]}"
            odds.append({"event": event, **place, "probability": best, "interval": f"{low} to {high}"})
    return pd.DataFrame(shown), pd.DataFrame(odds)


def with_interval(best: float | None, low: float | None, high: float | None) -> str:
    """`2.482 ± 0.0041`, or `2.482 (2.478 to 2.51)` if the two sides differ much. Its digits are those that count."""
    if best is None or low is None or high is None or math.isnan(best) or math.isnan(high - low):
        return "" if best is None else f"{best:.5g}"
    near, far = sorted((best - low, high - best))
    digits = _digits(best, near if 0 < near < math.inf else far)
    if far <= _ALMOST_EVEN * near < math.inf:
        return f"{best:.{digits}g} ± {far:.2g}"
    return f"{best:.{digits}g} ({low:.{digits}g} to {high:.{digits}g})"


def _digits(value: float, margin: float) -> int:
    """Enough significant ones to show two of the `margin`."""
    if not (value and 0 < margin < math.inf):
        return 3 if margin else 6
    return int(np.clip(math.floor(math.log10(abs(value))) - math.floor(math.log10(margin)) + 2, 3, 12))


def _probability_text(share: float, width: float) -> str:
    return f"{share:.{max(_digits(share, width) - 1, 3)}g}"


def _time_text(time: float | pd.Timestamp) -> str:
    if pd.isna(time):
        return ""
    return str(time.round("s")).removesuffix(" 00:00:00") if isinstance(time, pd.Timestamp) else f"{time:g}"


def design_name(tree: xr.DataTree, design: int) -> str:
    labels = list((tree.attrs["study"]["design_labels"] or {}).items())[:3]
    return ", ".join(f"{name} {values[design]!s:.20}" for name, values in labels) or str(design)


def sobol_table(statistics: xr.Dataset) -> pd.DataFrame:
    """A row of text for each single quantity and input, at the last time, and for each of the first few designs."""
    rows, last = [], statistics.isel(time=-1, drop=True, missing_dims="ignore")
    designs = [{"design": design} for design in range(min(last.sizes.get("design", 0), _MOST_DESIGNS))] or [{}]

    def text(key: str, place: dict[str, Any]) -> str:
        best, low, high = (last[key + end].sel(place).item() for end in _ENDS)
        return f"{best:.3f} ({low:.3f} to {high:.3f})"

    singles = (name for name in output_names(statistics, fields=False) if set(last[f"{name}_mean"].dims) <= {"design"})
    for name, design in itertools.product(singles, designs):
        row = [given_name(name), *map(str, design.values())]
        for given in last["input"].values:
            indices = (text(f"{name}_sobol_{order}", design | {"input": given}) for order in ("first", "total"))
            rows.append([*row, str(given), *indices])
        if name in statistics.attrs.get("sobol_noisy", ()):
            rows.append([*row, "(its own noise)", text(f"{name}_sobol_noise", design), ""])
    return pd.DataFrame(rows, columns=["quantity", *designs[0], "input", "first-order index", "total index"])


def remarks(tree: xr.DataTree) -> list[str]:
    """What the intervals cover, how wrong the emulator was, and what happened to members."""
    statistics, study, sizing = tree["statistics"].to_dataset(), tree.attrs["study"], tree.attrs.get("sizing")
    facts = statistics.attrs
    lines = [f"Intervals are at {100 * facts['confidence']:g}% and cover {facts['intervals_cover']}."]
    if "audit_pairs" in facts:
        lines += _of_audit(statistics, study["correct_with"]["model"])
    if allowances := facts.get("allowances"):
        sizes = ", ".join(f"{given_name(name)} by {error:.2g}" for name, error in allowances.items())
        lines.append(f"With no 'correct_with', nothing is corrected, and it is taken to be off at most in {sizes}.")
    if sizing and sizing["solver_alone"]:
        lines.append(f"{study['model']} ran alone, as that met the tolerance for less than the emulator and its audit.")
    if facts["members_rerouted"]:
        lines.append(f"The solver answered {facts['members_rerouted']:,} members that the emulator does not cover.")
    if facts["members_failed"]:
        lines += _of_failures(statistics)
    if problem := problem_of(study):
        lines += problem.remarks(tree["members"])
    if "sobol_of" in facts:
        lines += _of_indices(statistics)
    return lines + list(facts.get("remarks", ()))


def _of_audit(statistics: xr.Dataset, reference: str) -> list[str]:
    facts = statistics.attrs
    errors = [
        f"{given_name(name)} by {(statistics[f'{name}_error_rms'] ** 2).mean().item() ** 0.5:.2g} RMS "
        f"({percent(relative)}), at most {statistics[f'{name}_error_max'].max().item():.2g}"
        for name, relative in facts["relative_errors"].items()
    ]
    lines = [f"On {facts['audit_pairs']:,} audited members of this study, it erred in {'; '.join(errors)}."]
    if facts["boundary_pairs"]:
        lines.append(f"{facts['boundary_pairs']:,} more were audited near thresholds and among the most extreme.")
    (first, _), *rungs = facts.get("ladder", [["", 0]])
    if rungs or "," in first:
        steps = "".join(f"{pairs:,} runs of {label}, then by " for label, pairs in rungs)
        lines.append(f"The members are those of {first}, corrected by {steps}{reference}.")
    if facts.get("pairs_failed"):
        lines.append(
            f"{reference} failed on {facts['pairs_failed']:,} audited members. Means and spreads are of those that it "
            "would answer, and the others count as unknown in the bounds of probabilities and quantiles."
        )
    bound = f"no error is over {BOUND_FACTOR:g} times the largest seen in audits and validation"
    return [*lines, f"The intervals of quantiles and probabilities assume that {bound}."]


def _of_failures(statistics: xr.Dataset) -> list[str]:
    facts = statistics.attrs
    lines = [f"{facts['members_failed']:,} more members failed. A rerun tries them again."]
    lines += [f"  {count:,} × {reason}" for reason, count in facts.get("failure_reasons", {}).items()]
    if "members_with" not in facts:
        return [*lines, "They are left out of all statistics."]
    whole = facts["members"] + facts["members_failed"]
    short = [f"{given_name(name)} ({count:,})" for name, count in facts["members_with"].items() if count < whole]
    return [
        *lines,
        f"The mean and spread are only of the members that answered, for {', '.join(short)}. The others count as "
        "unknown in the bounds of probabilities and quantiles.",
    ]


def _of_indices(statistics: xr.Dataset) -> list[str]:
    facts = statistics.attrs
    lines = [f"Sobol indices are those of {facts['sobol_of']}, from {facts['sobol_rows']:,} further rows."]
    if facts.get("sobol_rows_failed"):
        lines.append(f"{facts['sobol_rows_failed']:,} more rows lack an output, and are left out of its indices.")
    for group in facts.get("sobol_groups", ()):
        lines.append(f"{' and '.join(group)} are not independent, so they count as one input, {'+'.join(group)}.")
    if noisy := [given_name(name) for name in facts.get("sobol_noisy", ())]:
        lines.append(f"The model is random in {', '.join(noisy)}. That share of the variance belongs to no input.")
    return lines
