"""The recipe of a SciNet, and the table that it names."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from shoal.emulators.table.course import TableCourse, random_split
from shoal.emulators.table.features import SciNetDesign
from shoal.ensemble.catalogue import load_problem
from shoal.ensemble.documents import Document
from shoal.ensemble.inputs import check_inputs, choose_form
from shoal.ensemble.place import is_remote
from shoal.ensemble.sampling import digest
from shoal.ensemble.summary import open_study
from shoal.ensemble.tables import read_table
from shoal.physics.errors import ShoalError, suggestion
from shoal.physics.free import RESERVED, FreeProblem
from shoal.physics.model import Status
from shoal.physics.problem import Arrays, Problem, settings_of
from shoal.physics.settings import check

LEVEE_TABLE = Path(str(files("shoal.ensemble") / "data" / "levee.csv"))

_FEWEST_ROWS, _MOST_ROWS = 12, 2_000_000


class TableRecipe(Document):
    equation: Literal["levee"] | None = None
    problem: dict[str, Any] = Field(default_factory=dict)
    data: str | Path | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    network: dict[str, Any]
    held_out: PositiveInt | None = None
    epochs: PositiveInt = 500
    batch: PositiveInt = 512
    optimizer: Literal["adamw", "soap"] = "soap"
    learning_rate: PositiveFloat = 3e-3
    seed: int = Field(0, ge=0)


def plan_table_course(recipe: TableRecipe, base: Path) -> TableCourse:
    design, equation = check(SciNetDesign, recipe.network, "network scinet"), recipe.equation
    if not (equation or (recipe.data and recipe.inputs and recipe.outputs)):
        raise ShoalError(
            "a scinet needs 'equation: levee', or else 'data' with the names of its 'inputs' and 'outputs'"
        )
    if recipe.problem and not (equation and recipe.data):
        raise ShoalError("'problem' tells how the levee runs in 'data' were made: give both 'equation' and 'data'")
    problem = load_problem(equation, recipe.problem) if equation else None
    outputs = recipe.outputs or ("d_star",)
    wanted = recipe.inputs or ((*problem.inputs, *problem.uncertain) if problem else ())
    columns, settings = _read(recipe.data, base, [*wanted, *outputs, *["peak_at_end"] * bool(problem)])
    if problem and settings is not None:
        problem = load_problem(problem.name, {**settings, **recipe.problem})
    for name in (name for name in (*recipe.inputs, *outputs) if name not in columns):
        raise ShoalError(f"{recipe.data} has no column '{name}': add it, or mend the recipe")
    for name in (
        name for name in outputs if columns[name].ndim > 1 or name in wanted or not np.isfinite(columns[name]).all()
    ):
        raise ShoalError(f"the output '{name}' must be one finite number in each row, and no input: choose another")
    given = {name: columns[name] for name in wanted if name in columns}
    problem = _levee(problem, given, outputs) if problem else _free(given, outputs)
    inputs, rows = check_inputs(problem, given), len(columns[outputs[0]])
    count = recipe.held_out or rows // 6
    if not _FEWEST_ROWS <= rows <= _MOST_ROWS:
        raise ShoalError(f"the table has {rows:,} rows: give {_FEWEST_ROWS} to {_MOST_ROWS:,}")
    held_out = random_split(problem, inputs, count, recipe.seed)
    if held_out.sum() > rows - 2:
        raise ShoalError(f"holding out {count:,} of {rows:,} rows, with their repeats, leaves none: hold out fewer")
    answers = {name: columns[name].astype(float) for name in outputs}
    flags = {"peak_at_end": columns["peak_at_end"]} if equation and "peak_at_end" in columns else {}
    schedule = (recipe.epochs, recipe.batch, recipe.optimizer, recipe.learning_rate, recipe.seed)
    return TableCourse(problem, inputs, answers, flags, held_out, design, *schedule)


def table_record(recipe: TableRecipe, course: TableCourse) -> dict[str, Any]:
    """The recipe as JSON values, with the table replaced by its hashes."""
    data = {name: digest(values) for name, values in (course.inputs | course.outputs | course.flags).items()}
    return recipe.model_dump(mode="json") | {"data": data, "problem": settings_of(course.problem)}


def _read(data: str | Path | None, base: Path, wanted: list[str]) -> tuple[Arrays, Mapping[str, Any] | None]:
    """The wanted columns that are there, and for a study's store the settings of its problem."""
    path = LEVEE_TABLE if data is None else base / Path(data).expanduser()
    remote = is_remote(str(data))
    if not (remote or path.is_dir()):
        return read_table(path, wanted).arrays, None
    tree = open_study(str(data) if remote else path)
    members = tree["members"].to_dataset()
    if "design" in members.dims:
        raise ShoalError(f"{data} crosses members with designs: train on a study without them")
    sound = members["status"].values != Status.FAILED
    return {name: members[name].values[sound] for name in wanted if name in members}, tree.attrs["study"]["problem"]


def _levee(problem: Problem, given: Arrays, outputs: tuple[str, ...]) -> Problem:
    singles = [name for name, variable in problem.outputs.items() if not variable.dims and not variable.is_flag]
    for names, known in ((outputs, singles), (given, [*choose_form(problem, given), *problem.uncertain])):
        for name in (name for name in names if name not in known):
            raise ShoalError(f"a levee's scinet cannot have '{name}': {suggestion(name, known)}")
    return problem


def _free(given: Arrays, outputs: tuple[str, ...]) -> Problem:
    for name in {*given, *outputs} & {*RESERVED, "held_out"}:
        raise ShoalError(f"the name '{name}' is taken: rename that column")
    return FreeProblem.of(
        "table", {name: values.shape[1:] for name, values in given.items()}, dict.fromkeys(outputs, ())
    )
