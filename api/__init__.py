"""Shoal: uncertain inputs in, statistics out. Importing it loads neither torch nor Ray."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal.core.errors import ShoalError
from shoal.core.progress import Progress, Report

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import pandas as pd
    import xarray as xr

    from shoal.cluster.jobs import Job
    from shoal.emulators.devices import DeviceChoice
    from shoal.ensemble.report.page import Page
    from shoal.ensemble.running.catalogue import Named
    from shoal.ensemble.running.prediction import Predictor
    from shoal.ensemble.running.workers import Workers
    from shoal.ensemble.spec.documents import Source

__all__ = [
    "Progress",
    "ShoalError",
    "explain",
    "job",
    "load",
    "pool",
    "rank",
    "report",
    "run",
    "submit",
    "train",
    "validate",
]


def __getattr__(name: str) -> str:
    """`__version__` is looked up when it is asked for, as that slows the import down."""
    if name != "__version__":
        raise AttributeError(f"module 'shoal' has no attribute '{name}'")
    from importlib.metadata import version

    return version("shoal")


def load(model: Named | Predictor, /, **settings: Any) -> Predictor:
    """A model that can `predict`, and that `run`, `validate` and `correct_with` take.

    Args:
        model: A name from `shoal models`, a folder written by `train`, or a function.
        settings: Those of its problem, such as `viscosity` and `grid`, or a function's constant keywords.
    """
    from shoal.ensemble.running.catalogue import load_model
    from shoal.ensemble.running.prediction import Predictor

    return Predictor(load_model(_unwrapped(model), settings))


def run(
    study: Source,
    out: str | Path | None = None,
    *,
    workers: int | Workers | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report | None = None,
) -> xr.DataTree:
    """Run, resume or extend a study, and return its store.

    Args:
        study: A YAML file or a dict.
        out: The path or URL of its Zarr store. Without one, a small study is returned in memory and not kept.
        workers: A number of Ray actors, 0 for no Ray, or a `pool`. By default a small study runs in this process,
            and a large one on an embedded Ray.
        device: `auto`, `cpu` or `cuda`.
        address: That of a Ray cluster to run on.
        progress: A function that is called with each `Progress`. By default, bars show in a terminal or a notebook.
    """
    from shoal.cluster.placement import Placement
    from shoal.core.journal import keeping
    from shoal.ensemble.methods.study import load_study, run_study
    from shoal.ensemble.running.shard import trial_journal
    from shoal.ensemble.store.store import recall
    from shoal.notebook import shown
    from shoal.scratch import in_session

    with shown(progress) as report:
        with keeping(trial_journal(out)):
            setup = load_study(_with_models(study), {} if out is None else recall(out), report)
        placement = Placement(workers, device, address)
        return in_session(lambda session: run_study(session, setup), placement, out, report, setup.study.max_failed)


def validate(
    model: Named | Predictor,
    against: Named | Predictor,
    out: str | Path | None = None,
    *,
    members: int | None = None,
    study: Source | None = None,
    ranks: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | Workers | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report | None = None,
) -> xr.DataTree:
    """Run both models on the same members, and measure the difference.

    Args:
        model: The model to judge: whatever `load` takes or returns.
        against: The reference.
        out: A store, which keeps the reference's solves for any further model that is validated into it.
        members: How many to run, if not the study's.
        study: A YAML file or a dict, whose problem, inputs, design, seed and times are used.
        ranks: The reference's MPI ranks.
        settings: The reference's own.
        workers, device, address, progress: As for `run`.
    """
    from shoal.cluster.placement import Placement
    from shoal.core.journal import keeping
    from shoal.ensemble.methods.validation import load_validation, run_validation
    from shoal.ensemble.running.shard import trial_journal
    from shoal.ensemble.store.store import recall
    from shoal.notebook import shown
    from shoal.scratch import in_session

    own = dict(settings or {}) | ({} if ranks is None else {"ranks": ranks})
    with shown(progress) as report:
        memory = {} if out is None else recall(out)
        with keeping(trial_journal(out)):
            validation = load_validation(_unwrapped(model), _unwrapped(against), study, members, own, memory, report)
        placement = Placement(workers, device, address)
        return in_session(lambda session: run_validation(session, validation), placement, out, report, max_failed=1)


def _unwrapped(given: Any) -> Any:
    """The model in what `load` and `train` return. Anything else stays as it is."""
    from shoal.ensemble.running.prediction import Predictor

    return given.model if isinstance(given, Predictor) else given


def _with_models(section: Any) -> Any:
    """A study, with a model wherever it names one by what `load` or `train` returned."""
    from shoal.ensemble.spec.references import MODEL_KEYS

    if isinstance(section, list | tuple):
        return [_with_models(item) for item in section]
    if not isinstance(section, Mapping):
        return _unwrapped(section)
    return {key: _with_models(value) if key in MODEL_KEYS else value for key, value in section.items()}


def rank(store: str | Path | xr.DataTree, by: str | None = None, *, descending: bool = False) -> pd.DataFrame:
    """A finished study's quantities as a table, with its designs ranked by a column such as `d_star_q0.95`."""
    from shoal.ensemble.report.summary import ranking
    from shoal.ensemble.store.store import open_study

    return ranking(open_study(store), by, descending)


