"""Sobol indices by Saltelli's scheme, in which each row is evaluated as A, as B, and as A with one input from B."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays
from shoal.ensemble.estimators.statistics import student
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.sampling.draws import Axis, Draws, Stream, generator, member_inputs, sobol

REPLICATES = 16
ROWS = tuple(f"sobol_{order}{end}" for order in ("first", "total") for end in ("", "_low", "_high"))

# By default there are as many rows as this time and space allow, within these limits.
_SECONDS, _BYTES, _FEWEST, _MOST = 60.0, 5e8, 256, 16384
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

    @property
    def names(self) -> list[str]:
        return [*self.draws.distributions, *map("+".join, self._lists.values())]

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
        owners = np.repeat(np.arange(len(widths)), widths)
        from_b = np.concatenate([[owners < 0, owners >= 0], owners == np.arange(len(widths))[:, np.newaxis]])
        for start in range(0, len(members), batch):
            a, b = np.split(points[start : start + batch, np.newaxis], 2, axis=2)
            uniforms = np.where(from_b, b, a).reshape(-1, width)
            places = np.zeros(len(uniforms), int)
            for (stride, length), column in zip(self._lists, uniforms.T[self.draws.dimension :], strict=True):
                places += stride * (length * column).astype(int)
            inputs = self.draws.cross(self.draws.realise(self.draws.transform(uniforms) | {"": places}))
            yield {name: values.reshape(len(a), -1, *values.shape[1:]) for name, values in inputs.items()}


def sensitivity_plan(members: Plan, draws: Draws, rows: int | None) -> Plan:
    plan = replace(members, points=Variants(draws, 1), keep="outputs")
    if not Variants(draws, 1).names:
        raise ShoalError("sensitivity needs an uncertain input: give one a distribution")
    plan.check_size()
    affordable = 2 ** math.floor(math.log2(min(_SECONDS / plan.cost, _BYTES / plan.bytes)))
    return replace(plan, points=Variants(draws, rows or min(max(affordable, _FEWEST), _MOST)))


def indices(values: np.ndarray, confidence: float) -> np.ndarray:
    """(row, variant, cell) outputs to (`ROWS` × input, cell). Failed rows are left out. A constant's indices are 0."""
    from SALib.analyze.sobol import first_order, total_order

    sound = ~np.isnan(values[:, 0, 0])
    # SALib takes a variance under 2e-16 for none, and its first-order estimator is noisy unless the mean is 0.
    centred = values - values[sound, :2].mean(axis=(0, 1), dtype=float)
    centred /= np.abs(centred[sound]).max(axis=(0, 1)) + 1e-300

    def estimate(rows: np.ndarray) -> np.ndarray:
        a, b, *mixed = rows.swapaxes(0, 1)
        if len(rows) < 2 or not np.ptp(rows[:, :2]):
            return np.zeros((2, len(mixed), values.shape[-1]))
        return np.array([[order(a, ab, b) for ab in mixed] for order in (first_order, total_order)])

    best = estimate(centred[sound])
    parts = [estimate(centred[first::REPLICATES][sound[first::REPLICATES]]) for first in range(REPLICATES)]
    half = student(REPLICATES, confidence) * np.std(parts, axis=0, ddof=1) / math.sqrt(REPLICATES)
    return np.stack([best, best - half, best + half], axis=1).reshape(-1, values.shape[-1])
