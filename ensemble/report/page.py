"""What the report holds, and in what order."""

import base64
import html
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from shoal.core.errors import ShoalError
from shoal.core.files import write_atomically
from shoal.core.names import given_name
from shoal.ensemble.report import charts, summary
from shoal.ensemble.report.pictures import draw_fans, draw_histograms, draw_maps, gridded, series_of, single_quantities
from shoal.ensemble.running.catalogue import problem_of
from shoal.ensemble.store.lock import lock_output

_MOST_TIMES, _MOST_DESIGNS, _MOST_PANELS, _MAP_ROWS, _MOST_MAPS = 10, 25, 9, 3, 4


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[pd.DataFrame] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    """A report. A notebook shows it inline."""

    html: str = field(repr=False)

    def save(self, out: str | Path) -> None:
        """Write it to the file `out`, which ends in .html."""
        path = _check_destination(Path(out).expanduser())
        with lock_output(path):
            write_atomically(path, self.html.encode())

    def _repr_html_(self) -> str:
        """In a frame, so that its style and the notebook's keep apart."""
        style = "width: 100%; height: 48rem; border: 1px solid #d5dce2; resize: vertical"
        # In a frame without an address, a link to a section would otherwise lead to the notebook's own page.
        inner = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return f'<iframe title="Shoal report" style="{style}" srcdoc="{html.escape(inner)}"></iframe>'


def _check_destination(out: Path) -> Path:
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ShoalError(f"{out}: a report is a file that ends in .html: choose another --out")
    return out


def write_report(tree: xr.DataTree, out: Path) -> Page:
    _check_destination(out)
    (page := Page(render_report(tree))).save(out)
    return page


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
    fields, singles = gridded(statistics), single_quantities(statistics)[:_MOST_PANELS]
    series, which = series_of(statistics)[:_MOST_PANELS], ""
    if "design" in statistics.dims:
        which = " Shown for the first design."
    tables = [table for table in summary.readable(tree, _MOST_TIMES, _MOST_DESIGNS) if len(table)]
    designs = [charts.draw_designs(tree, singles[0])] if "design" in statistics.dims and singles else []
    yield Section("Answers", summary.remarks(tree), tables, designs)

    for name in fields:
        maps = {"mean": statistics[f"{name}_mean"], "spread": statistics[f"{name}_std"]}
        odds = _probabilities(statistics, name)
        parts = [maps | odds] if len(maps | odds) <= _MOST_MAPS else [maps, odds]
        figures = [draw_maps(part, _MAP_ROWS) for part in parts]
        yield Section(f"Maps of {given_name(name)}", [which.strip()] if which else [], figures=figures)
    if series:
        text = f"The mean, within bands between quantiles; dashes mark thresholds.{which}"
        yield Section("Fan charts", [text], figures=[draw_fans(statistics, series)])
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
        figures += [charts.draw_indices_along(statistics, series)] if series else []
        for name in fields:
            total = statistics[f"{name}_sobol_total"]
            largest = np.sort(np.argsort(-total.fillna(0).mean(total.dims[1:]).values)[:_MOST_MAPS])
            maps = {f"{name}: total of {index['input'].item()}": index for index in total[largest]}
            figures.append(draw_maps(maps, 1, limits=(0, 1)))
        tables = [table] if len(table := summary.sobol_table(statistics)) else []
        yield Section("Sensitivity", [text + which], tables, figures)
    if "audit_pairs" in statistics.attrs:
        figures = [charts.draw_errors(tree, singles)] if singles else []
        if fields:
            figures.append(draw_maps({f"RMS error in {n}": statistics[f"{n}_error_rms"] for n in fields}, 1))
        text = f"Against {study['correct_with']['model']}, whose own error no interval covers.{which}"
        yield Section("Emulator error", [text], [_errors(statistics)], figures)
    for title, text, table in problem.appendix() if (problem := problem_of(study)) else ():
        yield Section(title, [text], [pd.read_csv(table, dtype=str)])
    facts = {"model": tree.attrs["model_hash"], "store format": tree.attrs["shoal_format"], **tree.attrs["versions"]}
    yield Section("Provenance", tables=[pd.DataFrame({"item": list(facts), "version": list(map(str, facts.values()))})])


def _probabilities(statistics: xr.Dataset, name: str) -> dict[str, xr.DataArray]:
    maps = {}
    for statistic, sign, dim in (("exceedance", ">", "threshold"), ("below", "<", "limit")):
        for odds in statistics.get(f"{name}_{statistic}", ())[: _MOST_MAPS // 2]:
            maps[f"P({name} {sign} {odds[f'{name}_{dim}'].item():g})"] = odds
    return maps


def _errors(statistics: xr.Dataset) -> pd.DataFrame:
    def largest(values: xr.DataArray) -> str:
        return f"{abs(values).max().item():.2g}"

    rows = [
        {
            "output": given_name(name),
            "relative error": f"{relative:.2g}",
            "largest error": largest(statistics[f"{name}_error_max"]),
            "largest correction of the mean": largest(statistics[f"{name}_mean"] - statistics[f"{name}_mean_raw"]),
        }
        for name, relative in statistics.attrs["relative_errors"].items()
    ]
    return pd.DataFrame(rows)


def _png(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
