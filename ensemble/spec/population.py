"""From a study's `inputs`, `designs` and `offsets` to the draws of its members."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal.core.distributions import Distribution
from shoal.core.errors import ShoalError, suggestion
from shoal.core.problem import Arrays, Problem, Variable, member_shape, setting_names
from shoal.core.progress import Report, note, silent
from shoal.ensemble.io.inputs import check_array, choose_form, read_arrays, read_input, select
from shoal.ensemble.io.members import line_up
from shoal.ensemble.io.naming import Wanted
from shoal.ensemble.io.tables import Table
from shoal.ensemble.io.variables import columns_of, labelled, pick
from shoal.ensemble.sampling.draws import Draws, Listed
from shoal.ensemble.sampling.gaussian_field import GaussianField
from shoal.ensemble.spec.correlation import correlate
from shoal.ensemble.spec.distributions import build_distribution, is_distribution, is_grid, mistyped_number
from shoal.ensemble.spec.scipy_inputs import is_scipy
from shoal.ensemble.spec.study import MOST_MEMBERS, Study

_MOST_DESIGNS = 10_000
# Each worker holds all of a Latin hypercube.
_LARGEST_HYPERCUBE = 30_000_000


def build_draws(
    study: Study, problem: Problem, base: Path, report: Report = silent
) -> tuple[Draws, dict[str, list[Any]]]:
    """The members, and every column of the table of designs. `report` is told which columns of a file were used."""
    specs = _columns(study.inputs, problem, base, "inputs", report)[0]
    columns, labels = _columns({} if study.designs is None else study.designs, problem, base, "designs", report)
    offsets = {f"{name}_offset": spec for name, spec in study.offsets.items()}
    offsets = {name: _resolve(problem, name, spec, base, report) for name, spec in offsets.items()}
    # Offsets belong to members, so their labels are matched with those of the inputs.
    lined = line_up(problem, specs | offsets)
    specs, columns = {name: lined[name] for name in specs}, line_up(problem, columns)
    keys = {name: f"inputs.{name}" for name in specs} | {n: f"offsets.{n.removesuffix('_offset')}" for n in offsets}
    if not problem.is_free:  # its names are known, and say which distributions an input can have
        _check_names(study, problem, specs, columns)
    built = {n: build_distribution(problem, n, lined[n], base, keys[n]) for n in keys if is_distribution(lined[n])}
    examples = {name: _example(source) for name, source in built.items()}
    problem = problem.with_inputs({name: examples.get(name, spec) for name, spec in specs.items()} | columns)
    _check_names(study, problem, specs, columns)
    for name, example in examples.items():
        _check_fits(problem, name, example, keys[name])
    built |= {name: Listed(check_array(problem, name, lined[name])) for name in keys if name not in built}
    form, defaults = choose_form(problem, [*specs, *columns]), problem.default_inputs()
    # Beside a table, a default would hide a misspelt column.
    tabled = isinstance(study.inputs, Path) or columns.keys() & set(form)
    for name in (name for name in form if name not in specs and name not in columns):
        if tabled or name not in defaults:
            raise ShoalError(f"inputs: '{name}' is missing: add it{', there or to the table' * bool(tabled)}")
        built[name] = defaults[name]

    grids = [name for name, spec in specs.items() if is_grid(spec)]
    listed, whole = _arrange({name: given for name, given in built.items() if isinstance(given, Listed)}, grids)
    # In the order of their names, so that the order in the file does not change the members.
    random: dict[str, Distribution] = {n: b for n, b in sorted(built.items()) if not isinstance(b, Listed)}
    count, designs = _count(study, whole, bool(random)), _designs(problem, columns, labels)
    random, copulas = correlate(study.correlation, random, [*listed, *designs])
    layouts = {name: source.layout for name, source in random.items() if isinstance(source, GaussianField)}
    sampling = (study.seed, study.design, study.replicates)
    draws = Draws(random, listed, count, *sampling, designs, copulas=copulas, layouts=layouts)
    check_hypercube(draws)
    return draws, labels


def _example(source: Distribution | Listed) -> np.ndarray:
    """One member's value, which shows an input's shape and type."""
    if isinstance(source, Listed):
        return source.values[:1]
    if isinstance(source, GaussianField):
        return np.zeros((1, *source.layout.shape))
    return source.realise(source.transform(np.full((1, source.dimension), 0.25)))


def _check_fits(problem: Problem, name: str, example: np.ndarray, where: str) -> None:
    variable = problem.inputs.get(name, Variable((), "float64", name))
    if variable.dims and example.ndim == 1:
        raise ShoalError(f"{where}: '{name}' is an array: give a file or a list of its members")
    if example.dtype.kind == "U" and not variable.is_text:
        raise ShoalError(f"{where}: {problem.name} takes numbers there, not words such as '{example[0]}': give numbers")
    if example.ndim > 1:
        check_array(problem, name, example)


def _check_names(study: Study, problem: Problem, specs: Collection[str], columns: Collection[str]) -> None:
    known = [*problem.inputs, *problem.uncertain]
    for section, given in (("inputs", specs), ("designs", columns)):
        for name in (name for name in given if name not in known):
            fix = "put it under problem" if name in setting_names(problem) else suggestion(name, known)
            raise ShoalError(f"{section}: {problem.name} has no '{name}' that can differ between members: {fix}")
    for name in study.offsets.keys() - columns:
        raise ShoalError(f"offsets: the table of designs has no '{name}': add that column, or put it under inputs")
    for name in set(specs) & set(columns):
        raise ShoalError(f"'{name}' is under both inputs and designs: to add it to each design's, put it under offsets")


def check_hypercube(draws: Draws) -> None:
    if draws.sampling == "lhs" and draws.count * draws.dimension > _LARGEST_HYPERCUBE:
        most = _LARGEST_HYPERCUBE // draws.dimension
        raise ShoalError(f"a Latin hypercube of these inputs holds at most {most:,} members: use 'design: sobol'")


def _resolve(problem: Problem, name: str, spec: Any, base: Path, report: Report) -> Any:
    """What a key of `inputs` stands for: a distribution's keys, or values, which may be in a file or have labels."""
    if isinstance(spec, str) and problem.is_free and not Path(spec).suffix and not (base / spec).exists():
        raise ShoalError(f"{name}: there is no file '{spec}': for a word that all members share, write [{spec}]")
    if isinstance(spec, str | Path):
        values, told = read_input(problem, name, base / Path(spec).expanduser())
        if told:
            report(note(told))
        return values
    field = name in problem.inputs and problem.inputs[name].is_field
    if is_distribution(spec) and not (field and isinstance(spec, xr.Dataset)):
        return spec
    given = spec if isinstance(spec, xr.Dataset) else {name: spec}
    return select(problem, given, Wanted([name], problem.units), name)[name]


