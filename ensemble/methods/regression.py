"""The recipe of a SciNet, and the table that it names."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, InstanceOf, PositiveFloat, PositiveInt

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem, check_names, stored_name
from shoal.core.model import Status, count_of
from shoal.core.problem import Arrays, Problem, settings_of, units_of
from shoal.core.progress import Report, note, silent
from shoal.core.settings import check
from shoal.emulators.regression.config import RegressionConfig, random_split
from shoal.emulators.regression.features import SciNetArchitecture
from shoal.ensemble.io import array_files
from shoal.ensemble.io.inputs import check_inputs, check_values, choose_form
from shoal.ensemble.io.members import line_up
from shoal.ensemble.io.naming import Wanted
from shoal.ensemble.io.tables import read_table
from shoal.ensemble.io.variables import Named, has_names, pick, plain
from shoal.ensemble.report.summary import open_study
from shoal.ensemble.running.catalogue import load_problem
from shoal.ensemble.sampling.draws import digest
from shoal.ensemble.spec.documents import Document
from shoal.ensemble.store.paths import is_remote

LEVEE_TABLE = Path(str(files("shoal.ensemble") / "data" / "levee.csv"))

_FEWEST_ROWS, _MOST_ROWS = 12, 2_000_000


class TableRecipe(Document):
    equation: Literal["levee"] | None = None
    problem: dict[str, Any] = Field(default_factory=dict)
    data: InstanceOf[pd.DataFrame] | InstanceOf[xr.Dataset] | str | Path | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    network: dict[str, Any]
    held_out: PositiveInt | None = None
    epochs: PositiveInt = 500
    batch: PositiveInt = 512
    optimizer: Literal["adamw", "soap"] = "soap"
    learning_rate: PositiveFloat = 3e-3
    seed: int = Field(0, ge=0)


def plan_table_course(recipe: TableRecipe, base: Path, report: Report = silent) -> RegressionConfig:
    architecture, equation = check(SciNetArchitecture, recipe.network, "network scinet"), recipe.equation
    if not (equation or (recipe.data is not None and recipe.inputs and recipe.outputs)):
        raise ShoalError(
            "a scinet needs 'equation: levee', or else 'data' with the names of its 'inputs' and 'outputs'"
        )
    if recipe.problem and not (equation and recipe.data is not None):
        raise ShoalError("'problem' tells how the levee runs in 'data' were made: give both 'equation' and 'data'")
    problem = load_problem(equation, recipe.problem) if equation else None
    outputs = recipe.outputs or ("d_star",)
    wanted = recipe.inputs or ((*problem.inputs, *problem.uncertain) if problem else ())
    if problem:
        optional = [name for name in problem.uncertain if name in wanted]
        sought = Wanted([*wanted, *outputs, "peak_at_end"], units_of(problem), optional)
    else:
        sought = Wanted([*wanted, *outputs])
    columns, settings = _read(recipe.data, base, sought, problem, report)
    if problem and settings is not None:
        problem = load_problem(problem.name, {**settings, **recipe.problem})
    for name in (name for name in (*recipe.inputs, *outputs) if name not in columns):
        data = recipe.data if isinstance(recipe.data, str | Path) else "the data"
        raise ShoalError(f"{data} has no column '{name}': add it, or mend the recipe")
    for name in outputs:
        if columns[name].ndim != 1 or name in wanted or columns[name].dtype.kind not in "fiub":
            raise ShoalError(f"the output '{name}' must be one finite number in each row, and no input: choose another")
        check_values(name, columns[name])
    given = {name: columns[name] for name in wanted if name in columns}
    problem = _levee(problem, given, outputs) if problem else _free(given, outputs)
    inputs, rows = check_inputs(problem, given), len(columns[outputs[0]])
    if {len(columns[name]) for name in outputs} != {count_of(inputs)}:
        raise ShoalError("the inputs and the outputs differ in their numbers of rows: give each the same")
    count = recipe.held_out or rows // 6
    if not _FEWEST_ROWS <= rows <= _MOST_ROWS:
        raise ShoalError(f"the table has {rows:,} rows: give {_FEWEST_ROWS} to {_MOST_ROWS:,}")
    held_out = random_split(problem, inputs, count, recipe.seed)
    if held_out.sum() > rows - 2:
        raise ShoalError(f"holding out {count:,} of {rows:,} rows, with their repeats, leaves none: hold out fewer")
    answers = {name: columns[name].astype(float) for name in outputs}
    flags = {"peak_at_end": columns["peak_at_end"]} if equation and "peak_at_end" in columns else {}
    schedule = (recipe.epochs, recipe.batch, recipe.optimizer, recipe.learning_rate, recipe.seed)
    return RegressionConfig(problem, inputs, answers, flags, held_out, architecture, *schedule)


def table_record(recipe: TableRecipe, config: RegressionConfig) -> dict[str, Any]:
    """The recipe as JSON values, with the table replaced by its hashes."""
    data = {name: digest(values) for name, values in (config.inputs | config.outputs | config.flags).items()}
    known: dict[str, Any] = {"data": data, "problem": settings_of(config.problem)}
    return recipe.model_copy(update={"data": None, "problem": {}}).model_dump(mode="json") | known


def _read(
    data: Any, base: Path, wanted: Wanted, problem: Problem | None, report: Report
) -> tuple[Arrays, Mapping[str, Any] | None]:
    """The wanted columns that are there, and for a study's store the settings of its problem."""
    if isinstance(data, pd.DataFrame | xr.Dataset):
        return _rows(pick(data, wanted, "data"), problem, report), None
    path = LEVEE_TABLE if data is None else base / Path(data).expanduser()
    if is_remote(str(data)):
        return _members(open_study(str(data), finished=False), data, wanted, report)
    if path.is_dir() and (path.suffix.lower() != ".zarr" or (path / "members").is_dir()):
        return _members(open_study(path, finished=False), data, wanted, report)
    if path.exists() and path.suffix.lower() in array_files.SUFFIXES:
        if not has_names(arrays := array_files.open_arrays(path)):
            raise ShoalError(f"{path} holds one array without a name: give a table, or named arrays")
        return _rows(pick(arrays, wanted, path.name), problem, report), None
    table = read_table(path, wanted)
    report(note(table.note))
    return table.arrays, None


