"""Beginning, continuing and completing a store, so that an interruption anywhere loses nothing."""

import hashlib
import json
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from pydantic import TypeAdapter

from shoal.core.errors import ShoalError
from shoal.core.model import Status
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.running.catalogue import has_solver
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reuse import find_change
from shoal.ensemble.store.group import Store, escape_names, shard_size, stored_status
from shoal.ensemble.store.paths import is_remote, move, remove, zarr_store
from shoal.reference.function.model import Profile

FORMAT = 1
_PACKAGES = ("shoal", "numpy", "numba", "torch", "xarray", "zarr")
# A function of this many seconds per member is not tried again when its study is.
_WORTH_REMEMBERING = 0.01


def inspect(path: Path, setup: Setup) -> Store:
    """The members that `setup` would fill at `path`. Nothing is written; anything else there is refused."""
    held, plan = attributes(path), setup.plan
    if held is None:
        return Store(path, "members", plan, shard_size(plan), {n: list(plan.thresholds(n)) for n in plan.summarised})
    store = Store(path, "members", plan, held["shard_size"], held["counted_thresholds"])
    _check_continues(store, setup.identity(), held)
    fallbacks = [(study.get("correct_with") or {}).get("hash") for study in (held["study"], setup.description())]
    if len(set(fallbacks)) > 1:
        check_no_fallbacks(store)
    if change := find_change(store):
        raise ShoalError(f"{path} holds members of an earlier {plan.model.name} ({change}): choose another --out")
    return store


def check_no_fallbacks(members: Store) -> None:
    """For a study whose `correct_with` has changed."""
    if not has_solver(members.plan.model.problem) and (members.status() == Status.REROUTED_TO_SOLVER).any():
        raise ShoalError(f"{members.path} has members that fell back on another 'correct_with': choose another --out")


def sibling(path: Path, group: str, plan: Plan) -> Store:
    """A further group of members. Nothing is written."""
    held = _metadata(home := _home(path, group, plan))
    shard = held.get("shard_size") or shard_size(plan)
    return Store(
        path, group, plan, shard, {}, outdated=bool(held and find_change(Store(path, home.name, plan, shard, {})))
    )


def is_complete(path: Path, setup: Setup) -> bool:
    """Of a store that `inspect` has accepted."""
    held = attributes(path)
    return held is not None and held["complete"] and held["study"] == setup.description()


def begin(store: Store, setup: Setup) -> None:
    root = {
        "shoal_format": FORMAT,
        "complete": False,
        "study": setup.description(),
        "sizing": setup.sizing,
        "functions": {key: asdict(p) for key, p in setup.profiles.items() if p.seconds >= _WORTH_REMEMBERING},
        "model_hash": setup.model.fingerprint,
        "shard_size": store.shard,
        "counted_thresholds": store.counted,
        "versions": {package: version(package) for package in _PACKAGES},
    }
    if attributes(store.path) is None:
        zarr.create_group(zarr_store(store.path), attributes=root)
    _root(store.path).update_attributes(root)
    if (store.path / "statistics").exists():
        remove(store.path / "outdated.partial")
        move(store.path / "statistics", store.path / "outdated.partial")
    sweep(store.path)
    _reopen_last_shard(store)
    store.lay_out()


def begin_sibling(store: Store) -> None:
    """Runs that no longer fit the study are set aside under their hash, and brought back if it returns to them."""
    place, home = store.path / store.group, _home(store.path, store.group, store.plan)
    if store.outdated:
        move(
            home, next(aside for n in count(1) if not (aside := home.with_name(f"{store.group}_outdated{n}")).exists())
        )
        home = _home(store.path, store.group, store.plan)
    if home != place:
        if held := _metadata(place):
            move(place, store.path / f"{store.group}_{held['hash']}")
        if _metadata(home):
            remove(place)
            move(home, place)
    described = {"hash": _hash(store.plan), "model": store.plan.model.name, "shard_size": store.shard}
    if not _metadata(place):
        zarr.create_group(zarr_store(store.path), path=store.group, attributes=described, overwrite=True)
    _reopen_last_shard(store)
    store.lay_out(shrink=False)


def write_group(path: Path, name: str, content: xr.Dataset) -> None:
    """The group appears whole, by a rename."""
    draft = path / f"{name}.partial"
    escape_names(content).to_zarr(zarr_store(draft), mode="w", consolidated=False, zarr_format=3)
    remove(path / name)
    move(draft, path / name)


