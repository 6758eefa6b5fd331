"""What the command line shows: progress and tables."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import rich.progress as bars
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

from shoal.core.progress import Progress, Report
from shoal.ensemble.report import summary
from shoal.ensemble.running import catalogue

_SECONDS_BETWEEN_LOG_LINES = 5.0
_MOST_TIMES_SHOWN, _MOST_DESIGNS_SHOWN = 5, 10


@contextmanager
def progress_bars() -> Iterator[Report]:
    """Bars on a terminal, and now and then a line in a log."""
    console = Console(stderr=True, markup=False)
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), bars.TimeRemainingColumn())
    display = bars.Progress("{task.description}", *columns, "{task.fields[figures]}", console=console)
    tasks: dict[str, bars.TaskID] = {}
    logged = -math.inf

    def report(progress: Progress) -> None:
        nonlocal logged
        if progress.note:
            console.print(progress.note, highlight=False, soft_wrap=True)
            return
        figures = progress.figures_text
        if console.is_terminal:
            display.start()
            if progress.stage not in tasks:
                tasks[progress.stage] = display.add_task(progress.stage, figures=figures)
            display.update(tasks[progress.stage], completed=progress.done, total=progress.total, figures=figures)
        elif progress.done == progress.total or time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            console.print(f"{progress.stage} {progress.done:,}/{progress.total:,}  {figures}".strip())

    try:
        yield report
    finally:
        if tasks:
            display.stop()


def show_models(names: Sequence[str] = ()) -> None:
    table = Table("model", "method", "error", "covers", box=box.SIMPLE_HEAD)
    table.columns[0].no_wrap = table.columns[2].no_wrap = True
    for name in names or catalogue.names():
        model = catalogue.load_model(name, {})
        errors = "\n".join(f"{output} {error:.2g}".strip() for output, error in model.errors().items())
        table.add_row(name, model.method, errors, model.scope)
    Console(markup=False).print(table)


def show_study(tree: xr.DataTree, store: str | Path, plot: Path | None = None) -> None:
    statistics, console = tree["statistics"].to_dataset(), Console(markup=False, highlight=False, soft_wrap=True)
    shown, odds = summary.readable(tree, _MOST_TIMES_SHOWN, _MOST_DESIGNS_SHOWN)
    count = statistics.attrs["members"]
    console.print(f"{count:,} member{'s' * (count > 1)} of {tree.attrs['study']['model']}")
    for part in _side_by_side(shown, console.width):
        _show_table(part)
    for row in odds.to_dict("records"):
        where = "".join(f" {word} {row[key]}" for key, word in (("design", "for"), ("t", "at t =")) if row.get(key))
        console.print(f"P({row['event']}){where}: {row['probability']} ({row['interval']})")
    if statistics.sizes.get("design", 0) > _MOST_DESIGNS_SHOWN:
        console.print(f"These are the {_MOST_DESIGNS_SHOWN} designs of the lowest mean; `shoal rank` lists all.")
    if "input" in statistics.dims:
        _show_table(summary.sobol_table(statistics))
    console.print(*summary.remarks(tree), f"Store: {store}", sep="\n")
    if plot:
        from shoal.ensemble.report.pictures import draw_overview, save

        save(draw_overview(tree), plot)
        print(f"Picture: {plot}")


def show_validation(results: xr.DataTree) -> None:
    facts, console = results.attrs, Console(markup=False, highlight=False, soft_wrap=True)
    console.print(f"{facts['model']} against {facts['against']} on {results.sizes['member']:,} members")
    if "time" in results["rmse"].dims:
        over_time = results.to_dataset()[["rmse", "relative_error", "r_squared"]].mean("member")
        rows = over_time.isel(time=summary.some_times(over_time, 10)).to_dataframe().reset_index()
        _show_table(rows.set_axis(["t", "RMSE", "relative error", "R²"], axis=1).map("{:.5g}".format))
    else:
        console.print(f"RMSE: {results['rmse'].item():.3g}")
    for label, name, digits in (("Relative error", "relative_error", 3), ("R²", "r_squared", 6)):
        mean, variance, worst, member = (
            results[f"{name}_{k}"].item() for k in ("mean", "variance", "worst", "worst_member")
        )
        console.print(
            f"{label}: mean {mean:.{digits}g}, variance {variance:.2g}, worst {worst:.{digits}g} (member {member})"
        )
    ranks = f" on {facts['reference_cpus']} ranks" * (facts["reference_cpus"] > 1)
    console.print(f"Time per member: {facts['model_seconds']:.3g} s, against {facts['reference_seconds']:.3g} s{ranks}")
    if facts["beyond"] or facts["outside"]:
        console.print(f"Measured out of range: {facts['beyond'] or format(facts['outside'], ',') + ' members'}")
    if facts["model_failed"]:
        console.print(f"{facts['model']} failed on {facts['model_failed']:,} members, whose error is infinite.")
    if facts["reference_failed"]:
        console.print(f"{facts['against']} failed on {facts['reference_failed']:,} more members, which are left out.")


def _side_by_side(cells: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """The statistics, in tables that fit the `width` if they can. Each begins with the columns that name the rows."""
    if cells.empty:
        return
    widths = {column: max(len(column), cells[column].str.len().max()) + 2 for column in cells}
    names = list(cells.columns[: cells.columns.get_loc("mean")])
    columns = list(names)
    for column in cells.columns[len(names) :]:
        if len(columns) > len(names) and sum(widths[name] for name in (*columns, column)) + 3 > width:
            yield cells[columns]
            columns = list(names)
        columns.append(column)
    yield cells[columns]


def _show_table(cells: pd.DataFrame) -> None:
    """At its own width, as fitting it to the terminal would cut numbers short."""
    table = Table(*cells.columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in cells.itertuples(index=False):
        table.add_row(*row)
    Console(markup=False, highlight=False, width=10_000).print(table)


def show_explanation(explanation: xr.Dataset) -> None:
    if "latent" in explanation:
        held_out = explanation["held_out"].values
        for label, rows, name in (
            ("trained on", ~held_out, "training_error"),
            ("held out", held_out, "held_out_error"),
        ):
            errors = ", ".join(f"{output} {error:.3g}" for output, error in explanation[name].to_series().items())
            print(f"RMSE on {rows.sum():,} rows {label}: {errors}")
        return
    from shoal.ensemble.report.explanations import around_the_point

    near, sums = around_the_point(explanation, 2), explanation["attribution"].sum(["lag", "component", "x", "y"])
    for title, name in (("Effective stencil", "stencil"), (f"Scheme ({near.attrs['scheme']})", "scheme_stencil")):
        print(f"{title}, with x downwards:")
        print(*("".join(f"{value:9.4f}" for value in row) for row in near[name].values), sep="\n")
    shares = explanation["share"].mean("time")
    print("Mean share of each past state:", ", ".join(f"{s.item():.0%} {s['lag'].item()} back" for s in shares))
    print(
        f"The scores add up to the change in the output to within {abs(sums - explanation['change']).max().item():.1e}."
    )
