"""What a distribution is, and those of single numbers, which invert their distribution functions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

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


class FromUniforms:
    """A distribution whose random numbers are uniform in (0, 1)."""

    @property
    def dimension(self) -> int:
        return 1

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return np.maximum(generator.random((count, self.dimension)), 2.0**-54)

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        return uniforms

    def realise(self, draws: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        raise NotImplementedError


class Scalar(FromUniforms):
    """A distribution of single numbers or words, which can be correlated with others."""

    def rising(self) -> "Scalar":
        """The same distribution, with values that rise with the uniform number."""
        return self

    def steps(self) -> np.ndarray | None:
        """If it is discrete, the uniform numbers at which its value changes."""
        return None


@dataclass(frozen=True)
class Uniform(Scalar):
    low: float
    high: float

    def realise(self, draws: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * draws[:, 0]

    def identity(self) -> dict[str, Any]:
        return {"distribution": "uniform", **asdict(self)}


@dataclass(frozen=True)
class Choice(Scalar):
    values: tuple[float, ...] | tuple[str, ...]
    weights: tuple[float, ...] | None = None

    def realise(self, draws: np.ndarray) -> np.ndarray:
        edges = np.cumsum(self.weights or np.ones(len(self.values)))
        return np.array(self.values)[np.searchsorted(edges[:-1], draws[:, 0] * edges[-1], side="right")]

    def identity(self) -> dict[str, Any]:
        return {"distribution": "choice", "values": list(self.values), "weights": self.weights and list(self.weights)}

    def rising(self) -> "Choice":
        """Words rank in the order in which they are listed."""
        shares: dict[Any, float] = {}
        for value, weight in zip(self.values, self.weights or [1.0] * len(self.values), strict=True):
            shares[value] = shares.get(value, 0) + weight
        values = tuple(shares if isinstance(self.values[0], str) else sorted(shares))
        return Choice(values, tuple(shares[value] for value in values))

    def steps(self) -> np.ndarray:
        edges = np.cumsum(self.weights or np.ones(len(self.values)))
        return np.asarray(edges[:-1] / edges[-1])


@dataclass(frozen=True, eq=False)
class SciPy(Scalar):
    """A distribution of scipy.stats, by its quantile function and, if it is discrete, its distribution function.

    `written` is how its user described it. A discrete one gives integers, unless it is `shifted` off them.
    """

    quantile: Callable[[np.ndarray], np.ndarray]
    discrete_cdf: Callable[[np.ndarray], np.ndarray] | None
    written: dict[str, Any]
    shifted: bool = False

    def realise(self, draws: np.ndarray) -> np.ndarray:
        values = np.asarray(self.quantile(draws[:, 0]), float)
        return values.astype(np.int64) if self.discrete_cdf and not self.shifted else values

    def identity(self) -> dict[str, Any]:
        return self.written

    def steps(self) -> np.ndarray | None:
        """Of very many values, a few hundred, which give rank correlations to about 1e-4."""
        from scipy.special import ndtr

        if not self.discrete_cdf:
            return None
        # Half way to the next value, as round-off may put a shifted one below its own step.
        return self.discrete_cdf(self.quantile(ndtr(np.linspace(-6, 6, 400))) + 0.5 * self.shifted)