def finish(path: Path, statistics: xr.Dataset) -> None:
    write_group(path, "statistics", statistics)
    sweep(path)
    _root(path).update_attributes({"complete": True})


def sweep(path: Path) -> None:
    """Remove the drafts of writers that were killed."""
    for leftover in list(path.rglob("*.partial")):
        remove(leftover)


def known_profiles(path: Path) -> dict[str, Profile]:
    """Of the functions that have run into the store at `path`, if there is one."""
    with suppress(Exception):  # what is wrong with the place is told once it is claimed
        return TypeAdapter(dict[str, Profile]).validate_python(_metadata(path)["functions"])
    return {}


def attributes(path: Path) -> dict[str, Any] | None:
    """The root attributes of the study at `path`, or None if the place is free."""
    if not path.exists() or (path.is_dir() and all(p.match("zarr.*.partial") for p in path.iterdir())):
        return None
    try:
        held = _metadata(path)
        written_in = held["shoal_format"]
    except (OSError, ValueError, KeyError):
        raise ShoalError(f"{path} exists and is not a study's store: choose another --out") from None
    if written_in > FORMAT:
        raise ShoalError(f"{path} has store format {written_in}, and this Shoal knows {FORMAT}: upgrade Shoal")
    return held


def check_space(work: Sequence[tuple[Store, int]]) -> None:
    """For each group and its number of pending members."""
    path, needed = work[0][0].path, sum(pending / store.shard * store.shard_bytes() for store, pending in work)
    free = math.inf if is_remote(path) else shutil.disk_usage(path if path.exists() else path.parent).free
    if needed > free:
        lighter = "set 'keep: quantities', " if work[0][0].plan.keep == "fields" else ""
        raise ShoalError(
            f"{path} needs {needed / 1e9:,.3g} GB more and its disk has {free / 1e9:,.3g} GB free: "
            f"{lighter}ask for fewer members or times, or choose another disk"
        )


def pending_siblings(store: Store) -> int:
    """The members of a sibling group that are still to be run, wherever its finished ones lie."""
    status = stored_status(store.path, _home(store.path, store.group, store.plan).name)[: store.plan.points.count]
    answered = np.isin(status, (Status.ANSWERED, Status.REROUTED_TO_SOLVER))
    return store.plan.points.count - (0 if store.outdated else int(answered.sum()))


def _root(path: Path) -> zarr.Group:
    return zarr.open_group(zarr_store(path), mode="r+")


def _metadata(group: Path) -> dict[str, Any]:
    return dict(json.loads((group / "zarr.json").read_bytes())["attributes"]) if (group / "zarr.json").is_file() else {}


def _hash(plan: Plan) -> str:
    return hashlib.sha256(json.dumps(plan.identity(), sort_keys=True).encode()).hexdigest()[:16]


def _home(path: Path, group: str, plan: Plan) -> Path:
    """Where the runs of `plan` lie, or would be set aside."""
    return path / (group if _metadata(path / group).get("hash") == _hash(plan) else f"{group}_{_hash(plan)}")


def _check_continues(store: Store, identity: dict[str, Any], held: dict[str, Any]) -> None:
    before = held["study"] | {"model": held["model_hash"]}
    for key, value in identity.items():
        if before.get(key) != value:
            plain = key not in ("model", "inputs", "designs")
            change = f"{before.get(key)} there, {value} here" if plain else "they differ"
            key = "members of a Latin hypercube" if key == "population" else key
            raise ShoalError(f"{store.path} holds a different study ({key}: {change}): choose another --out")
    for name, counted in store.counted.items():
        for threshold in sorted(set(store.plan.thresholds(name)) - set(counted)):
            raise ShoalError(
                f"{store.path} kept no fields, so it cannot count {name} > {threshold:g}: choose another --out"
            )
    finished = np.flatnonzero(stored_status(store.path, store.group) != Status.PENDING)
    if len(finished) and finished[-1] >= store.plan.points.count:
        raise ShoalError(
            f"{store.path} already holds more members: ask for {finished[-1] + 1} or more, or choose another --out"
        )


def _reopen_last_shard(store: Store) -> None:
    """A part-filled shard that is about to grow becomes pending, as its moments will be replaced."""
    held = len(stored_status(store.path, store.group))
    if store.plan.summarised and held % store.shard and held < store.plan.points.count:
        status = zarr.open_array(zarr_store(store.path), path=f"{store.group}/status", mode="r+")
        status[held - held % store.shard :] = Status.PENDING
