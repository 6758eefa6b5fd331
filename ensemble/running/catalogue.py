"""The models and problems that can be named. Each is imported only when it is asked for."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Model
from shoal.core.problem import Problem, setting_names
from shoal.core.settings import check
from shoal.emulators.folder import read_folder
from shoal.physics.custom import CustomEquation
from shoal.reference.function.function import Function
from shoal.reference.function.imports import Import

PROBLEMS = {
    "burgers": "shoal.physics.burgers:Burgers",
    "heat": "shoal.physics.heat:Heat",
    "levee": "shoal.physics.levee:Levee",
}
# A model is named PROBLEM/NAME. Its dataclass has the field `problem`, and any others are its own settings.
SOLVERS = {
    "burgers/solver": "shoal.reference.burgers_solver:BurgersSolver",
    "heat/solver": "shoal.reference.heat_solver:HeatSolver",
    "burgers/fenics": "shoal.reference.fenics.model:FenicsSolver",
    "heat/fenics": "shoal.reference.fenics.model:FenicsSolver",
    "levee/solver": "shoal.reference.levee_solver:LeveeSolver",
}

Named = str | Path | Model | Callable[..., Any]

_IMPORT = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def shipped() -> dict[str, Path]:
    root = Path(str(files("shoal.emulators") / "shipped"))
    return {folder.relative_to(root).as_posix(): folder for folder in sorted(root.glob("*/*"))}


def names() -> list[str]:
    return sorted([*shipped(), *SOLVERS])


def is_import(name: object) -> bool:
    return isinstance(name, str) and bool(_IMPORT.fullmatch(name))


def is_model_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


def load_problem(name: str, settings: Mapping[str, Any], base: Path = Path()) -> Problem:
    if is_import(name):
        own, constants = _split(settings, {"components", "grid", "constants"})
        own["constants"] = sorted((dict(own.get("constants", ())) | constants).items())
        function = Import(name, base.absolute())
        return check(CustomEquation, own | {"name": name, "function": function, "source": function.source}, name)
    if name not in PROBLEMS:
        raise ShoalError(f"there is no problem '{name}': {suggestion(name, PROBLEMS)}")
    return cast(Problem, check(resolve_name(PROBLEMS[name]), settings, name))


def load_model(name: Named, settings: Mapping[str, Any], base: Path = Path()) -> Model:
    """A catalogue model, a folder or a model file under `base`, or a function. `settings` include its problem's."""
    if isinstance(name, Model):
        return with_settings(name, settings)
    if callable(name):
        return Function(getattr(name, "__name__", type(name).__name__), base.absolute(), name, settings)
    if _is_solver(name := str(name)):
        own, rest = _split(settings, {field.name for field in dataclasses.fields(_solver_class(name))} - {"problem"})
        return _solver(name, load_problem(name.split("/")[0], rest, base), own)
    if (folder := shipped().get(name, base / Path(name).expanduser())).is_dir():
        return _emulator(name, folder, settings, base)
    if is_model_file(base / Path(name).expanduser()):
        from shoal.ensemble.spec.model_file import load_simulator
        from shoal.reference.program.model import Untried

        return Untried(load_simulator(name, base), settings)
    if is_import(name):
        return Function(name, base.absolute(), None, settings)
    raise ShoalError(f"'{name}' is neither a model nor a model folder: {suggestion(name, names())}")


def load_reference(
    name: Named, settings: Mapping[str, Any], problem: Problem, base: Path = Path(), shared: Collection[str] = ()
) -> Model:
    """A second model for a problem that is already set. `settings` are its own; a function's constants carry over.

    One that is loaded already keeps its constants, and takes only those of the others that the study has `shared`.
    """
    if isinstance(name, str) and _is_solver(name) and name.startswith(f"{problem.name}/"):
        return _solver(name, problem, settings)
    carried = problem.keywords
    if isinstance(name, Model):
        carried = {key: value for key, value in carried.items() if key in shared and key not in name.problem.keywords}
    model = load_model(name, {**carried, **settings}, base)
    if (own := model.problem).is_free or own == problem:
        return model
    if own.name != problem.name:
        raise ShoalError(f"{model.name} solves {own.name}, not {problem.name}: name a model of that problem")
    return model.for_problem(problem)


def with_settings(model: Model, settings: Mapping[str, Any]) -> Model:
    """The model for its problem with these changes."""
    return model.for_problem(model.problem.with_settings(settings)) if settings else model


def problem_of(study: Mapping[str, Any]) -> Problem | None:
    """Of a stored study: the problem that has exactly its settings, and if several do, the one in its model's name."""
    names, settings = sorted(PROBLEMS, key=lambda name: not study["model"].startswith(f"{name}/")), study["problem"]
    kinds = (kind for name in names if set(setting_names(kind := resolve_name(PROBLEMS[name]))) == settings.keys())
    return next((check(kind, settings, "problem") for kind in kinds), None)


def _emulator(name: str, folder: Path, settings: Mapping[str, Any], base: Path) -> Model:
    kind, card, weights, residuals, equation_hash = read_folder(folder)
    own, rest = _split(settings, kind.own_settings)
    trained = load_problem(card.problem, card.settings, base) if card.problem else card.free_problem(name)
    if equation_hash not in (None, trained.equation_hash):
        raise ShoalError(f"{trained.name} has changed since {name} was trained on it: put it back, or train anew")
    for key in rest if trained.is_free else ():
        raise ShoalError(f"{name} was trained on a table, and has no setting '{key}': drop it")
    problem = load_problem(trained.name, card.settings | rest, base) if rest else trained
    return kind(name, problem, trained, card, weights, residuals, **own)


def _solver(name: str, problem: Problem, settings: Mapping[str, Any]) -> Model:
    return cast(Model, check(_solver_class(name), {**settings, "problem": problem}, name))


def _is_solver(name: str) -> bool:
    return name in SOLVERS or (name.endswith("/solver") and is_import(name.removesuffix("/solver")))


def _solver_class(name: str) -> Any:
    return resolve_name(SOLVERS.get(name, "shoal.reference.custom_solver:CustomSolver"))


def _split(settings: Mapping[str, Any], own: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    return {k: v for k, v in settings.items() if k in own}, {k: v for k, v in settings.items() if k not in own}
