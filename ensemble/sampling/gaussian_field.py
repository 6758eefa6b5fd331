"""A stationary Gaussian random field, or its exponential, on a user's grid or points."""

import math
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import scipy

from shoal.core.distributions import FromUniforms
from shoal.core.layout import Layout
from shoal.ensemble.sampling.covariance_roots import Root, grid_root, scattered_root

# So many of a member's random numbers come from the study's design. They seed the generator of the rest.
_DESIGNED = 16

_building = threading.Lock()


@dataclass(frozen=True)
class Covariance:
    """`positions` holds, in correlation lengths, each axis of a grid or each coordinate of the `scattered` points.

    They are compared by their `digest`.
    """

    kernel: str
    scattered: bool
    digest: str
    positions: tuple[np.ndarray, ...] = field(compare=False)


@lru_cache(maxsize=4)
def _root(covariance: Covariance) -> Root:
    """Each worker makes its own, as it may be far larger than the positions."""
    if covariance.scattered:
        return scattered_root(np.stack(covariance.positions, axis=1), covariance.kernel)
    return grid_root(covariance.positions, covariance.kernel)


@dataclass(frozen=True, eq=False)
class GaussianField(FromUniforms):
    """mean + std · z, or the `exponential` of that, where z has unit variance. `written` is its identity."""

    layout: Layout
    covariance: Covariance
    mean: float
    std: float
    exponential: bool
    written: dict[str, Any]

    @property
    def dimension(self) -> int:
        return min(_DESIGNED, math.prod(self.layout.shape))

    def realise(self, draws: np.ndarray) -> np.ndarray:
        with _building:
            root = _root(self.covariance)
        fields = np.empty((len(draws), math.prod(self.layout.shape)))
        for row, (uniforms, scores) in enumerate(zip(draws, scipy.special.ndtri(draws), strict=True)):
            noise = np.random.default_rng(np.ascontiguousarray(uniforms).view(np.uint32)).standard_normal(root.size)
            noise[: len(scores)] = scores
            fields[row] = self.mean + self.std * root.apply(noise)
        return (np.exp(fields) if self.exponential else fields).reshape(-1, *self.layout.shape)

    def identity(self) -> dict[str, Any]:
        return self.written
