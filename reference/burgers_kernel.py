"""Sixth-order central differences and Heun's third-order Runge-Kutta method for 2D Burgers."""

import math
from typing import Any

import numpy as np
from numba import njit

from shoal.physics.halo import allocate, origin, pack, pitch, plane, unpack, wrap
from shoal.physics.lanes import WIDTH, load, store

# The largest eigenvalues of the first and second difference, over the reach of the Runge-Kutta
# method's stability region along the imaginary and the real axis.
_ADVECTION = 1.586 / 1.732
_DIFFUSION = 6.045 / 2.512


@njit(cache=True)
def step_count(speed: float, viscosity: float, n: int, duration: float) -> int:
    """Stable steps over `duration` on n × n points, where |u| + |v| ≤ `speed`."""
    rate = ((_ADVECTION * speed * n) ** 3 + (2 * _DIFFUSION * viscosity * n**2) ** 3) ** (1 / 3)
    return max(1, math.ceil(duration * rate))


@njit(inline="always")
def _pairs(q: np.ndarray, at: int, stride: int) -> tuple[Any, Any]:
    """The sums and the differences of the points one, two and three places ahead and behind."""
    a1, b1 = load(q, at + stride), load(q, at - stride)
    a2, b2 = load(q, at + 2 * stride), load(q, at - 2 * stride)
    a3, b3 = load(q, at + 3 * stride), load(q, at - 3 * stride)
    return (a1 + b1, a2 + b2, a3 + b3), (a1 - b1, a2 - b2, a3 - b3)


@njit(inline="always")
def _advection(sums: Any, centre: Any, cells: float) -> Any:
    """The weights of the three differences in Δt u ∂/∂x.

    Each takes u as the mean over its own three points. That keeps the order, and makes u u_x conserve both u
    and u², so that shocks move at the right speed and a coarse grid does not blow up.
    """
    return (
        (sums[0] + centre) * (cells / 4),
        (sums[1] + centre) * (-cells / 20),
        (sums[2] + centre) * (cells / 180),
    )


@njit(inline="always")
def _change(centre: Any, x: Any, y: Any, down: Any, across: Any, diffusion: float) -> Any:
    """Δt (ν Δq − u q_x − v q_y). Differences come first: rounded weights would drift in float32."""
    (x_sums, dx), (y_sums, dy), four = x, y, 4 * centre
    near, middle, far = x_sums[0] + y_sums[0] - four, x_sums[1] + y_sums[1] - four, x_sums[2] + y_sums[2] - four
    change = (1.5 * diffusion) * near - (0.15 * diffusion) * middle + (diffusion / 90) * far
    change = change - down[0] * dx[0] - down[1] * dx[1] - down[2] * dx[2]
    return change - across[0] * dy[0] - across[1] * dy[1] - across[2] * dy[2]


@njit(cache=True)
def _stage(base: np.ndarray, q: np.ndarray, result: np.ndarray, n: int, dt: float, viscosity: float) -> None:
    """result = base + Δt (ν Δq − (q·∇)q). `result` may be `base`."""
    wrap(q, n, 0)
    wrap(q, n, 1)
    cells, diffusion = dt * n, dt * viscosity * n * n
    for i in range(n):
        for j in range(0, n, WIDTH):
            at_u = origin(n) + i * pitch(n) + j
            at_v = at_u + plane(n)
            u, v = load(q, at_u), load(q, at_v)
            ux, vy = _pairs(q, at_u, pitch(n)), _pairs(q, at_v, 1)
            down, across = _advection(ux[0], u, cells), _advection(vy[0], v, cells)
            du = _change(u, ux, _pairs(q, at_u, 1), down, across, diffusion)
            dv = _change(v, _pairs(q, at_v, pitch(n)), vy, down, across, diffusion)
            store(result, at_u, load(base, at_u) + du)
            store(result, at_v, load(base, at_v) + dv)


@njit(cache=True, nogil=True)
def integrate(state: np.ndarray, frame: np.ndarray, viscosity: float, duration: float, steps: int) -> np.ndarray:
    """Advance a (2, n, n) velocity on a grid that moves at velocity `frame`."""
    n = state.shape[-1]
    q, first, second = allocate(n), allocate(n), allocate(n)
    pack(state, frame, q)
    dt = duration / steps
    for _ in range(steps):
        _stage(q, q, first, n, dt / 3, viscosity)
        _stage(q, first, second, n, 2 * dt / 3, viscosity)
        for at in range(0, len(q), WIDTH):
            store(q, at, load(q, at) + 0.75 * (load(first, at) - load(q, at)))
        _stage(q, second, q, n, 3 * dt / 4, viscosity)
    result = np.empty_like(state)
    unpack(q, frame, np.zeros(2), result)
    return result
