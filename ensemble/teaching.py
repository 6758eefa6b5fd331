"""Training either kind of recipe into a folder."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shoal.emulators.course import Course
from shoal.emulators.folder import CARD, DIVERGED, RECIPE, write_atomically
from shoal.emulators.table.course import TableCourse
from shoal.ensemble.claim import claim
from shoal.ensemble.documents import Source, load, where
from shoal.ensemble.filling import Hire, check_shared
from shoal.ensemble.place import is_remote
from shoal.ensemble.recipe import Recipe, plan_course, recipe_record
from shoal.ensemble.table_recipe import TableRecipe, plan_table_course, table_record
from shoal.physics.errors import ShoalError
from shoal.physics.model import Needs
from shoal.physics.progress import Progress, Report, silent
from shoal.physics.settings import check

_STEPS_BETWEEN_CHECKPOINTS = 2000


class Planned(NamedTuple):
    course: Course | TableCourse
    record: dict[str, Any]


def recipe_kind(document: Mapping[str, Any]) -> type[Recipe] | type[TableRecipe]:
    network = document.get("network")
    return TableRecipe if isinstance(network, Mapping) and network.get("kind") == "scinet" else Recipe


def plan_recipe(source: Source, report: Report = silent) -> Planned:
    document, base = load(source, "recipe")
    recipe = check(recipe_kind(document), document, where(source, "recipe"))
    if isinstance(recipe, TableRecipe):
        return Planned(table := plan_table_course(recipe, base, report), table_record(recipe, table))
    assert isinstance(recipe, Recipe)
    return Planned(course := plan_course(recipe, base), recipe_record(recipe, course))


def run_recipe(
    planned: Planned, folder: str | Path, start: Callable[[Course, Path, Report], None], hire: Hire, report: Report
) -> None:
    """Check the folder, and unless it is finished `start` the workers of a course, or `hire` one for a table."""
    if is_remote(folder):
        raise ShoalError("a model is trained into a folder, not a URL: give a path that all nodes share")
    out, (course, record) = Path(folder).expanduser().resolve(), planned
    with claim(out):
        if (out / RECIPE).is_file():
            held = json.loads((out / RECIPE).read_bytes())
            if held.get("equation_rates") != record.get("equation_rates") and held["equation"] == record["equation"]:
                raise ShoalError(f"{out} was not trained on {held['equation']} as it is now: choose another --out")
            for key in (key for key in held if held[key] != record.get(key)):
                raise ShoalError(f"{out} was trained from another recipe ('{key}' differs): choose another --out")
        elif out.exists() and not (out.is_dir() and all(p.name == f"{RECIPE}.partial" for p in out.iterdir())):
            raise ShoalError(f"{out} exists and is not a training folder: choose another --out")
        if (out / DIVERGED).exists():
            raise ShoalError((out / DIVERGED).read_text())
        if not (out / CARD).exists():
            out.mkdir(exist_ok=True)
            write_atomically(out / RECIPE, json.dumps(record, indent=2).encode())
            if isinstance(course, Course):
                start(course, out, report)
            else:
                _fit(course, out, hire, report)


def _fit(course: TableCourse, out: Path, hire: Hire, report: Report) -> None:
    """The network is too small to gain from a second core. So one worker at a time takes it a stretch further."""
    from shoal.emulators.table.fitting import advance

    stretch = max(1, min(_STEPS_BETWEEN_CHECKPOINTS // course.steps_per_epoch, course.epochs // 4))
    with hire(0, Needs()) as workers:
        check_shared(out, workers)
        for until in (*range(stretch, course.epochs, stretch), course.epochs):
            ((step, loss, error),) = workers.map(partial(advance, course, out), [until])
            figures = {"loss": loss, "validation": error}
            report(Progress("training", step, course.epochs * course.steps_per_epoch, figures, course.equation or ""))
