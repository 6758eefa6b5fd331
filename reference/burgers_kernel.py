"""Sixth-order central differences and Heun's third-order Runge-Kutta method for 2D Burgers."""

import math
from typing import Any

import numpy as np
from numba import njit

from shoal.physics.halo import allocate, origin, pack, pitch, plane, unpack, wrap_x, wrap_y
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
def _transport(q: np.ndarray, at: int, stride: int, centre: Any, courant: Any, diffusion: Any) -> Any:
    """Δt (ν q'' − u q') along one axis. Differences come first: rounded weights would drift in float32."""
    a1, b1 = load(q, at + stride), load(q, at - stride)
    a2, b2 = load(q, at + 2 * stride), load(q, at - 2 * stride)
    a3, b3 = load(q, at + 3 * stride), load(q, at - 3 * stride)
    twice = centre + centre
    first = 0.75 * (a1 - b1) - 0.15 * (a2 - b2) + (1 / 60) * (a3 - b3)
    second = 1.5 * (a1 + b1 - twice) - 0.15 * (a2 + b2 - twice) + (1 / 90) * (a3 + b3 - twice)
    return diffusion * second - courant * first


@njit(cache=True)
def _stage(base: np.ndarray, q: np.ndarray, result: np.ndarray, n: int, dt: float, viscosity: float) -> None:
    """result = base + Δt (ν Δq − (q·∇)q). `result` may be `base`."""
    wrap_x(q, n)
    wrap_y(q, n)
    cells, diffusion = np.float32(dt * n), np.float32(dt * viscosity * n * n)
    for i in range(n):
        for j in range(0, n, WIDTH):
            at_u = origin(n) + i * pitch(n) + j
            at_v = at_u + plane(n)
            u, v = load(q, at_u), load(q, at_v)
            down, across = u * cells, v * cells
            du = _transport(q, at_u, pitch(n), u, down, diffusion) + _transport(q, at_u, 1, u, across, diffusion)
            dv = _transport(q, at_v, pitch(n), v, down, diffusion) + _transport(q, at_v, 1, v, across, diffusion)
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
