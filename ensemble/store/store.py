"""A whole store: its root attributes, where its groups lie, and steps that an interruption anywhere leaves sound."""

import itertools
import json
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from shoal.core.errors import ShoalError
from shoal.core.names import stored_name
from shoal.ensemble.store.identity import Identity, difference, short_hash
from shoal.ensemble.store.paths import is_remote, locate, move, remove, zarr_store

FORMAT = 1
# The group that a store is for. Its identity is in the root's attributes.
MEMBERS = "members"

_PACKAGES = ("shoal", "numpy", "numba", "torch", "xarray", "zarr")


@dataclass(frozen=True)
class Store:
    path: Path

    def attributes(self) -> dict[str, Any]:
        """The root's, or none if the place is free. Anything else there is refused."""
        path = self.path
        if not path.exists() or (path.is_dir() and all(p.match("zarr.*.partial") for p in path.iterdir())):
            return {}
        try:
            written_in = (held := self._metadata(""))["shoal_format"]
        except (OSError, ValueError, KeyError):
            raise ShoalError(f"{path} exists and is not a study's store: choose another --out") from None
        if written_in > FORMAT:
            raise ShoalError(f"{path} has store format {written_in}, and this Shoal knows {FORMAT}: upgrade Shoal")
        return held

    def find(self, name: str, identity: Identity) -> tuple[str, dict[str, Any]]:
        """The group that holds the runs of this identity, or that would if they were set aside, and its attributes.

        Nothing is written. Members of another identity are refused.
        """
        if name != MEMBERS:
            aside = f"{name}_{short_hash(identity)}"
            home = name if self._metadata(name).get("hash") == short_hash(identity) else aside
            return home, self._metadata(home)
        if "study" not in (held := self.attributes()):
            return name, {}
        before = {key: held["study"].get(key) for key in identity} | {"model": held["model_hash"]}
        if change := difference(before, identity):
            change = change.replace("population:", "members of a Latin hypercube:")
            change = change.replace("model: they differ", "model: they differ, or their versions do")
            raise ShoalError(f"{self.path} holds a different study ({change}): choose another --out")
        return name, held

    def bring_forward(self, name: str, home: str, outdated: bool, attributes: dict[str, Any]) -> None:
        """Make `name` the group that `find` gave. Other runs there are set aside, in case the study returns to them."""
        self._create()
        if outdated:
            self._move_aside(home, f"{name}_outdated")
        if home != name:
            if held := self._metadata(name):
                move(self.path / name, self.path / f"{name}_{held['hash']}")
            if self._metadata(home):
                remove(self.path / name)
                move(self.path / home, self.path / name)
        if not self._metadata(name):
            zarr.create_group(zarr_store(self.path), path=name, attributes=attributes, overwrite=True)

    def set_members_aside(self) -> None:
        """Make room for those of another model. The study goes last, so that none are ever taken for another's."""
        for name in (name for name in (MEMBERS, "moments") if (self.path / name).exists()):
            self._move_aside(name, f"{name}_emulated")
        del self._root().attrs["study"]

    def _move_aside(self, name: str, prefix: str) -> None:
        places = (self.path / f"{prefix}{number}" for number in itertools.count(1))
        move(self.path / name, next(place for place in places if not place.exists()))

    def is_finished(self, description: Identity) -> bool:
        held = self.attributes()
        return bool(held.get("complete")) and not difference(held["study"], description)

    def begin(self, attributes: dict[str, Any]) -> None:
        """The store stops being complete before its statistics go."""
        self._create()
        versions = {package: version(package) for package in _PACKAGES}
        self._root().update_attributes({"complete": False, **attributes, "versions": versions})
        if (self.path / "statistics").exists():
            remove(self.path / "outdated.partial")
            move(self.path / "statistics", self.path / "outdated.partial")
        self._sweep()

    def finish(self, statistics: xr.Dataset) -> None:
        self.write("statistics", statistics)
        self._root().update_attributes({"complete": True})

    def write(self, name: str, results: xr.Dataset) -> None:
        """The group appears whole, by a rename."""
        draft = self.path / f"{name}.partial"
        escape_names(results).to_zarr(zarr_store(draft), mode="w", consolidated=False, zarr_format=3)
        remove(self.path / name)
        move(draft, self.path / name)
        self._sweep()

    def open(self) -> xr.DataTree:
        return xr.open_datatree(zarr_store(self.path), engine="zarr", consolidated=False)

    def check_space(self, needed: float, advice: str) -> None:
        path = self.path
        free = math.inf if is_remote(path) else shutil.disk_usage(path if path.exists() else path.parent).free
        if needed > free:
            raise ShoalError(
                f"{path} needs {needed / 1e9:,.3g} GB more and its disk has {free / 1e9:,.3g} GB free: "
                f"{advice}ask for fewer members or times, or choose another disk"
            )

    def _create(self) -> None:
        if not self.attributes():
            zarr.create_group(zarr_store(self.path), attributes={"shoal_format": FORMAT, "complete": False})

    def _sweep(self) -> None:
        """Remove the drafts of writers that were killed."""
        for leftover in list(self.path.rglob("*.partial")):
            remove(leftover)

    def _root(self) -> zarr.Group:
        return zarr.open_group(zarr_store(self.path), mode="r+")

    def _metadata(self, group: str) -> dict[str, Any]:
        file = self.path / group / "zarr.json" if group else self.path / "zarr.json"
        return dict(json.loads(file.read_bytes())["attributes"]) if file.is_file() else {}


def recall(place: str | Path) -> dict[str, Any]:
    """What the trials of a store's functions have shown, if there is a store."""
    store = Store(locate(place))
    with suppress(Exception):  # what is wrong with the place is told once it is locked
        return dict(store.attributes()["functions"])
    return {}


def open_study(place: str | Path | xr.DataTree, *, finished: bool = True) -> xr.DataTree:
    if isinstance(place, xr.DataTree):
        return place
    store = Store(locate(place))
    if not (store.path / "zarr.json").is_file():
        raise ShoalError(f"{place} is not a study's store: give the --out of `shoal run`")
    if not (store.attributes()["complete"] if finished else (store.path / MEMBERS / "status").exists()):
        raise ShoalError(f"{place} is not finished: run its study again, which resumes it")
    return store.open()


def escape_names(content: xr.Dataset) -> xr.Dataset:
    """With the names that Zarr and NetCDF can hold."""
    names = {name: stored_name(str(name)) for name in (*content.variables, *content.dims)}
    return content.rename({name: stored for name, stored in names.items() if name != stored})
