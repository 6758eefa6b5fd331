"""The recipe of a SciNet, and the table that it names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import xarray as xr
from pydantic import InstanceOf, PositiveFloat, PositiveInt

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem
from shoal.core.model import count_of, has_answer
from shoal.core.names import check_names, stored_name
from shoal.core.problem import Arrays, Problem, settings_of
from shoal.core.progress import Progress, Report, note
from shoal.core.settings import check
from shoal.emulators.regression.config import RegressionConfig, random_split
from shoal.emulators.regression.features import SciNetArchitecture
from shoal.ensemble.io import array_files
from shoal.ensemble.io.inputs import check_inputs, check_values, choose_form
from shoal.ensemble.io.members import line_up
from shoal.ensemble.io.naming import Wanted
from shoal.ensemble.io.tables import read_table
from shoal.ensemble.io.variables import Named, has_names, pick, plain
from shoal.ensemble.running.catalogue import load_problem
from shoal.ensemble.running.workers import check_shared
from shoal.ensemble.sampling.points import digest
from shoal.ensemble.spec.recipe import Launcher, Recipe, Training
from shoal.ensemble.store.paths import is_remote
from shoal.ensemble.store.store import open_study

_FEWEST_ROWS, _MOST_ROWS = 12, 2_000_000
_STEPS_BETWEEN_CHECKPOINTS = 2000


class RegressionRecipe(Recipe):
    equation: str | None = None
    data: InstanceOf[pd.DataFrame] | InstanceOf[xr.Dataset] | str | Path | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    held_out: PositiveInt | None = None
    epochs: PositiveInt = 500
    batch: PositiveInt = 512
    optimizer: Literal["adamw", "soap"] = "soap"
    learning_rate: PositiveFloat = 3e-3

    def plan(self, base: Path, report: Report) -> Training:
        config = _configure(self, base, report)
        data = {name: digest(values) for name, values in (config.inputs | config.outputs | config.flags).items()}
        record = self.model_dump(mode="json", exclude={"data", "problem"})
        return Training(config, record | {"data": data, "problem": settings_of(config.problem)}, partial(_fit, config))


def _fit(config: RegressionConfig, launcher: Launcher, out: Path, report: Report) -> None:
    """The network is too small to gain from a second core. So one worker at a time takes it a stretch further."""
    from shoal.emulators.regression.fitting import advance

    stretch = max(1, min(_STEPS_BETWEEN_CHECKPOINTS // config.steps_per_epoch, config.epochs // 4))
    with launcher.start_worker() as workers:
        check_shared(out, workers)
        for until in (*range(stretch, config.epochs, stretch), config.epochs):
            ((step, loss, error),) = workers.map(partial(advance, config, out), [until])
            figures = {"loss": loss, "validation": error}
            report(Progress("training", step, config.epochs * config.steps_per_epoch, figures, config.equation or ""))


def _configure(recipe: RegressionRecipe, base: Path, report: Report) -> RegressionConfig:
    architecture = check(SciNetArchitecture, recipe.network, "network scinet")
    problem = load_problem(recipe.equation, recipe.problem) if recipe.equation else None
    if not (problem.table if problem else recipe.data is not None and recipe.inputs and recipe.outputs):
        raise ShoalError(
            "a scinet needs an 'equation' that has a table, or else 'data' with the names of its 'inputs' and 'outputs'"
        )
    if recipe.problem and not (problem and recipe.data is not None):
        raise ShoalError("'problem' tells how the runs in 'data' were made: give both 'equation' and 'data'")
    wanted, outputs, flagged = recipe.inputs, recipe.outputs, []
    sought = Wanted([*wanted, *outputs])
    if problem:
        wanted, outputs = wanted or (*problem.inputs, *problem.uncertain), outputs or problem.primary
        flagged = [name for name, variable in problem.outputs.items() if variable.is_flag]
        sought = Wanted([*wanted, *outputs, *flagged], problem.units, [n for n in problem.uncertain if n in wanted])
    data = problem.table if problem and recipe.data is None else recipe.data
    columns, settings = _read(data, base, sought, problem, report)
    if problem and settings is not None:
        problem = load_problem(problem.name, {**settings, **recipe.problem})
    for name in (name for name in (*recipe.inputs, *outputs) if name not in columns):
        raise ShoalError(
            f"{data if isinstance(data, str | Path) else 'the data'} has no column '{name}': add it, or mend the recipe"
        )
    for name in outputs:
        if columns[name].ndim != 1 or name in wanted or columns[name].dtype.kind not in "fiub":
            raise ShoalError(f"the output '{name}' must be one finite number in each row, and no input: choose another")
        check_values(name, columns[name])
    given = {name: columns[name] for name in wanted if name in columns}
    problem = _checked(problem, given, outputs) if problem else _free(given, outputs)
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
    flags = {name: columns[name] for name in flagged if name in columns}
    schedule = (recipe.epochs, recipe.batch, recipe.optimizer, recipe.learning_rate, recipe.seed)
    return RegressionConfig(problem, inputs, answers, flags, held_out, architecture, *schedule)


def _read(
    data: Any, base: Path, wanted: Wanted, problem: Problem | None, report: Report
) -> tuple[Arrays, Mapping[str, Any] | None]:
    """The wanted columns that are there, and for a study's store the settings of its problem."""
    if isinstance(data, pd.DataFrame | xr.Dataset):
        return _rows(pick(data, wanted, "data"), problem, report), None
    path = base / Path(data).expanduser()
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
    sound = has_answer(members["status"])
    columns = {n: members[stored_name(n)].values[sound] for n in wanted.names if stored_name(n) in members}
    report(note(f"{data}: used {', '.join(columns)}, of the {sound.sum():,} of {len(sound):,} members with answers"))
    return columns, tree.attrs["study"]["problem"]


def _checked(problem: Problem, given: Arrays, outputs: tuple[str, ...]) -> Problem:
    singles = [name for name, variable in problem.outputs.items() if not variable.dims and not variable.is_flag]
    for names, known in ((outputs, singles), (given, [*choose_form(problem, given), *problem.uncertain])):
        for name in (name for name in names if name not in known):
            raise ShoalError(f"a scinet of the {problem.name} cannot have '{name}': {suggestion(name, known)}")
    return problem


def _free(given: Arrays, outputs: tuple[str, ...]) -> Problem:
    check_names("the table", [*given, *outputs, "held_out"])
    return FreeProblem.of(
        "table", {name: values.shape[1:] for name, values in given.items()}, dict.fromkeys(outputs, ())
    )
