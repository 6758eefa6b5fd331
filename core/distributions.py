"""What a distribution is, and those of single numbers, which invert their distribution functions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Protocol

import numpy as np


class Distribution(Protocol):
    """Drawing is split from realising, so that a whole block is drawn cheaply and only a part is built."""

    @property
    def dimension(self) -> int:
        """How many random numbers a member takes."""

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """The random numbers behind `count` members, one row each."""

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        """Rows like those of `draw`, from (member, dimension) numbers in (0, 1)."""

    def realise(self, draws: np.ndarray) -> np.ndarray:
        """The inputs that rows of `draw` stand for."""

    def identity(self) -> dict[str, Any]:
        """All that fixes the distribution, as JSON values."""


class _Inverted:
    dimension: ClassVar[int] = 1

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return np.maximum(generator.random((count, 1)), 2.0**-54)

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        return uniforms


@dataclass(frozen=True)
class Uniform(_Inverted):
    low: float
    high: float

    def realise(self, draws: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * draws[:, 0]

    def identity(self) -> dict[str, Any]:
        return {"distribution": "uniform", **asdict(self)}


@dataclass(frozen=True)
class Choice(_Inverted):
    values: tuple[float, ...]
    weights: tuple[float, ...] | None = None

    def realise(self, draws: np.ndarray) -> np.ndarray:
        edges = np.cumsum(self.weights or np.ones(len(self.values)))
        return np.array(self.values)[np.searchsorted(edges[:-1], draws[:, 0] * edges[-1], side="right")]

    def identity(self) -> dict[str, Any]:
        return {"distribution": "choice", "values": list(self.values), "weights": self.weights and list(self.weights)}


@dataclass(frozen=True)
class Named(_Inverted):
    """A distribution of scipy.stats. `written` is how its user described it."""

    name: str
    parameters: Mapping[str, float]
    written: dict[str, Any]

    def realise(self, draws: np.ndarray) -> np.ndarray:
        from scipy import stats

        family = getattr(stats, self.name)
        values = family.ppf(draws[:, 0], **self.parameters)
        return values.astype(np.int64) if isinstance(family, stats.rv_discrete) else values

    def identity(self) -> dict[str, Any]:
        return self.written
