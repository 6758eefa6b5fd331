"""A model and the members to run through it: all that a worker needs."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Status, explain_failures
from shoal.core.problem import Arrays, Variable, member_bytes, settings_of
from shoal.ensemble.running.workers import LAUNCHES, batch_size
from shoal.ensemble.running.wrappers import Across
from shoal.ensemble.sampling.points import Points, member_inputs

_LARGEST_MEMBER = 2**30
# Zarr holds several copies of a shard while it writes it.
_SHARD_BYTES, _SHARD_SECONDS = 32e6, 30.0
# A shard is also small enough to give this many, unless its writing would then outweigh its work.
_SPREAD, _LEAST_SECONDS = 32, 0.1


@dataclass(frozen=True)
class Plan:
    """`keep` says which fields are stored for each member: all, none, or the outputs.

    With `exceedance`, even an empty one, the fields that are not kept have their moments stored.
    """

    model: Model
    points: Points
    times: tuple[float, ...]
    keep: Literal["fields", "quantities", "outputs"]
    exceedance: Mapping[str, tuple[float, ...]] | None = None

    @cached_property
    def crossed(self) -> Model:
        """The model that takes whole members, with all their designs and variants."""
        model = self.model
        for axis in reversed(self.points.axes):
            model = Across(model, axis)
        return model

    @property
    def cost(self) -> float:
        return self.crossed.cost(self.times)

    @property
    def runs_each(self) -> int:
        """Of the model, for one member."""
        return math.prod(axis.length for axis in self.points.axes)

    @property
    def bytes(self) -> int:
        """Of one member in memory."""
        return member_bytes({**self.inputs, **self.outputs}, self.coordinates)

    @cached_property
    def outputs(self) -> Mapping[str, Variable]:
        return self.crossed.outputs(self.times)

    @property
    def measured(self) -> dict[str, Variable]:
        """The outputs that have statistics."""
        return {name: variable for name, variable in self.outputs.items() if not variable.is_flag}

    @property
    def inputs(self) -> dict[str, Variable]:
        return self._layout[0]

    @property
    def coordinates(self) -> Arrays:
        return self._layout[1]

    @cached_property
    def kept(self) -> dict[str, Variable]:
        """The variables stored for each member."""
        whole = {"fields": {*self.inputs, *self.outputs}, "outputs": set(self.outputs), "quantities": set()}[self.keep]
        return {name: v for name, v in {**self.inputs, **self.outputs}.items() if name in whole or not v.is_field}

    @property
    def summarised(self) -> dict[str, Variable]:
        """The outputs of which only each shard's moments are stored."""
        return {n: v for n, v in self.outputs.items() if n not in self.kept and self.exceedance is not None}

    def batch_size(self, device: Device) -> int:
        return batch_size(self.cost, self.bytes, self.model.needs, device)

    def shard_size(self) -> int:
        """Members per shard, from the plan alone."""
        least = max(_LEAST_SECONDS, LAUNCHES * self.model.needs.overhead)
        largest = min(_SHARD_BYTES / member_bytes(self.kept, self.coordinates), max(_SHARD_SECONDS, least) / self.cost)
        return max(1, int(min(largest, max(math.ceil(self.points.count / _SPREAD), least / self.cost))))

    def check_size(self) -> None:
        for name in (n for n, v in self.model.outputs(self.times).items() if v.is_field and not v.has_grid):
            raise ShoalError(f"'{name}' is a field, which needs two dimensions of a grid: make it a quantity")
        if self.bytes > _LARGEST_MEMBER:
            across = " and ".join(f"{axis.length:,} {axis.name}s" for axis in self.points.axes) or "all its outputs"
            raise ShoalError(
                f"one member, with {across}, takes {self.bytes / 1e9:,.1f} GB, over the limit of 1: "
                "ask for fewer of those or fewer times, or split the study"
            )

    def thresholds(self, name: str) -> tuple[float, ...]:
        return tuple(sorted(set((self.exceedance or {}).get(name, ()))))

    def evaluate(self, inputs: Arrays, device: Device) -> Arrays:
        """A member that lacks an output in one of its designs or variants lacks it in all."""
        outputs = self.crossed.evaluate(inputs, self.times, device)
        failed = np.flatnonzero(outputs["status"] == Status.FAILED)
        for name in self.measured if self.points.axes and len(failed) else ():
            outputs[name][failed[np.isnan(outputs[name][failed]).reshape(len(failed), -1).any(axis=1)]] = np.nan
        return explain_failures(self.crossed, inputs, outputs)

    def identity(self) -> dict[str, Any]:
        """All that a member depends on, and what is kept of it."""
        return {
            "model": self.model.fingerprint,
            "problem": settings_of(self.model.problem),
            **self.points.identity(),
            "times": list(self.times),
            "keep": self.keep,
        }

    @cached_property
    def _layout(self) -> tuple[dict[str, Variable], Arrays]:
        """The inputs have the types, and the free lengths, of the first member's."""
        problem, inputs = self.model.problem, {}
        coordinates = problem.coordinates(self.times) | {axis.name: np.arange(axis.length) for axis in self.points.axes}
        for name, values in member_inputs(self.points).items():
            declared = problem.inputs.get(name, Variable((), "float64", name.replace("_", " ")))
            dims = (*(axis.name for axis in self.points.axes if name in axis.inputs), *declared.dims)
            inputs[name] = dataclasses.replace(declared, dims=dims, dtype=str(values.dtype))
            coordinates = {dim: np.arange(size) for dim, size in zip(dims, values.shape[1:], strict=True)} | coordinates
        return inputs, coordinates
