"""Beginning, continuing and completing a store, so that an interruption anywhere loses nothing."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from shoal.ensemble.store import DurableStore, Store, shard_size, stored_status
from shoal.ensemble.study import Plan
from shoal.physics.errors import ShoalError
from shoal.physics.model import Status

FORMAT = 1
_PACKAGES = ("shoal", "numpy", "numba", "torch", "xarray", "zarr")


def inspect(path: Path, plan: Plan) -> Store:
    """The store that `plan` would fill at `path`. Nothing is written; anything else there is refused."""
    held = _attributes(path)
    if held is None:
        counted = {name: list(plan.thresholds(name)) for name in plan.summarised}
        store = Store(path, plan, shard_size(plan), counted)
    else:
        store = Store(path, plan, held["shard_size"], held["counted_thresholds"])
        _check_continues(store, held)
    _check_space(store)
    return store


def is_complete(store: Store) -> bool:
    held = _attributes(store.path)
    return held is not None and held["complete"] and held["study"] == store.plan.description()


def begin(store: Store) -> None:
    plan = store.plan
    attributes = {
        "shoal_format": FORMAT,
        "complete": False,
        "study": plan.description(),
        "model_hash": plan.model.fingerprint,
        "shard_size": store.shard,
        "counted_thresholds": store.counted,
        "versions": {package: version(package) for package in _PACKAGES},
    }
    if _attributes(store.path) is None:
        zarr.create_group(DurableStore(store.path), attributes=attributes)
    _root(store).update_attributes(attributes)
    if (store.path / "statistics").exists():
        (store.path / "statistics").rename(store.path / "outdated.partial")
    for leftover in list(store.path.rglob("*.partial")):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)
    _reopen_last_shard(store)
    store.lay_out()


def finish(store: Store, statistics: xr.Dataset) -> None:
    """The statistics appear whole, by a rename, and only then is the store complete."""
    draft = store.path / "statistics.partial"
    statistics.to_zarr(DurableStore(draft), mode="w", consolidated=False, zarr_format=3)
    draft.rename(store.path / "statistics")
    _root(store).update_attributes({"complete": True})


def _root(store: Store) -> zarr.Group:
    return zarr.open_group(DurableStore(store.path), mode="r+")


def _attributes(path: Path) -> dict[str, Any] | None:
    """The root attributes of the study at `path`, or None if the place is free."""
    if not path.exists() or (path.is_dir() and all(p.match("zarr.*.partial") for p in path.iterdir())):
        return None
    try:
        attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
        written_in = attributes["shoal_format"]
    except (OSError, ValueError, KeyError):
        raise ShoalError(f"{path} exists and is not a study's store: choose another --out") from None
    if written_in > FORMAT:
        raise ShoalError(f"{path} has store format {written_in}, and this Shoal knows {FORMAT}: upgrade Shoal")
    return dict(attributes)


def _check_continues(store: Store, held: dict[str, Any]) -> None:
    before = held["study"] | {"model": held["model_hash"]}
    for key, value in store.plan.identity().items():
        if before[key] != value:
            change = f"{before[key]} there, {value} here" if key not in ("model", "inputs") else "they differ"
            raise ShoalError(f"{store.path} holds a different study ({key}: {change}): choose another --out")
    for name, counted in store.counted.items():
        for threshold in sorted(set(store.plan.thresholds(name)) - set(counted)):
            raise ShoalError(
                f"{store.path} kept no fields, so it cannot count {name} > {threshold:g}: choose another --out"
            )
    finished = np.flatnonzero(stored_status(store.path) != Status.PENDING)
    if len(finished) and finished[-1] >= store.plan.study.members:
        raise ShoalError(
            f"{store.path} already holds more members: ask for {finished[-1] + 1} or more, or choose another --out"
        )


def _check_space(store: Store) -> None:
    needed = len(store.pending()) * store.shard_bytes()
    free = shutil.disk_usage(store.path.parent if not store.path.exists() else store.path).free
    if needed > free:
        lighter = "set 'keep: quantities', " if store.plan.study.keep == "fields" else ""
        raise ShoalError(
            f"{store.path} needs {needed / 1e9:,.3g} GB more and its disk has {free / 1e9:,.3g} GB free: "
            f"{lighter}ask for fewer members or times, or choose another disk"
        )


def _reopen_last_shard(store: Store) -> None:
    """A part-filled shard that is about to grow becomes pending, as its moments will be replaced."""
    held = len(stored_status(store.path))
    if held % store.shard and held != store.plan.study.members:
        status = zarr.open_array(DurableStore(store.path), path="members/status", mode="r+")
        status[held - held % store.shard :] = Status.PENDING
