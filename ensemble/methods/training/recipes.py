"""Training any kind of recipe into a folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError
from shoal.core.files import write_atomically
from shoal.core.progress import Report, silent
from shoal.core.settings import check
from shoal.emulators.folder import CARD, DIVERGED, RECIPE
from shoal.ensemble.methods.training.regression import RegressionRecipe
from shoal.ensemble.methods.training.stepping import SteppingRecipe
from shoal.ensemble.spec.documents import Source, load, where
from shoal.ensemble.spec.recipe import Launcher, Recipe, Training
from shoal.ensemble.store.identity import difference
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.paths import is_remote, remove

# By the `kind` of its network. Any other is taken to step in time.
RECIPES: dict[str, type[Recipe]] = {"scinet": RegressionRecipe}


def recipe_kind(document: Mapping[str, Any]) -> type[Recipe]:
    network = document.get("network")
    return RECIPES.get(str(network.get("kind")) if isinstance(network, Mapping) else "", SteppingRecipe)


def plan_recipe(source: Source, report: Report = silent) -> Training:
    document, base = load(source, "recipe")
    return check(recipe_kind(document), document, where(source, "recipe")).plan(base, report)


def run_recipe(training: Training, folder: str | Path, launcher: Launcher, report: Report) -> None:
    """Check the folder, and train unless it is finished."""
    if is_remote(folder):
        raise ShoalError("a model is trained into a folder, not a URL: give a path that all nodes share")
    out, record = Path(folder).expanduser().resolve(), json.dumps(training.record, indent=2)
    with lock_output(out):
        if (out / RECIPE).is_file():
            if change := difference(json.loads((out / RECIPE).read_bytes()), json.loads(record)):
                raise ShoalError(f"{out} was trained from another recipe or equation ({change}): choose another --out")
        elif out.exists() and not (out.is_dir() and all(p.match(f"{RECIPE}*.partial") for p in out.iterdir())):
            raise ShoalError(f"{out} exists and is not a training folder: choose another --out")
        if (out / DIVERGED).exists():
            raise ShoalError((out / DIVERGED).read_text())
        if not (out / CARD).exists():
            write_atomically(out / RECIPE, record.encode())
            training.run(launcher, out, report)
            for leftover in list(out.glob("*.partial")):
                remove(leftover)
