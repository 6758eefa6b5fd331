"""A group of members in a store: its arrays, and the writing and reading of shards. See docs/store.md."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr
import zarr
from zarr.errors import ContainsArrayError

from shoal.core.files import write_atomically
from shoal.core.model import STATUS_FLAGS, Status, UserCode, has_answer
from shoal.core.names import given_name, stored_name
from shoal.core.problem import Arrays, Variable, dimension_attributes, member_bytes
from shoal.ensemble.store.identity import short_hash
from shoal.ensemble.store.paths import zarr_store

# Field quantiles read one block of points across all members, so a shard's frames are cut into strips.
# Zarr's time goes by the chunk, so the strips of a small shard are longer.
_STRIP_POINTS, _CHUNK_VALUES = 256, 2**15
# The records of files that users' functions have read lie in an array's folder, where Zarr looks for no members.
_RECORDS = "status/files"


@dataclass(frozen=True)
class Group:
    """`count` members, of which each `shard` has one file for each variable, and one writer.

    The `kept` variables are stored for each member. Of the `summarised` ones, only each shard's moments are, with the
    counts above the thresholds that are `counted`.
    """

    path: Path
    name: str
    count: int
    shard: int
    coordinates: Arrays
    kept: Mapping[str, Variable]
    summarised: Mapping[str, Variable]
    counted: Mapping[str, list[float]]

    @property
    def starts(self) -> np.ndarray:
        return np.arange(0, self.count, self.shard)

    def members(self, index: int) -> range:
        return range(index * self.shard, min((index + 1) * self.shard, self.count))

    def bytes_each(self) -> float:
        moments = sum(8 * math.prod(self.moments_shape(name)) for name in self.summarised)
        return 1 + member_bytes(self.kept, self.coordinates) + moments / self.shard

    def moments_shape(self, name: str) -> tuple[int, ...]:
        """Two rows come before the counts above thresholds, and three after. The first release stored none after."""
        return (5 + len(self.counted[name]), *self.summarised[name].shape(self.coordinates))

    def lay_out(self, shrink: bool) -> None:
        """Create or resize every array. It can be repeated after an interruption at any point."""
        root, held = zarr.open_group(zarr_store(self.path), mode="r+"), len(stored_status(self.path, self.name))
        members, count = root.require_group(self.name), self.count if shrink else max(self.count, held)
        if self.summarised and held % self.shard and held < count:  # the last shard's moments are about to be replaced
            cast(zarr.Array, members["status"])[held - held % self.shard :] = Status.PENDING
        for dim, units in sorted(dimension_attributes(self.kept).items()):
            labels = self.coordinates[dim]
            dtype = str if labels.dtype == object else labels.dtype
            _require(members, dim, labels.shape, [dim], dtype=dtype, attributes=units)[:] = labels
        for name, variable in self.kept.items():
            shape, attributes = variable.shape(self.coordinates), variable.attributes
            layout: dict[str, Any] = {"dtype": variable.dtype, "fill_value": 0 if variable.is_flag else np.nan}
            layout |= {"dtype": str, "fill_value": ""} if variable.is_text else {}
            layout |= _chunking(self.shard, variable, shape)
            _require(members, name, (count, *shape), ["member", *variable.dims], attributes=attributes, **layout)
        for name, variable in self.summarised.items():
            shape, dims = self.moments_shape(name), ["shard", f"{name}_moment", *variable.dims]
            layout = {"dtype": "float64", "fill_value": np.nan, "chunks": (1, *shape)}
            _require(root.require_group("moments"), name, (len(self.starts), *shape), dims, **layout)
        if reasons := self._reasons():
            reasons.resize((count,))
        layout = {"dtype": "int8", "fill_value": int(Status.PENDING), "chunks": (self.shard,)}
        _require(members, "status", (count,), ["member"], attributes=STATUS_FLAGS, **layout)

    def status(self) -> np.ndarray:
        """That of each of the `count` members, whatever the store holds so far."""
        stored = stored_status(self.path, self.name)[: self.count]
        return np.pad(stored, (0, self.count - len(stored)), constant_values=Status.PENDING)

    def unanswered(self) -> np.ndarray:
        """Which members are to be run: those that are pending or have failed. Moments need their whole shards."""
        wanted = ~has_answer(self.status())
        return (
            np.logical_or.reduceat(wanted, self.starts).repeat(self.shard)[: self.count] if self.summarised else wanted
        )

    def write(self, index: int, values: Arrays, moments: Arrays) -> None:
        """The status comes last, as it is the shard's only mark of completion."""
        rows = self._rows(index)
        for name in self.kept:
            self._arrays[name][rows] = values[name]
        if reasons := self._reasons(create="reason" in values):
            reasons[rows] = values.get("reason", "")
        for name, table in moments.items():
            self._arrays[name][index] = table
        self._arrays["status"][rows] = values["status"]

    def read(self, index: int) -> Arrays:
        held = {name: np.asarray(self._arrays[name][self._rows(index)]) for name in (*self.kept, "status")}
        return held | ({"reason": np.array(reasons[self._rows(index)], object)} if (reasons := self._reasons()) else {})

    def read_moments(self, name: str, index: int, thresholds: tuple[float, ...]) -> np.ndarray:
        rows = [0, 1, *(2 + self.counted[name].index(threshold) for threshold in thresholds), -3, -2, -1]
        return cast(np.ndarray, self._arrays[name][index])[rows]

    def read_strips(self, name: str, index: int) -> Iterator[np.ndarray]:
        """A field's (member, cell) chunks in a shard's file. Zarr would take five times as long, to join them.

        By Zarr's sharding format, the file ends with each chunk's offset and length, and then a checksum of those.
        """
        array = self._arrays[name]
        file = (self.path / array.path / array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))).read_bytes()
        strips = math.prod(array.shape[1:]) // math.prod(array.chunks[1:])
        for offset, length in np.frombuffer(file[-4 - 16 * strips : -4], "<u8").reshape(-1, 2):
            strip = np.frombuffer(file, array.dtype, length // array.dtype.itemsize, offset)
            yield strip.reshape(self.shard, -1)[: len(self.members(index))]

    def open(self) -> xr.Dataset:
        """The members, read as they are used."""
        members = xr.open_zarr(zarr_store(self.path), group=self.name, chunks=None, consolidated=False)
        members = members.rename({name: given_name(name) for name in members.variables if "%" in str(name)})
        return members.isel(member=slice(self.count))

    def reasons(self, members: np.ndarray) -> list[str]:
        return np.asarray(reasons.oindex[members]).tolist() if len(members) and (reasons := self._reasons()) else []

    def note_files(self, code: UserCode) -> None:
        """Equal records, as those of most shards are, share one file."""
        record = {"function": code.fingerprint, "files": dict(code.files)}
        if not (path := self.path / self.name / _RECORDS / f"{short_hash(record)}.json").exists():
            write_atomically(path, json.dumps(record, sort_keys=True).encode())

    def _rows(self, index: int) -> slice:
        return slice(self.members(index).start, self.members(index).stop)

    def _reasons(self, create: bool = False) -> zarr.Array | None:
        """The first worker that needs the array makes it. As a coordinate, it keeps out of arithmetic on the group."""
        if (self.path / self.name / "reason" / "zarr.json").exists():
            return self._array(f"{self.name}/reason")
        if not create:
            return None
        group, shape = zarr.open_group(zarr_store(self.path), path=self.name, mode="r+"), self._arrays["status"].shape
        with suppress(ContainsArrayError):
            layout = {"dtype": str, "chunks": (self.shard,), "attributes": {"coordinates": "reason"}}
            _require(group, "reason", shape, ["member"], **layout)
        return self._reasons()

    @cached_property
    def _arrays(self) -> dict[str, zarr.Array]:
        homes = dict.fromkeys((*self.kept, "status"), self.name) | dict.fromkeys(self.summarised, "moments")
        return {name: self._array(f"{home}/{stored_name(name)}") for name, home in homes.items()}

    def _array(self, path: str) -> zarr.Array:
        array = zarr.open_array(zarr_store(self.path), path=path, mode="r+", zarr_format=3)
        return array.with_config({"write_empty_chunks": True})  # which spares comparing each with the fill value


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


def _chunking(shard: int, variable: Variable, shape: tuple[int, ...]) -> dict[str, Any]:
    if not variable.is_field:
        return {"chunks": (shard, *shape)}
    *leading, height, width = shape
    points = max(_STRIP_POINTS, _CHUNK_VALUES // shard)
    rows = max(r for r in range(1, height + 1) if height % r == 0 and (r == 1 or r * width <= points))
    return {"shards": (shard, *shape), "chunks": (shard, *[1] * len(leading), rows, width)}


def _require(group: zarr.Group, name: str, shape: tuple[int, ...], dims: list[str], **layout: Any) -> zarr.Array:
    # Floating-point fields barely compress, and plain bytes make the size of a store known beforehand.
    if (name := stored_name(name)) not in group:
        return group.create_array(
            name, shape=shape, dimension_names=[*map(stored_name, dims)], compressors=None, **layout
        )
    array = cast(zarr.Array, group[name])
    if array.shape != shape:
        array.resize(shape)
    return array
