"""What every set of points can do, and those that are picked rather than drawn."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from shoal.core.model import count_of, member_key, rows_of
from shoal.core.problem import Arrays


class Axis(NamedTuple):
    """A dimension along which each member is evaluated several times, and the inputs that differ along it."""

    name: str
    length: int
    inputs: frozenset[str]


class Points(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def axes(self) -> tuple[Axis, ...]: ...

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        """Those of consecutive `members`, `batch` at a time."""

    def identity(self) -> dict[str, Any]:
        """All that fixes a member, as JSON values."""


def member_inputs(points: Points, index: int = 0) -> Arrays:
    """Those of one member, as a batch of one."""
    return next(points.inputs(range(index, index + 1), 1))


def digest(values: np.ndarray) -> str:
    return hashlib.sha256(f"{values.dtype}{values.shape}".encode() + values.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of the members of other points."""

    source: Points
    chosen: np.ndarray

    @property
    def count(self) -> int:
        return len(self.chosen)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.source.axes

    def identity(self) -> dict[str, Any]:
        return self.source.identity() | {"chosen": digest(self.chosen)}

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        for start in members[::batch]:
            indices = self.chosen[start : min(start + batch, members.stop)].tolist()
            singles = [member_inputs(self.source, index) for index in indices]
            yield {name: np.concatenate([single[name] for single in singles]) for name in singles[0]}


@dataclass(frozen=True, eq=False)
class Appended:
    """Inputs that a method chooses as it goes. They join those of the same group, where each is known by its values."""

    values: Arrays
    axes: tuple[Axis, ...] = ()

    @property
    def count(self) -> int:
        return count_of(self.values)

    def identity(self) -> dict[str, Any]:
        return {"inputs": {name: [values.dtype.name, *values.shape[1:]] for name, values in self.values.items()}}

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        return (rows_of(self.values, slice(start, min(start + batch, members.stop))) for start in members[::batch])

    def joined_to(self, held: Arrays, run: np.ndarray) -> tuple["Appended", np.ndarray]:
        """All the points of a group that has `held` these and `run` some of them, and the rows of ours among them.

        A new point takes a row that was never run, or else one more.
        """
        known: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(run)[::-1].tolist():
            known.setdefault(member_key(held, row), []).append(row)
        free = itertools.chain(np.flatnonzero(~run).tolist(), itertools.count(len(run)))
        matches = (known.get(member_key(self.values, row)) for row in range(self.count))
        rows = np.array([match.pop() if match else next(free) for match in matches])
        joined = {}
        for name, values in self.values.items():
            joined[name] = np.zeros((max(len(run), rows.max() + 1), *values.shape[1:]), values.dtype)
            joined[name][: len(run)], joined[name][rows] = held[name], values
        return Appended(joined, self.axes), rows
