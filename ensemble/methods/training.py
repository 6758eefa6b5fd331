"""Training either kind of recipe into a folder."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shoal.core.errors import ShoalError
from shoal.core.model import Needs
from shoal.core.progress import Progress, Report, silent
from shoal.core.settings import check
from shoal.emulators.folder import CARD, DIVERGED, RECIPE, write_atomically
from shoal.emulators.regression.config import RegressionConfig
from shoal.emulators.stepping.training.config import TrainingConfig
from shoal.ensemble.methods.regression import TableRecipe, plan_table_course, table_record
from shoal.ensemble.methods.stepping import Recipe, plan_course, recipe_record
from shoal.ensemble.running.session import StartWorkers, check_shared
from shoal.ensemble.spec.documents import Source, load, where
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.paths import is_remote

_STEPS_BETWEEN_CHECKPOINTS = 2000


class Planned(NamedTuple):
    config: TrainingConfig | RegressionConfig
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
    return Planned(config := plan_course(recipe, base), recipe_record(recipe, config))


def run_recipe(
    planned: Planned,
    folder: str | Path,
    start: Callable[[TrainingConfig, Path, Report], None],
    start_workers: StartWorkers,
    report: Report,
) -> None:
    """Check the folder, and train unless it is finished."""
    if is_remote(folder):
        raise ShoalError("a model is trained into a folder, not a URL: give a path that all nodes share")
    out, (config, record) = Path(folder).expanduser().resolve(), planned
    with lock_output(out):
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
            if isinstance(config, TrainingConfig):
                start(config, out, report)
            else:
                _fit(config, out, start_workers, report)


def _fit(config: RegressionConfig, out: Path, start_workers: StartWorkers, report: Report) -> None:
    """The network is too small to gain from a second core. So one worker at a time takes it a stretch further."""
    from shoal.emulators.regression.fitting import advance

    stretch = max(1, min(_STEPS_BETWEEN_CHECKPOINTS // config.steps_per_epoch, config.epochs // 4))
    with start_workers(0, Needs()) as workers:
        check_shared(out, workers)
        for until in (*range(stretch, config.epochs, stretch), config.epochs):
            ((step, loss, error),) = workers.map(partial(advance, config, out), [until])
            figures = {"loss": loss, "validation": error}
            report(Progress("training", step, config.epochs * config.steps_per_epoch, figures, config.equation or ""))
