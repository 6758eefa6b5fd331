"""The models and problems that can be named. Each is imported only when it is asked for."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem
from shoal.core.model import Model
from shoal.core.problem import Problem
from shoal.core.settings import check
from shoal.emulators.folder import SteppingCard, read_equation, read_folder
from shoal.emulators.regression.emulator import RegressionEmulator
from shoal.emulators.stepping.emulator import SteppingEmulator
from shoal.ensemble.running.function import Function
from shoal.physics.custom import CustomEquation
from shoal.physics.fields import FieldProblem
from shoal.reference.function.imports import Import

PROBLEMS = {
    "burgers": "shoal.physics.burgers:Burgers",
    "heat": "shoal.physics.heat:Heat",
    "levee": "shoal.physics.levee:Levee",
}
SOLVERS = {
    "burgers/solver": "shoal.reference.burgers_solver:BurgersSolver",
    "heat/solver": "shoal.reference.heat_solver:HeatSolver",
    "burgers/fenics": "shoal.reference.fenics.model:FenicsSolver",
    "heat/fenics": "shoal.reference.fenics.model:FenicsSolver",
    "levee/solver": "shoal.reference.levee_solver:LeveeSolver",
}
EMULATORS = (SteppingEmulator, RegressionEmulator)

Named = str | Path | Callable[..., Any]

_IMPORT = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def shipped() -> dict[str, Path]:
    root = Path(str(files("shoal.emulators") / "shipped"))
    return {folder.relative_to(root).as_posix(): folder for folder in sorted(root.glob("*/*"))}


def names() -> list[str]:
    return sorted([*shipped(), *SOLVERS])


def is_import(name: object) -> bool:
    return isinstance(name, str) and bool(_IMPORT.fullmatch(name))


def load_problem(name: str, settings: Mapping[str, Any], base: Path = Path()) -> Problem:
    if is_import(name):
        own, constants = _split(settings, {"components", "grid", "constants"})
        own["constants"] = sorted((dict(own.get("constants", ())) | constants).items())
        function = Import(name, base.absolute())
        return check(CustomEquation, own | {"name": name, "function": function, "source": function.source}, name)
    if name not in PROBLEMS:
        raise ShoalError(f"there is no problem '{name}': {suggestion(name, PROBLEMS)}")
    return cast(Problem, check(resolve_name(PROBLEMS[name]), settings, name))


def load_model(name: Named, settings: Mapping[str, Any], base: Path = Path()) -> Model | Function:
    """A catalogue model, a model folder under `base`, or a function. `settings` are its problem's and its own."""
    if callable(name):
        return Function(getattr(name, "__name__", type(name).__name__), base.absolute(), name, settings)
    name = str(name)
    if _is_solver(name):
        fields = {field.name for field in dataclasses.fields(_solver_class(name))}
        own, rest = _split(settings, fields - {"problem"})
        return _solver(name, load_problem(name.split("/")[0], rest, base), own)
    folder = shipped().get(name, base / Path(name).expanduser())
    if not folder.is_dir():
        if is_import(name):
            return Function(name, base.absolute(), None, settings)
        raise ShoalError(f"'{name}' is neither a model nor a model folder: {suggestion(name, names())}")
    card, weights, residuals = read_folder(folder)
    own, rest = _split(settings, set() if isinstance(card, SteppingCard) else {"route"})
    if not isinstance(card, SteppingCard) and card.problem is None:
        for key in rest:
            raise ShoalError(f"{name} was trained on a table, and has no setting '{key}': drop it")
        trained: Problem = FreeProblem.of(name, card.inputs, dict.fromkeys(card.outputs, ()))
        problem = trained
    else:
        trained = load_problem(str(card.problem), card.settings, base)
        problem = load_problem(str(card.problem), {**card.settings, **rest}, base) if rest else trained
    if isinstance(trained, CustomEquation) and read_equation(folder) not in (None, trained.rates_digest):
        raise ShoalError(f"{trained.name} has changed since {name} was trained on it: put it back, or train anew")
    if isinstance(card, SteppingCard):
        return SteppingEmulator(
            name, cast(FieldProblem, problem), cast(FieldProblem, trained), card, weights, residuals
        )
    return RegressionEmulator(name, problem, trained, card, weights, residuals, **own)


def load_reference(name: Named, settings: Mapping[str, Any], problem: Problem, base: Path) -> Model | Function:
    """A second model for a problem that is already set. `settings` are its own; a function's constants carry over."""
    settings = {**problem.constants, **settings} if isinstance(problem, FreeProblem) else settings
    if not callable(name) and _is_solver(str(name)) and str(name).startswith(f"{problem.name}/"):
        return _solver(str(name), problem, settings)
    model = load_model(name, settings, base)
    if isinstance(model, Function):
        return model
    if model.problem.name != problem.name:
        raise ShoalError(f"{model.name} solves {model.problem.name}, not {problem.name}: name a model of that problem")
    return dataclasses.replace(cast(Any, model), problem=problem)


def has_solver(problem: Problem) -> bool:
    return not isinstance(problem, FreeProblem)


def solver_for(problem: Problem, settings: Mapping[str, Any] | None = None) -> Model:
    """The problem's own solver: its emulators' teacher and fall-back."""
    return _solver(f"{problem.name}/solver", problem, settings or {})


def _solver(name: str, problem: Problem, settings: Mapping[str, Any]) -> Model:
    return cast(Model, check(_solver_class(name), {**settings, "problem": problem}, name))


def _is_solver(name: str) -> bool:
    return name in SOLVERS or (name.endswith("/solver") and is_import(name.removesuffix("/solver")))


def _solver_class(name: str) -> Any:
    return resolve_name(SOLVERS.get(name, "shoal.reference.custom_solver:CustomSolver"))


def _split(settings: Mapping[str, Any], own: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    return {k: v for k, v in settings.items() if k in own}, {k: v for k, v in settings.items() if k not in own}
