"""Saltelli's scheme, in which each row is evaluated as A, as B, and as A with one input from B."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shoal.core.problem import Arrays
from shoal.ensemble.sampling.draws import Draws, Stream, generator, sobol
from shoal.ensemble.sampling.points import Axis, member_inputs

# Row i is of replicate i % `REPLICATES`.
REPLICATES = 16


# Past this many random numbers, a Sobol sequence gains nothing.
_WIDEST_SOBOL = 64


@dataclass(frozen=True)
class Variants:
    draws: Draws
    count: int

    @cached_property
    def _lists(self) -> dict[tuple[int, int], list[str]]:
        """Inputs that are listed side by side are one input, by their stride and length."""
        lists: dict[tuple[int, int], list[str]] = {}
        for name, listed in sorted(self.draws.listed.items()):
            if len(listed.values) > 1:
                lists.setdefault((listed.stride, len(listed.values)), []).append(name)
        return lists

    @cached_property
    def _group_of(self) -> dict[str, str]:
        """Correlated inputs are one input too, as the indices need inputs that are independent."""
        joined = {name: "+".join(copula.names) for copula in self.draws.copulas for name in copula.names}
        return {name: joined.get(name, name) for name in self.draws.distributions}

    @property
    def names(self) -> list[str]:
        """Those of the inputs and of the groups, such as `a+b`."""
        return [*dict.fromkeys(self._group_of.values()), *map("+".join, self._lists.values())]

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        """The inputs behind each of the `names`."""
        drawn = dict.fromkeys(self._group_of.values())
        joined = (tuple(name for name, group in self._group_of.items() if group == key) for key in drawn)
        return [*joined, *map(tuple, self._lists.values())]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        inputs = frozenset(member_inputs(self.draws))
        return (Axis("variant", 2 + len(self.names), inputs), *self.draws.axes)

    def identity(self) -> dict[str, Any]:
        return {key: self.draws.identity()[key] for key in ("inputs", "seed", "designs")}

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        widths = [d.dimension for d in self.draws.distributions.values()] + [1] * len(self._lists)
        seed, width = self.draws.seed, sum(widths)
        if width <= _WIDEST_SOBOL:
            points = sobol(seed, Stream.SENSITIVITY, REPLICATES, 2 * width, members)
        else:
            points = np.array([generator(seed, Stream.SENSITIVITY, row).random(2 * width) for row in members])
        names, groups = self.names, [*self._group_of.values(), *map("+".join, self._lists.values())]
        owners = np.repeat([names.index(group) for group in groups], widths)
        from_b = np.concatenate([[owners < 0, owners >= 0], owners == np.arange(len(names))[:, np.newaxis]])
        for start in range(0, len(members), batch):
            a, b = np.split(points[start : start + batch, np.newaxis], 2, axis=2)
            uniforms = np.where(from_b, b, a).reshape(-1, width)
            places = np.zeros(len(uniforms), int)
            for (stride, length), column in zip(self._lists, uniforms.T[self.draws.dimension :], strict=True):
                places += stride * (length * column).astype(int)
            inputs = self.draws.cross(self.draws.realise(self.draws.transform(uniforms) | {"": places}))
            yield {name: values.reshape(len(a), -1, *values.shape[1:]) for name, values in inputs.items()}
