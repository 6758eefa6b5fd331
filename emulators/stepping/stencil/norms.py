"""Measures of how badly a grid resolves a flow, from which the stencil's error is estimated.

Along each axis, call the component that points along it *normal* and the other *tangential*. Let δ be a central
difference along the axis and δ' one across it. With R = |δ normal| Δx/ν the cell Reynolds number of the local jump,
w = R² / (R² + 16) rises to 1 as a front becomes thinner than a cell. ‖·‖ is the root mean square over the grid, summed
in squares over both axes:

    size = ‖q‖              spread = ‖q − mean‖      speed = half the widest range of a component
    jump = ‖δ normal‖       front = ‖w δ normal‖     shock = ‖w³ δ normal‖     slant = ‖w δ' normal‖
    shear = ‖δ tangential‖  slip = ‖w δ tangential‖  curl = ‖δ tangential − δ' normal‖
    bend = ‖δ² normal‖/4    sway = ‖δ² tangential‖/4
    ringing = ‖δ⁶ normal‖/64                         ripple = ‖δ⁶ tangential‖/64
"""

import math
from typing import Any

import numpy as np
from numba import njit

from shoal.physics.kernels.halo import origin, pack, pitch, plane, wrap
from shoal.physics.kernels.simd import WIDTH, aligned, broadcast, load, store
from shoal.physics.periodic import bounds, sixth_difference

SIZE, SPREAD, SPEED, JUMP, FRONT, SHOCK, SLANT, SHEAR, SLIP, CURL, BEND, SWAY, RINGING, RIPPLE, COUNT = range(15)
# What the differences of `_along` are divided by.
_DIVISORS = np.array([2, 2, 2, 2, 2, 2, 2, 4, 4, 64, 64])


@njit(inline="always")
def _add_square(sums: np.ndarray, norm: int, value: Any) -> None:
    store(sums, norm * WIDTH, load(sums, norm * WIDTH) + value * value)


@njit(inline="always")
def _along(q: np.ndarray, normal: int, tangential: int, along: int, across: int, knee: float, sums: np.ndarray) -> None:
    """Add one axis's squares to `sums`, at sixteen points whose neighbours lie `along` and `across` away."""
    ahead, behind = load(q, normal + along), load(q, normal - along)
    next_to, last = load(q, tangential + along), load(q, tangential - along)
    jump, shear, slant = ahead - behind, next_to - last, load(q, normal + across) - load(q, normal - across)
    # The floor keeps powers of w from being subnormal, which is slow.
    weight = max(jump * jump / (jump * jump + knee), 1e-3)
    _add_square(sums, JUMP, jump)
    _add_square(sums, FRONT, weight * jump)
    _add_square(sums, SHOCK, weight * weight * (weight * jump))
    _add_square(sums, SLANT, weight * slant)
    _add_square(sums, SHEAR, shear)
    _add_square(sums, SLIP, weight * shear)
    _add_square(sums, CURL, shear - slant)
    _add_square(sums, BEND, ahead + behind - 2 * load(q, normal))
    _add_square(sums, SWAY, next_to + last - 2 * load(q, tangential))
    _add_square(sums, RINGING, sixth_difference(q, normal, along))
    _add_square(sums, RIPPLE, sixth_difference(q, tangential, along))


@njit(cache=True)
def norms(state: np.ndarray, viscosity: float, padded: np.ndarray) -> np.ndarray:
    """The `COUNT` norms of a (2, n, n) float32 state. `padded` is room to work in, from `halo.allocate`."""
    n = state.shape[-1]
    low, high = bounds(state)
    # Seen from the middle of its range, a flow's spread is not lost in rounding beside its mean.
    middle = (low + high) / 2
    pack(state, middle, padded)
    wrap(padded, n, 0)
    wrap(padded, n, 1)
    knee = (8 * viscosity * n) ** 2  # the squared difference over two cells at which R = 4
    sums, result = aligned(COUNT * WIDTH), np.zeros(COUNT)
    for j in range(0, n, WIDTH):
        sums[:] = 0
        total_u = total_v = square = broadcast(0)
        for i in range(n):
            at_u = origin(n) + i * pitch(n) + j
            at_v = at_u + plane(n)
            u, v = load(padded, at_u), load(padded, at_v)
            total_u, total_v, square = total_u + u, total_v + v, square + (u * u + v * v)
            _along(padded, at_u, at_v, pitch(n), 1, knee, sums)
            _along(padded, at_v, at_u, 1, pitch(n), knee, sums)
        for k, lanes in enumerate((total_u, total_v, square)):
            store(sums, k * WIDTH, lanes)
        for lane in range(min(WIDTH, n - j)):
            for k in range(COUNT):
                result[k] += sums[k * WIDTH + lane]
    result /= n**2
    mean_u, mean_v, mean_square = result[:JUMP]
    variance = abs(mean_square - mean_u**2 - mean_v**2)
    result[SIZE] = math.sqrt(variance + (mean_u + middle[0]) ** 2 + (mean_v + middle[1]) ** 2)
    result[SPREAD], result[SPEED] = math.sqrt(variance), (high - low).max() / 2
    result[JUMP:] = np.sqrt(result[JUMP:]) / _DIVISORS
    return result