def report(store: str | Path | xr.DataTree, out: str | Path | None = None) -> Page:
    """A finished study as one self-contained HTML page, which a notebook shows inline.

    Args:
        store: The study's store, or what `run` returned.
        out: A file to write the page to. The page also has the text `html`, and the method `save`.
    """
    from shoal.ensemble.report.page import Page, render_report, write_report
    from shoal.ensemble.store.store import open_study

    tree = open_study(store)
    return Page(render_report(tree)) if out is None else write_report(tree, Path(out))


def submit(
    source: Source,
    out: str | Path,
    *,
    address: str | None = None,
    workers: int | None = None,
    device: DeviceChoice = "auto",
) -> Job:
    """Start a study, a recipe or a validation on the cluster whose dashboard is at `address`, with the files it names.

    The job has the methods `status`, `logs`, `wait`, `cancel` and `fetch`.
    """
    from shoal.cluster import jobs

    return jobs.submit(source, out, address, workers, device)


def job(name: str, address: str | None = None) -> Job:
    """A job that was submitted earlier."""
    from shoal.cluster.jobs import Job

    return Job.find(name, address)


def pool(
    workers: int | None = None, *, device: DeviceChoice = "auto", address: str | None = None
) -> AbstractContextManager[Workers]:
    """Ray actors that stay warm between studies: `with shoal.pool(8) as p: shoal.run(..., workers=p)`."""
    from shoal.cluster.placement import Placement
    from shoal.core.model import Needs

    return Placement(workers, device, address).start_workers(float("inf"), Needs(gpu=True))


def train(
    recipe: Source,
    out: str | Path,
    *,
    workers: int | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report | None = None,
) -> Predictor:
    """Train, or resume training, an emulator into the folder `out`, on Ray workers (0 for no Ray)."""
    from shoal.cluster.placement import Placement
    from shoal.ensemble.methods.training.recipes import plan_recipe, run_recipe
    from shoal.ensemble.spec.recipe import Launcher
    from shoal.notebook import shown

    with shown(progress) as own:
        training, placement = plan_recipe(recipe, own), Placement(workers, device, address)
        with placement.monitored(own) as report:
            run_recipe(training, out, Launcher(placement.train_in_group, placement.start_one_worker), report)
    return load(Path(out).absolute())


def explain(
    model: str | Path,
    initial: Any = None,
    /,
    *,
    point: tuple[float, float] = (0.5, 0.5),
    component: str = "u",
    **settings: Any,
) -> xr.Dataset:
    """DeepLIFT scores and the effective stencil of an FNO or a ResNet at one point, for a given or a drawn state."""
    from shoal.ensemble.methods import explanation

    return explanation.explain(load(model, **settings).model, initial, point, component)
