"""What the report holds, and in what order."""

import base64
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from shoal.core.errors import ShoalError
from shoal.core.files import write_atomically
from shoal.core.names import given_name
from shoal.ensemble.report import charts, summary
from shoal.ensemble.report.pictures import draw_histograms, draw_maps, single_quantities
from shoal.ensemble.running.catalogue import problem_of
from shoal.ensemble.store.lock import lock_output

_MOST_TIMES, _MOST_DESIGNS, _MOST_PANELS, _MAP_ROWS = 10, 25, 3, 3


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[pd.DataFrame] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


def write_report(tree: xr.DataTree, out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ShoalError(f"{out}: a report is a file that ends in .html: choose another --out")
    with lock_output(out):
        write_atomically(out, render_report(tree).encode())


def render_report(tree: xr.DataTree) -> str:
    template = (files(__package__) / "page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    study = {key: value for key, value in tree.attrs["study"].items() if value not in (None, {}, [])}
    return environment.from_string(template).render(
        title=f"{tree['statistics'].attrs['members']:,} members of {study['model']}",
        sections=list(_sections(tree)),
        encode=_png,
        study=json.dumps(study, indent=2, ensure_ascii=False),
    )


def _sections(tree: xr.DataTree) -> Iterator[Section]:
    statistics, study = tree["statistics"].to_dataset(), tree.attrs["study"]
    fields, singles = summary.output_names(statistics, fields=True), single_quantities(statistics)[:_MOST_PANELS]
    which = "".join(
        f" {text}"
        for dim, text in (("time", "Shown at the last time."), ("design", "Shown for the first design."))
        if dim in statistics.dims
    )
    tables = [table for table in summary.readable(tree, _MOST_TIMES, _MOST_DESIGNS) if len(table)]
    designs = [charts.draw_designs(tree, singles[0])] if "design" in statistics.dims and singles else []
    yield Section("Answers", summary.remarks(tree), tables, designs)

    for name in fields:
        maps = {"mean": statistics[f"{name}_mean"], "spread": statistics[f"{name}_std"]}
        for odds in statistics.get(f"{name}_exceedance", ())[:2]:
            maps[f"P({name} > {odds[f'{name}_threshold'].item():g})"] = odds
        yield Section(f"Maps of {name}", figures=[draw_maps(maps, _MAP_ROWS)])
    first = statistics.isel(design=0, missing_dims="ignore")
    series = [
        n for n in summary.output_names(statistics, False) if first[f"{n}_mean"].ndim == 1 < first[f"{n}_mean"].size
    ]
    if series:
        yield Section("Fan charts", figures=[charts.draw_fans(statistics, series[:_MOST_PANELS])])
    if singles:
        yield Section(
            "Distributions",
            [f"The model's own values; dashes mark thresholds.{which}"],
            [],
            [draw_histograms(tree, singles)],
        )
        yield Section(
            "Convergence", [f"The mean as members are added.{which}"], [], [charts.draw_convergence(tree, singles)]
        )
    if "input" in statistics.dims:
        text = "An input alone causes its first-order share of the variance; the total adds its interactions."
        figures = [charts.draw_indices(statistics, singles)] if singles else []
        for name in fields:
            total = statistics[f"{name}_sobol_total"].isel(time=[-1], missing_dims="ignore")[:4]
            figures.append(
                draw_maps({f"{name}: total of {index['input'].item()}": index for index in total}, limits=(0, 1))
            )
        yield Section("Sensitivity", [text + which], [summary.sobol_table(statistics)], figures)
    if "audit_pairs" in statistics.attrs:
        figures = [charts.draw_errors(tree, singles)] if singles else []
        if fields:
            figures.append(
                draw_maps(
                    {
                        f"RMS error in {n}": statistics[f"{n}_error_rms"].isel(time=[-1], missing_dims="ignore")
                        for n in fields
                    }
                )
            )
        text = f"Against {study['correct_with']['model']}, whose own error no interval covers.{which}"
        yield Section("Emulator error", [text], [_errors(statistics)], figures)
    for title, text, table in problem.appendix() if (problem := problem_of(study)) else ():
        yield Section(title, [text], [pd.read_csv(table, dtype=str)])
    facts = {"model": tree.attrs["model_hash"], "store format": tree.attrs["shoal_format"], **tree.attrs["versions"]}
    yield Section("Provenance", tables=[pd.DataFrame({"item": list(facts), "version": list(map(str, facts.values()))})])


def _errors(statistics: xr.Dataset) -> pd.DataFrame:
    def largest(values: xr.DataArray) -> str:
        return f"{abs(values).max().item():.2g}"

    rows = [
        {
            "output": given_name(name),
            "relative error": f"{relative:.2g}",
            "largest error": largest(statistics[f"{name}_error_max"]),
            "largest correction of the mean": largest(statistics[f"{name}_mean"] - statistics[f"{name}_mean_raw"]),
            "bound on the spread's error": largest(statistics[f"{name}_std_bound"]),
        }
        for name, relative in statistics.attrs["relative_errors"].items()
    ]
    return pd.DataFrame(rows)


def _png(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
