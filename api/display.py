"""What the command line shows: progress and tables."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import rich.progress as bars
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

from shoal.emulators.emulator import Emulator
from shoal.ensemble import catalogue
from shoal.ensemble.explanation import around_the_point
from shoal.ensemble.pictures import some_times
from shoal.physics.progress import Progress, Report

_SECONDS_BETWEEN_LOG_LINES = 5.0
_MOST_TIMES_SHOWN = 5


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
        figures = "  ".join(f"{name} {value:,.6g}" for name, value in progress.figures.items() if value)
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
    table.columns[0].no_wrap = True
    for name in names or catalogue.names():
        model = catalogue.load_model(name, {})
        table.add_row(name, model.method, f"{model.card.error:.2g}" if isinstance(model, Emulator) else "", model.scope)
    Console(markup=False).print(table)


def show_statistics(tree: xr.DataTree) -> None:
    """Each quantity at a few of the times."""
    statistics = tree["statistics"].to_dataset()
    facts = statistics.attrs
    levels = sorted(set(tree.attrs["study"]["quantiles"]))
    header = ["quantity", "t", "mean", "±", "std", *(f"q{level:g}" for level in levels)]
    table, odds = Table(*header, box=box.SIMPLE_HEAD), []
    quantities = sorted(str(name) for name, v in tree["members"].data_vars.items() if v.dims == ("member", "time"))
    for name, index in itertools.product(quantities, some_times(statistics, _MOST_TIMES_SHOWN)):
        row = statistics.isel(time=index)
        mean, when = row[f"{name}_mean"].item(), f"{row['time'].item():g}"
        spreads = (row[f"{name}_mean_high"].item() - mean, row[f"{name}_std"].item())
        quantiles = [row[f"{name}_quantile"].sel(quantile=level).item() for level in levels]
        table.add_row(name, when, f"{mean:.5g}", *(f"{s:.2g}" for s in spreads), *(f"{q:.4g}" for q in quantiles))
        for place, threshold in enumerate(row[f"{name}_threshold"].values if f"{name}_exceedance" in row else ()):
            best, low, high = (row[f"{name}_exceedance{end}"].values[place] for end in ("", "_low", "_high"))
            odds.append(f"P({name} > {threshold:g}) at t = {when}: {best:.3g} ({low:.3g} to {high:.3g})")
    console = Console(markup=False, highlight=False, soft_wrap=True)
    console.print(f"{facts['members']:,} members of {tree.attrs['study']['model']}")
    console.print(table, *odds, sep="\n")
    console.print(f"Intervals are at {100 * facts['confidence']:g}% and cover {facts['intervals_cover']}.")
    if facts["members_rerouted"]:
        console.print(f"The solver answered {facts['members_rerouted']:,} members that the emulator does not cover.")
    if facts["members_failed"]:
        console.print(f"{facts['members_failed']:,} more members failed, and are left out.")


def show_explanation(explanation: xr.Dataset) -> None:
    near, sums = around_the_point(explanation, 2), explanation["attribution"].sum(["lag", "component", "x", "y"])
    for title, name in (("Effective stencil", "stencil"), (f"Scheme ({near.attrs['scheme']})", "scheme_stencil")):
        print(f"{title}, with x downwards:")
        print(*("".join(f"{value:9.4f}" for value in row) for row in near[name].values), sep="\n")
    shares = explanation["share"].mean("time")
    print("Mean share of each past state:", ", ".join(f"{s.item():.0%} {s['lag'].item()} back" for s in shares))
    print(
        f"The scores add up to the change in the output to within {abs(sums - explanation['change']).max().item():.1e}."
    )
