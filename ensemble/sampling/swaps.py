"""Points beside Saltelli's rows, by which Sobol indices allow for a model's noise and for an emulator's error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.core.problem import Arrays
from shoal.ensemble.sampling.draws import Stream
from shoal.ensemble.sampling.points import Axis, Points, member_inputs
from shoal.ensemble.sampling.saltelli import Variants


@dataclass(frozen=True)
class Repeats:
    """The point A of each of the first `count` rows."""

    variants: Variants
    count: int

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.variants.draws.axes

    def identity(self) -> dict[str, Any]:
        return self.variants.identity()

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        return ({name: values[:, 0] for name, values in rows.items()} for rows in self.variants.inputs(members, batch))


@dataclass(frozen=True)
class Swaps:
    """Each point X of the `parts`, in their order, with `rounds` fresh points B.

    A round's variants are B, then B with each input from X, and then X with each input from B.
    """

    parts: tuple[Points, ...]
    variants: Variants
    rounds: int

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def axes(self) -> tuple[Axis, ...]:
        draws, length = self.variants.draws, self.rounds * (1 + 2 * len(self.variants.groups))
        return (Axis("variant", length, frozenset(member_inputs(draws))), *draws.axes)

    def identity(self) -> dict[str, Any]:
        return {"parts": [[part.identity(), part.count] for part in self.parts], "rounds": self.rounds}

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        draws = self.variants.draws.afresh(Stream.SENSITIVITY, self.count * self.rounds)
        for start in members[::batch]:
            stop = min(start + batch, members.stop)
            fresh = next(draws.inputs(range(start * self.rounds, stop * self.rounds), batch * self.rounds))
            yield {name: self._mix(name, own, fresh[name]) for name, own in self._own(start, stop).items()}

    def _own(self, start: int, stop: int) -> Arrays:
        pieces = []
        for part in self.parts:
            if len(rows := range(max(start, 0), min(stop, part.count))):
                pieces.append(next(part.inputs(rows, len(rows))))
            start, stop = start - part.count, stop - part.count
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _mix(self, name: str, own: np.ndarray, fresh: np.ndarray) -> np.ndarray:
        """An offset has been added to its design's column by now, so that column stands for it."""
        owned = np.array([name in group or f"{name}_offset" in group for group in self.variants.groups])
        from_own = np.concatenate([[False], owned, ~owned]).reshape(-1, *[1] * (own.ndim - 1))
        mixed = np.where(from_own, own[:, None, None], fresh.reshape(len(own), self.rounds, 1, *own.shape[1:]))
        return mixed.reshape(len(own), -1, *own.shape[1:])
