"""Random initial states on the periodic unit square."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import scipy
from numba import njit

from shoal.physics.periodic import bounds, separable_product

# Peaks are taken on this grid whatever the problem's, so that every grid samples the same function.
_PEAK_GRID = 64


@dataclass(frozen=True)
class FourierStates:
    """Per component, amplitude · w / max|w| + c, with c ~ U(−offset, offset) and

    w = Σ a sin 2π(kx + ly) + b cos 2π(kx + ly) over |k| ≤ modes[0] and |l| ≤ modes[1],

    where a and b are N(0, 1) (`normal`) or U(0, 1) (`uniform`).
    """

    grid: int
    coefficients: Literal["normal", "uniform"] = "normal"
    modes: tuple[int, int] = (4, 4)
    amplitude: float = 2.0
    offset: float = 1.0
    components: int = 2

    @property
    def dimension(self) -> int:
        return self.components * (2 * (2 * max(self.modes) + 1) ** 2 + 1)

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        """The offsets take the first numbers, which a Sobol sequence spreads best."""
        offsets, waves = np.split(uniforms.reshape(len(uniforms), -1, self.components).swapaxes(1, 2), [1], axis=2)
        return np.concatenate(
            [scipy.special.ndtri(waves) if self.coefficients == "normal" else waves, 2 * offsets - 1], axis=-1
        )

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        sample = generator.standard_normal if self.coefficients == "normal" else generator.random
        waves = sample((count, self.components, 2 * (2 * max(self.modes) + 1) ** 2))
        return np.concatenate([waves, generator.uniform(-1, 1, (count, self.components, 1))], axis=-1)

    def realise(self, draws: np.ndarray) -> np.ndarray:
        top = max(self.modes)
        numbers = np.abs(np.arange(-top, top + 1))
        wanted = np.outer(numbers <= self.modes[0], numbers <= self.modes[1])
        a, b = np.moveaxis(draws[..., :-1].reshape(-1, 2, *wanted.shape) * wanted, 1, 0)
        # The angle-sum identities split each wave into products of cosines and sines of x and of y.
        products = np.block([[b, a], [a, -b]]).astype(np.float32)
        waves = separable_product(products, _basis(top, self.grid))
        coarse = waves if self.grid == _PEAK_GRID else separable_product(products, _basis(top, _PEAK_GRID))
        low, high = bounds(coarse)
        _rescale(waves, self.amplitude / np.maximum(high, -low), self.offset * draws[..., -1].ravel())
        return waves.reshape(len(draws), self.components, self.grid, self.grid)

    def identity(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("coefficients", "amplitude", "offset")}
        return {"distribution": "fourier", "modes": list(self.modes), **settings}


@dataclass(frozen=True, eq=False)
class PerturbedState:
    """A given (component, x, y) state plus a random field."""

    state: np.ndarray
    noise: FourierStates

    @property
    def dimension(self) -> int:
        return self.noise.dimension

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        return self.noise.transform(uniforms)

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return self.noise.draw(generator, count)

    def realise(self, draws: np.ndarray) -> np.ndarray:
        return self.state + self.noise.realise(draws)

    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.state.tobytes()).hexdigest()
        return {"distribution": "perturbed", "state": digest, "noise": self.noise.identity()}


@lru_cache(maxsize=16)
def _basis(modes: int, grid: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(np.arange(-modes, modes + 1), np.arange(grid) / grid)
    return np.concatenate([np.cos(angles), np.sin(angles)]).astype(np.float32)


@njit(cache=True, nogil=True)
def _rescale(fields: np.ndarray, scales: np.ndarray, offsets: np.ndarray) -> None:
    for index in range(len(fields)):
        values, scale, offset = fields[index].ravel(), np.float32(scales[index]), np.float32(offsets[index])
        for at in range(len(values)):
            values[at] = values[at] * scale + offset