def _rows(named: Named, problem: Problem | None, report: Report) -> Arrays:
    report(note(named.note))
    return {name: plain(name, values) for name, values in line_up(problem, named).items()}


def _members(tree: xr.DataTree, data: Any, wanted: Wanted, report: Report) -> tuple[Arrays, Mapping[str, Any]]:
    members = tree["members"].to_dataset()
    if "architecture" in members.dims:
        raise ShoalError(f"{data} crosses members with designs: train on a study without them")
    sound = np.isin(members["status"], (Status.ANSWERED, Status.REROUTED_TO_SOLVER))
    columns = {n: members[stored_name(n)].values[sound] for n in wanted.names if stored_name(n) in members}
    report(note(f"{data}: used {', '.join(columns)}, of the {sound.sum():,} of {len(sound):,} members with answers"))
    return columns, tree.attrs["study"]["problem"]


def _levee(problem: Problem, given: Arrays, outputs: tuple[str, ...]) -> Problem:
    singles = [name for name, variable in problem.outputs.items() if not variable.dims and not variable.is_flag]
    for names, known in ((outputs, singles), (given, [*choose_form(problem, given), *problem.uncertain])):
        for name in (name for name in names if name not in known):
            raise ShoalError(f"a levee's scinet cannot have '{name}': {suggestion(name, known)}")
    return problem


def _free(given: Arrays, outputs: tuple[str, ...]) -> Problem:
    check_names("the table", [*given, *outputs, "held_out"])
    return FreeProblem.of(
        "table", {name: values.shape[1:] for name, values in given.items()}, dict.fromkeys(outputs, ())
    )
