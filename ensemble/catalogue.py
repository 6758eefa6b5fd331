"""The models and problems that can be named. Each is imported only when it is asked for."""

import dataclasses
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shoal.emulators.emulator import Emulator
from shoal.emulators.folder import read_folder
from shoal.physics.errors import ShoalError, suggestion
from shoal.physics.model import Model
from shoal.physics.problem import FieldProblem, Problem
from shoal.physics.settings import check

PROBLEMS = {
    "burgers": "shoal.physics.burgers:Burgers",
    "heat": "shoal.physics.heat:Heat",
}
SOLVERS = {
    "burgers/solver": "shoal.reference.burgers_solver:BurgersSolver",
    "heat/solver": "shoal.reference.heat_solver:HeatSolver",
}


def shipped() -> dict[str, Path]:
    root = Path(str(files("shoal.emulators") / "shipped"))
    return {folder.relative_to(root).as_posix(): folder for folder in sorted(root.glob("*/*"))}


def names() -> list[str]:
    return sorted([*shipped(), *SOLVERS])


def load_problem(name: str, settings: Mapping[str, Any]) -> FieldProblem:
    if name not in PROBLEMS:
        raise ShoalError(f"there is no problem '{name}': {suggestion(name, PROBLEMS)}")
    return check(resolve_name(PROBLEMS[name]), settings, name)


def load_model(name: str, settings: Mapping[str, Any], base: Path = Path()) -> Model:
    """A catalogue model, or the model in a folder under `base`. `settings` are its problem's and its own."""
    if name in SOLVERS:
        own = {field.name for field in dataclasses.fields(resolve_name(SOLVERS[name]))} - {"problem"}
        problem = load_problem(name.split("/")[0], {k: v for k, v in settings.items() if k not in own})
        return _solver(name, problem, {k: v for k, v in settings.items() if k in own})
    folder = shipped().get(name, base / Path(name).expanduser())
    if not folder.is_dir():
        raise ShoalError(f"'{name}' is neither a model nor a model folder: {suggestion(name, names())}")
    card, weights = read_folder(folder)
    trained = load_problem(card.problem, card.settings)
    return Emulator(name, load_problem(card.problem, {**card.settings, **settings}), trained, card, weights)


def solver_for(problem: Problem, settings: Mapping[str, Any] | None = None) -> Model:
    """The problem's own solver: its emulators' teacher and fall-back."""
    return _solver(f"{problem.name}/solver", problem, settings or {})


def _solver(name: str, problem: Problem, settings: Mapping[str, Any]) -> Model:
    return check(resolve_name(SOLVERS[name]), {**settings, "problem": problem}, name)
