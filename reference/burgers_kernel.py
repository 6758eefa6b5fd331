"""Sixth-order central differences and a four-stage, third-order Runge-Kutta method for 2D Burgers."""

import math
from typing import Any

import numpy as np
from numba import njit

from shoal.physics.kernels.halo import allocate, origin, pack, pitch, plane, unpack, wrap
from shoal.physics.kernels.simd import WIDTH, load, store
from shoal.physics.periodic import bounds

# The weights of the first and the second derivative, for the points one, two and three places away.
_FIRST = (3 / 4, -3 / 20, 1 / 60)
_SECOND = (3 / 2, -3 / 20, 1 / 90)
# The sixth difference, as a fifth-order upwind scheme has it for a speed of one cell.
_SIXTH = (15 / 60, -6 / 60, 1 / 60)
# Each difference takes its velocity partly from its own two ends, which keeps the order. A share of 1/3 each
# would conserve u and u² exactly. This one is a third more accurate, and shocks still move at the right speed.
_ENDS = 0.2
# The largest eigenvalues of the two derivatives, over the reach of the Runge-Kutta method's stability region
# along the imaginary and the real axis.
_ADVECTION = 1.586 / 2.15
_DIFFUSION, _DAMPING = 6.045 / 5.14, 64 / 60 / 5.14


@njit(cache=True, nogil=True)
def step_count(state: np.ndarray, frame: np.ndarray, viscosity: float, damping: float, duration: float) -> int:
    """Stable steps over `duration`. Being convex, |u| + |v| obeys the maximum principle, so its start bounds it."""
    n = state.shape[-1]
    u, v, speeds = state[0].ravel(), state[1].ravel(), np.empty((1, n * n), np.float32)
    for at in range(n * n):
        speeds[0, at] = abs(u[at] - np.float32(frame[0])) + abs(v[at] - np.float32(frame[1]))
    rate = (
        (_ADVECTION * bounds(speeds)[1][0] * n) ** 3
        + (2 * _DIFFUSION * viscosity * n**2 + 2 * _DAMPING * damping * n) ** 3
    ) ** (1 / 3)
    return max(1, math.ceil(duration * rate))


@njit(inline="always")
def _ring(
    q: np.ndarray, at: int, n: int, k: int, cells: float, diffusion: float, damping: float, du: Any, dv: Any
) -> Any:
    """Add the terms of Δt (ν Δq − u q_x − v q_y) from the four points k places away."""
    down, to_v = k * pitch(n), plane(n)
    u, u_next, u_last = load(q, at), load(q, at + down), load(q, at - down)
    u_right, u_left = load(q, at + k), load(q, at - k)
    v, v_next, v_last = load(q, at + to_v), load(q, at + to_v + down), load(q, at + to_v - down)
    v_right, v_left = load(q, at + to_v + k), load(q, at + to_v - k)
    u_ends, v_ends = u_next + u_last, v_right + v_left
    first, second = _FIRST[k - 1] * _ENDS * cells, _SECOND[k - 1] * diffusion + _SIXTH[k - 1] * damping * cells
    along_x, along_y = (u_ends + u * (1 / _ENDS - 2)) * first, (v_ends + v * (1 / _ENDS - 2)) * first
    # Differences come first: rounded weights would make a uniform field drift in float32.
    du = du - along_x * (u_next - u_last) - along_y * (u_right - u_left) + second * (u_ends + u_right + u_left - 4 * u)
    dv = dv - along_x * (v_next - v_last) - along_y * (v_right - v_left) + second * (v_ends + v_next + v_last - 4 * v)
    return du, dv


@njit(cache=True)
def _euler(q: np.ndarray, result: np.ndarray, n: int, dt: float, viscosity: float, damping: float) -> None:
    wrap(q, n, 0)
    wrap(q, n, 1)
    cells, diffusion = dt * n, dt * viscosity * n * n
    for i in range(n):
        for j in range(0, n, WIDTH):
            at = origin(n) + i * pitch(n) + j
            u, v = _ring(q, at, n, 1, cells, diffusion, damping, load(q, at), load(q, at + plane(n)))
            u, v = _ring(q, at, n, 2, cells, diffusion, damping, u, v)
            u, v = _ring(q, at, n, 3, cells, diffusion, damping, u, v)
            store(result, at, u)
            store(result, at + plane(n), v)


@njit(cache=True, nogil=True)
def integrate(
    state: np.ndarray, frame: np.ndarray, viscosity: float, damping: float, duration: float, steps: int
) -> np.ndarray:
    """Advance a (2, n, n) velocity on a grid that moves at velocity `frame`.

    `damping` is the speed whose upwind dissipation is added.
    With E an Euler step of Δt/2, each step is q ← E(2q/3 + E(E(E(q)))/3).
    """
    n, half = state.shape[-1], duration / steps / 2
    q, a, b = allocate(n), allocate(n), allocate(n)
    pack(state, frame, q)
    for _ in range(steps):
        _euler(q, a, n, half, viscosity, damping)
        _euler(a, b, n, half, viscosity, damping)
        _euler(b, a, n, half, viscosity, damping)
        for at in range(0, len(q), WIDTH):
            store(a, at, load(q, at) + (1 / 3) * (load(a, at) - load(q, at)))
        _euler(a, q, n, half, viscosity, damping)
    result = np.empty_like(state)
    unpack(q, frame, np.zeros(2), result)
    return result
