"""Shoal: uncertain inputs in, statistics out. Importing it loads neither torch nor Ray."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal.physics.errors import ShoalError
from shoal.physics.progress import Progress, Report, silent

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import xarray as xr

    from shoal.emulators.devices import DeviceChoice
    from shoal.ensemble.documents import Source
    from shoal.ensemble.prediction import Predictor
    from shoal.ensemble.workers import Workers

__all__ = ["Progress", "ShoalError", "explain", "load", "pool", "run", "train"]


def load(model: str | Path, /, **settings: Any) -> Predictor:
    """A model by name, or from a folder written by `train`. Keywords set its problem: `viscosity`, `grid`."""
    from shoal.ensemble.catalogue import load_model
    from shoal.ensemble.prediction import Predictor

    return Predictor(load_model(str(model), settings))


def run(
    study: Source,
    out: str | Path,
    *,
    workers: int | Workers | None = None,
    device: DeviceChoice = "auto",
    address: str | None = None,
    progress: Report = silent,
) -> xr.DataTree:
    """Run, resume or extend a study, given as a YAML file or a dict, into the Zarr store `out`.

    `workers` is a number of Ray actors, 0 for no Ray, or a `pool`. By default a small study runs in
    this process, and a large one on an embedded Ray, or on the cluster at `address`.
    """
    from shoal.cluster.placement import hire
    from shoal.ensemble.run import run_study
    from shoal.ensemble.study import plan_study

    plan = plan_study(study)
    placed = partial(hire, uses_gpu=plan.model.uses_gpu, workers=workers, device=device, address=address)
    return run_study(plan, Path(out), placed, progress)


def pool(
    workers: int | None = None, *, device: DeviceChoice = "auto", address: str | None = None
) -> AbstractContextManager[Workers]:
    """Ray actors that stay warm between studies: `with shoal.pool(8) as p: shoal.run(..., workers=p)`."""
    from shoal.cluster.placement import hire

    return hire(float("inf"), uses_gpu=True, workers=workers, device=device, address=address)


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
    from shoal.cluster.placement import start_training
    from shoal.ensemble.recipe import run_recipe

    run_recipe(recipe, Path(out), partial(start_training, workers=workers, device=device, address=address), progress)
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
    from shoal.ensemble import explanation

    return explanation.explain(load(model, **settings).model, initial, point, component)
