"""The Zarr store of a study: its arrays, and the writing and reading of shards. See docs/store.md."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr
import zarr
from zarr.errors import ContainsArrayError

from shoal.core.free_problem import given_name, stored_name
from shoal.core.model import STATUS_FLAGS, Status, UserCode
from shoal.core.problem import Arrays, Variable
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.io.inputs import member_bytes
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.prediction import LAUNCHES
from shoal.ensemble.store.paths import write_file, zarr_store

# Zarr holds several copies of a shard while it writes it.
_SHARD_BYTES = 32e6
_SHARD_SECONDS = 30.0
# A shard is also small enough to give this many, unless its writing would then outweigh its work.
_SPREAD = 32
_LEAST_SECONDS = 0.1
# Field quantiles read one block of points across all members, so a shard's frames are cut into strips.
# Zarr's time goes by the chunk, so the strips of a small shard are longer.
_STRIP_POINTS, _CHUNK_VALUES = 256, 2**15
# The records of files that users' functions have read lie in an array's folder, where Zarr looks for no members.
_RECORDS = "status/files"


def shard_size(plan: Plan) -> int:
    """Members per shard, from the study alone."""
    cost, least = plan.cost, max(_LEAST_SECONDS, LAUNCHES * plan.model.needs.overhead)
    largest = min(_SHARD_BYTES / member_bytes(plan.kept, plan.coordinates), max(_SHARD_SECONDS, least) / cost)
    spread = max(math.ceil(plan.points.count / _SPREAD), least / cost)
    return max(1, int(min(largest, spread)))


@dataclass(frozen=True)
class Store:
    """One group of members in the store at `path`."""

    path: Path
    group: str
    plan: Plan
    shard: int
    # The thresholds that each summarised field's moments count, which a later study may use a part of.
    counted: dict[str, list[float]]
    # Whether the members that it holds so far are those of an earlier version of a user's function.
    outdated: bool = False

    @property
    def shards(self) -> int:
        return math.ceil(self.plan.points.count / self.shard)

    @property
    def starts(self) -> np.ndarray:
        return np.arange(self.shards) * self.shard

    def members(self, index: int) -> range:
        return range(index * self.shard, min((index + 1) * self.shard, self.plan.points.count))

    def shard_bytes(self) -> int:
        coordinates = self.plan.coordinates
        summaries = (
            8 * (2 + len(self.counted[name])) * math.prod(variable.shape(coordinates))
            for name, variable in self.plan.summarised.items()
        )
        return self.shard * (1 + member_bytes(self.plan.kept, coordinates)) + sum(summaries)

    def lay_out(self, shrink: bool = True) -> None:
        """Create or resize every array. It can be repeated after an interruption at any point."""
        root = zarr.open_group(zarr_store(self.path), mode="r+")
        count, coordinates = self.plan.points.count, self.plan.coordinates
        count = count if shrink else max(count, len(stored_status(self.path, self.group)))
        members = root.require_group(self.group)
        for dim in sorted({dim for variable in self.plan.kept.values() for dim in variable.dims}):
            labels = coordinates[dim]
            _require(members, dim, labels.shape, dtype=labels.dtype, dimension_names=[dim])[:] = labels
        for name, variable in self.plan.kept.items():
            shape = variable.shape(coordinates)
            _require(
                members,
                name,
                (count, *shape),
                dtype=variable.dtype,
                fill_value=0 if variable.is_flag else np.nan,
                dimension_names=["member", *variable.dims],
                attributes={"long_name": variable.description},
                **_chunking(self.shard, variable, shape),
            )
        for name, variable in self.plan.summarised.items():
            shape = (2 + len(self.counted[name]), *variable.shape(coordinates))
            _require(
                root.require_group("moments"),
                name,
                (self.shards, *shape),
                dtype="float64",
                fill_value=np.nan,
                chunks=(1, *shape),
                dimension_names=["shard", f"{name}_moment", *variable.dims],
            )
        if "reason" in members:
            cast(zarr.Array, members["reason"]).resize((count,))
        _require(
            members,
            "status",
            (count,),
            dtype="int8",
            fill_value=int(Status.PENDING),
            chunks=(self.shard,),
            dimension_names=["member"],
            attributes=STATUS_FLAGS,
        )

    def status(self) -> np.ndarray:
        """The status of each of the study's members, whatever the store holds so far."""
        status = np.full(self.plan.points.count, Status.PENDING, np.int8)
        stored = stored_status(self.path, self.group)[: len(status)]
        status[: len(stored)] = stored
        return status

    def unanswered(self) -> np.ndarray:
        """Which members are to be run: those that are pending or have failed. Moments need their whole shards."""
        status = self.status()
        wanted = (status == Status.PENDING) | (status == Status.FAILED)
        if self.plan.summarised:
            return np.logical_or.reduceat(wanted, self.starts).repeat(self.shard)[: len(wanted)]
        return wanted

    def read(self, index: int, names: Sequence[str]) -> Arrays:
        members = self.members(index)
        rows, reasons = slice(members.start, members.stop), self._reasons()
        held = {name: np.asarray(self._arrays[f"{self.group}/{name}"][rows]) for name in names}
        return held | ({"reason": np.asarray(reasons[rows]).astype(object)} if reasons else {})

    def reasons(self, most: int) -> list[str]:
        """Of the first members that failed."""
        failed = np.flatnonzero(self.status() == Status.FAILED)[:most]
        return np.asarray(reasons.oindex[failed]).tolist() if len(failed) and (reasons := self._reasons()) else []

    def _reasons(self, create: bool = False) -> zarr.Array | None:
        """The first worker that needs the array makes it. As a coordinate, it keeps out of arithmetic on the group."""
        place: dict[str, Any] = {"store": zarr_store(self.path), "path": f"{self.group}/reason"}
        if (self.path / self.group / "reason" / "zarr.json").exists():
            return zarr.open_array(**place, mode="r+")
        if not create:
            return None
        shape, attributes = self._arrays[f"{self.group}/status"].shape, {"coordinates": "reason"}
        with suppress(ContainsArrayError):
            zarr.create_array(
                place["store"],
                name=place["path"],
                shape=shape,
                dtype=str,
                chunks=(self.shard,),
                dimension_names=["member"],
                attributes=dict(attributes),
            )
        return self._reasons()

    def note_files(self, code: UserCode) -> None:
        """Equal records, as those of most shards are, share one file."""
        record = json.dumps({"function": code.fingerprint, "files": dict(code.files)}, sort_keys=True).encode()
        path = self.path / self.group / _RECORDS / f"{hashlib.sha256(record).hexdigest()[:16]}.json"
        if not path.exists():
            write_file(path, record)

    def write(self, index: int, kept: Arrays, moments: dict[str, Moments], status: np.ndarray) -> None:
        members = self.members(index)
        rows = slice(members.start, members.stop)
        for name in self.plan.kept:
            self._arrays[f"{self.group}/{name}"][rows] = kept[name]
        if reasons := self._reasons(create="reason" in kept):
            reasons[rows] = kept.get("reason", "")
        for name, summary in moments.items():
            self._arrays[f"moments/{name}"][index] = summary.table
        self._arrays[f"{self.group}/status"][rows] = status

    def open(self) -> xr.Dataset:
        """The group's members, read as they are used."""
        members = xr.open_zarr(zarr_store(self.path), group=self.group, chunks=None, consolidated=False)
        members = members.rename({name: given_name(name) for name in members.variables if "%" in str(name)})
        return members.isel(member=slice(self.plan.points.count))

    def read_moments(self, name: str, index: int, count: int) -> Moments:
        """Those of the `count` members of a shard that have not failed, for the study's own thresholds."""
        thresholds, members = self.plan.thresholds(name), self.members(index)
        if name in self.plan.summarised:
            rows = [0, 1, *(2 + self.counted[name].index(threshold) for threshold in thresholds)]
            return Moments(count, cast(np.ndarray, self._arrays[f"moments/{name}"][index])[rows])
        tables = []
        for strip in self._strips(name, index):
            moments = Moments.empty(strip.shape[1:], thresholds)
            moments.add(strip[: len(members)], thresholds)
            tables.append(moments.table)
        return Moments(count, np.hstack(tables).reshape(-1, *self.plan.kept[name].shape(self.plan.coordinates)))

    def _strips(self, name: str, index: int) -> Iterator[np.ndarray]:
        """A field's (member, cell) chunks in a shard's file. Zarr would take five times as long, to join them.

        By Zarr's sharding format, the file ends with each chunk's offset and length, and then a checksum of those.
        """
        array = self._arrays[f"{self.group}/{name}"]
        file = (self.path / array.path / array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))).read_bytes()
        strips = math.prod(array.shape[1:]) // math.prod(array.chunks[1:])
        for offset, length in np.frombuffer(file[-4 - 16 * strips : -4], "<u8").reshape(-1, 2):
            yield np.frombuffer(file, array.dtype, length // array.dtype.itemsize, offset).reshape(self.shard, -1)

    @cached_property
    def _arrays(self) -> dict[str, zarr.Array]:
        paths = [(self.group, name) for name in (*self.plan.kept, "status")]
        paths += [("moments", name) for name in self.plan.summarised]
        store = zarr_store(self.path)
        # Writing empty chunks spares comparing each with the fill value.
        return {
            f"{group}/{name}": zarr.open_array(
                store, path=f"{group}/{stored_name(name)}", mode="r+", zarr_format=3
            ).with_config({"write_empty_chunks": True})
            for group, name in paths
        }


def stored_status(path: Path, group: str) -> np.ndarray:
    if not (path / group / "status" / "zarr.json").exists():
        return np.empty(0, np.int8)
    return np.asarray(zarr.open_array(zarr_store(path), path=f"{group}/status", mode="r")[:])


def files_read(path: Path, group: str) -> dict[str, list[tuple[str, str]]]:
    """By each function's fingerprint, the names and hashes of the files that it has read and never written."""
    records = [json.loads(file.read_bytes()) for file in (path / group / _RECORDS).glob("*.json")]
    written = {name for record in records for name, digest in record["files"].items() if digest is None}
    found: dict[str, set[tuple[str, str]]] = {}
    for record in records:
        found.setdefault(record["function"], set()).update(p for p in record["files"].items() if p[0] not in written)
    return {function: sorted(read) for function, read in found.items()}


def escape_names(content: xr.Dataset) -> xr.Dataset:
    """With the names that Zarr and NetCDF can hold."""
    names = {name: stored_name(str(name)) for name in (*content.variables, *content.dims)}
    return content.rename({name: stored for name, stored in names.items() if name != stored})


def open_store(path: Path) -> xr.DataTree:
    return xr.open_datatree(zarr_store(path), engine="zarr", consolidated=False)


def _chunking(shard: int, variable: Variable, shape: tuple[int, ...]) -> dict[str, Any]:
    if not variable.is_field:
        return {"chunks": (shard, *shape)}
    *leading, height, width = shape
    points = max(_STRIP_POINTS, _CHUNK_VALUES // shard)
    rows = max(r for r in range(1, height + 1) if height % r == 0 and (r == 1 or r * width <= points))
    return {"shards": (shard, *shape), "chunks": (shard, *[1] * len(leading), rows, width)}


def _require(group: zarr.Group, name: str, shape: tuple[int, ...], **layout: Any) -> zarr.Array:
    # Floating-point fields barely compress, and plain bytes make the size of a store known beforehand.
    name, layout["dimension_names"] = stored_name(name), list(map(stored_name, layout["dimension_names"]))
    if name not in group:
        return group.create_array(name, shape=shape, compressors=None, **layout)
    array = cast(zarr.Array, group[name])
    if array.shape != shape:
        array.resize(shape)
    return array
