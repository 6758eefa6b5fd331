"""Shoal: uncertain inputs in, statistics out. Importing it loads neither torch nor Ray."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal.core.errors import ShoalError
from shoal.core.progress import Progress, Report, silent

if TYPE_CHECKING:
    from collections.abc import Mapping
    from contextlib import AbstractContextManager

    import pandas as pd
    import xarray as xr

    from shoal.cluster.jobs import Job
    from shoal.emulators.devices import DeviceChoice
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


def load(model: Named, /, **settings: Any) -> Predictor:
    """A model by name, a folder written by `train`, or a function. Keywords set its problem: `viscosity`, `grid`."""
    from shoal.ensemble.running.catalogue import load_model
    from shoal.ensemble.running.prediction import Predictor

    return Predictor(load_model(model, settings))


def run(
    study: Source,
    out: str | Path,
    *,
    workers: int | Workers | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report = silent,
) -> xr.DataTree:
    """Run, resume or extend a study, given as a YAML file or a dict, into the Zarr store at a path or URL.

    `workers` is a number of Ray actors, 0 for no Ray, or a `pool`. By default a small study runs in
    this process, and a large one on an embedded Ray, or on the cluster at `address`.
    """
    from shoal.cluster.placement import Placement
    from shoal.ensemble.methods.study import load_study, run_study
    from shoal.ensemble.store.store import recall

    setup = load_study(study, recall(out), progress)
    with Placement(workers, device, address).session(out, progress, setup.study.max_failed) as session:
        return run_study(session, setup)


def validate(
    model: Named,
    against: Named,
    out: str | Path,
    *,
    members: int | None = None,
    study: Source | None = None,
    ranks: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | Workers | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report = silent,
) -> xr.DataTree:
    """Run both models on the same members, and measure the difference. `ranks` and `settings` are the reference's.

    The store `out` keeps the reference's solves, for any further model that is validated into it.
    """
    from shoal.cluster.placement import Placement
    from shoal.ensemble.methods.validation import load_validation, run_validation
    from shoal.ensemble.store.store import recall

    own = dict(settings or {}) | ({} if ranks is None else {"ranks": ranks})
    validation = load_validation(model, against, study, members, own, recall(out), progress)
    with Placement(workers, device, address).session(out, progress, max_failed=1) as session:
        return run_validation(session, validation)


def rank(store: str | Path | xr.DataTree, by: str | None = None, *, descending: bool = False) -> pd.DataFrame:
    """A finished study's quantities as a table, with its designs ranked by a column such as `d_star_q0.95`."""
    from shoal.ensemble.report.summary import ranking
    from shoal.ensemble.store.store import open_study

    return ranking(open_study(store), by, descending)


def report(store: str | Path | xr.DataTree, out: str | Path) -> None:
    """Write a finished study as one self-contained HTML page."""
    from shoal.ensemble.report.page import write_report
    from shoal.ensemble.store.store import open_study

    write_report(open_study(store), Path(out))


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
    progress: Report = silent,
) -> Predictor:
    """Train, or resume training, an emulator into the folder `out`, on Ray workers (0 for no Ray)."""
    from shoal.cluster.placement import Placement
    from shoal.ensemble.methods.training import plan_recipe, run_recipe
    from shoal.ensemble.spec.recipe import Launcher

    training, placement = plan_recipe(recipe, progress), Placement(workers, device, address)
    with placement.monitored(progress) as report:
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