def _columns(
    given: Any, problem: Problem, base: Path, section: str, report: Report
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The inputs in a mapping, a file, a data frame or a dataset, and the columns that label its rows."""
    if isinstance(given, dict):
        return _keyed(given, problem, base, section, report)
    wanted = Wanted.by(problem)
    if isinstance(given, Path):
        read = read_arrays(base / given.expanduser(), problem)
    elif isinstance(given, pd.DataFrame):
        read = pick(given, wanted, section)
    else:
        read = select(problem, given, wanted, section)
    if isinstance(read, np.ndarray):
        return {problem.forms[-1][0]: read}, _labels({problem.forms[-1][0]: read})
    if not (read.arrays if isinstance(read, Table) else read):
        raise ShoalError(
            f"{section}: {read.note.partition(':')[0]} names none of {', '.join(problem.inputs)}: add them"
        )
    report(note(read.note))
    if isinstance(read, Table):
        return dict(read.arrays), {str(name): column.tolist() for name, column in read.cells.items()}
    if section != "designs":
        return dict(read), {}
    return dict(read), _labels(dict(columns_of(given)) if isinstance(given, pd.DataFrame) else line_up(problem, read))


def _keyed(
    given: dict[str, Any], problem: Problem, base: Path, section: str, report: Report
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Here every key must be an input, but for lists of words, which are labels unless a free model takes them."""
    lists = {name: v for name, v in given.items() if not (isinstance(v, Mapping | str | Path) or is_scipy(v))}
    words = [
        name
        for name, v in lists.items()
        if len(member_shape([v])) == 1 and isinstance(next(iter(np.asarray(v)), 0), str)
    ]
    wanted = Wanted.by(problem)
    fields = [name for name, variable in problem.inputs.items() if variable.is_field]
    taken = {name: labelled(name, lists.pop(name)) for name in words if problem.is_free and name in problem.inputs}
    for name in taken:
        if isinstance(given[name], list) and (slip := mistyped_number(given[name])):
            raise ShoalError(f"{section}.{name}: {slip}")
    words = [name for name in words if name not in taken]
    named = pick(lists, dataclasses.replace(wanted, names=[n for n in wanted.names if n not in fields]), section)
    rest = {name: v for name, v in given.items() if name not in words and (name not in lists or name in named.unused)}
    rest = {name: v for name, v in rest.items() if name not in taken}
    for name in named.keys() & rest.keys():
        raise ShoalError(f"{section} has '{name}' twice: keep one")
    values = {name: _resolve(problem, name, spec, base, report) for name, spec in rest.items()} | named | taken
    values = {name: values[name] for name in (*given, *values) if name in values}
    if section != "designs":
        return values, {}
    lined = line_up(problem, values | {n: labelled(n, given[n]) for n in words})
    return {name: lined[name] for name in values}, _labels({n: lined[n] for n in (*given, *lined) if n in lined})


def _labels(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The columns that hold one value in each row, as JSON values."""
    single = {name: np.asarray(values) for name, values in columns.items() if len(member_shape([values])) == 1}
    return {name: (v if v.dtype.kind in "fiub" else v.astype(str)).tolist() for name, v in single.items()}


def _designs(problem: Problem, columns: Mapping[str, Any], labels: Mapping[str, list[Any]]) -> Arrays:
    if labels and not columns:
        raise ShoalError(f"designs holds only labels: add a column such as '{problem.forms[0][0]}'")
    designs = {name: check_array(problem, name, values) for name, values in columns.items()}
    sizes = {*map(len, designs.values()), *map(len, labels.values())}
    if len(sizes) > 1 or max(sizes, default=0) > _MOST_DESIGNS:
        raise ShoalError(f"designs has columns of {sorted(sizes)} rows: give each as many, up to {_MOST_DESIGNS:,}")
    return designs


def _arrange(listed: dict[str, Listed], grids: Collection[str]) -> tuple[dict[str, Listed], int]:
    """Given members go side by side, and are crossed with every grid. Also gives the number of combinations."""
    lengths = {name: len(given.values) for name, given in listed.items() if name not in grids and len(given.values) > 1}
    if len(set(lengths.values())) > 1:
        raise ShoalError(f"the inputs differ in their numbers of members, {lengths}: give each the same")
    whole = max(lengths.values(), default=1)
    for name in sorted(grids, reverse=True):
        listed[name] = dataclasses.replace(listed[name], stride=whole)
        whole *= len(listed[name].values)
    return listed, whole


def _count(study: Study, whole: int, random: bool) -> int:
    if whole > MOST_MEMBERS:
        raise ShoalError(f"the grids make {whole:,} members: give at most {MOST_MEMBERS:,}")
    if whole > 1 and (study.tolerance or (study.design != "random")):
        key = "tolerance" if study.tolerance else "design"
        raise ShoalError(f"'{key}' needs inputs that are drawn: drop it, or use distributions or designs for the lists")
    if study.members is None:
        if whole == 1 and random and not study.tolerance:
            raise ShoalError("study: 'members' is missing: add it, or a tolerance")
        return whole
    if whole > 1 and (study.members % whole if random else study.members > whole):
        fix = f"a multiple of {whole:,}" if random else f"at most {whole:,}"
        raise ShoalError(f"members is {study.members:,}, and the inputs list {whole:,}: give {fix}, or drop it")
    return study.members
