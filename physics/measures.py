"""The numbers by which states and predictions are judged."""

import numpy as np

from shoal.core.problem import Arrays
from shoal.physics.periodic import bounds, resample, roughness


def relative_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """‖predicted − true‖₂ / ‖true‖₂ of each frame of (..., component, x, y) arrays."""
    axes = (-3, -2, -1)
    return np.sqrt(np.square(predicted - true).sum(axes, float) / np.square(true).sum(axes, float))


def r_squared(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """1 − Σ(predicted − true)² / Σ(true − its mean)² over the points of each component of each frame."""
    spread = true.var(axis=(-2, -1), dtype=float)
    return 1 - np.square(predicted - true).mean(axis=(-2, -1), dtype=float) / spread


def describe(states: np.ndarray, grid: int) -> Arrays:
    """How hard each (component, x, y) state is for a network trained on `grid` points per side.

    `amplitude` is half the widest range of a component, and `offset` the largest middle of a range.
    `wavenumber` is the number of periods of the single wave that would be as rough on that grid.
    """
    low, high = (limit.reshape(states.shape[:2]) for limit in bounds(states.reshape(-1, *states.shape[2:])))
    rough = np.array([roughness(state) for state in states])
    if states.shape[-1] != grid:
        rough = np.maximum(rough, [roughness(resample(state, grid)) for state in states])
    return {
        "amplitude": (high - low).max(axis=1) / 2,
        "offset": np.abs(high + low).max(axis=1) / 2,
        "wavenumber": grid / np.pi * np.arcsin(np.minimum(rough ** (1 / 6) / 2, 1)),
    }
