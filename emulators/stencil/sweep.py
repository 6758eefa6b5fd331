"""The learned stencil's formula, and the CPU kernel that is compiled from it.

A step is split into sweeps along one axis, each solving q_t + u q_x = ν q_xx for both components q, where
u is the component along that axis. The exact solution is the mean of q over where a diffusing particle
came from. So a sweep averages the 7-point interpolant of q over a Gaussian of departure points:

    q ← q + Σ aₖ δᵏq,   k = 1..6,   with δᵏ the central differences.

A small network corrects the six weights aₖ where u is too steep for that. All is in grid units, the Courant
number C = u Δt/Δx and the diffusion number D = ν Δt/Δx², so one set of weights serves many grids, steps and
viscosities.

The formula is plain arithmetic, so torch runs it on tensors and numba on vector lanes. Both live in this
file because numba renews a cached kernel only when the kernel's own file changes.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from shoal.physics.burgers import comoving_frame
from shoal.physics.halo import allocate, origin, pack, pitch, plane, unpack, wrap_x, wrap_y
from shoal.physics.lanes import WIDTH, at_least, at_most, load, store
from shoal.physics.periodic import bounds

# A tensor or lanes, and tuples of them.
Value = Any
Values = tuple[Value, ...]

# The network is one layer of mirror pairs of ReLU units. A pair's row of weights holds those of the four even
# features, of the four odd ones, its bias, and those of the three even and the three odd corrections.
EVEN_IN, ODD_IN, BIAS, EVEN_OUT, ODD_OUT, ROW = 0, 4, 8, 9, 12, 15

# By the maximum principle no speed grows. A step that breaks it by this factor has failed, and gives NaN.
OVERSHOOT = 1.3


@register_jitable(forceinline=True)
def differences(q: Values) -> Values:
    """δ¹q to δ⁶q at the middle of seven points."""
    twice = q[3] + q[3]
    o1, o2, o3 = q[4] - q[2], q[5] - q[1], q[6] - q[0]
    e1, e2, e3 = q[4] + q[2] - twice, q[5] + q[1] - twice, q[6] + q[0] - twice
    return 0.5 * o1, e1, 0.5 * o2 - o1, e2 - 4.0 * e1, 0.5 * o3 - 2.0 * o2 + 2.5 * o1, e3 - 6.0 * e2 + 15.0 * e1


@register_jitable(forceinline=True)
def features(u: Value, du: Values, cells: Value, diffusion: Value) -> tuple[Values, Values]:
    """What keeps its sign under the mirror x → −x, u → −u, and what changes it. `cells` is Δt/Δx."""
    even = (du[0] * cells, du[2] * cells, du[4] * (0.3 * cells), diffusion)
    odd = (u * cells, du[1] * cells, du[3] * (0.3 * cells), du[5] * (0.1 * cells))
    return even, odd


@register_jitable(forceinline=True)
def corrections(even: Values, odd: Values, w: Any) -> Values:
    """The network. A mirror swaps the two units of each pair, so the scheme has that symmetry exactly."""
    e0 = e1 = e2 = o0 = o1 = o2 = odd[0] * 0.0
    for pair in range(len(w)):
        e, o = w[pair, BIAS] + w[pair, EVEN_IN] * even[0], w[pair, ODD_IN] * odd[0]
        for k in range(1, 4):
            e, o = e + w[pair, EVEN_IN + k] * even[k], o + w[pair, ODD_IN + k] * odd[k]
        plus, minus = at_least(e + o, 0.0), at_least(e - o, 0.0)
        e, o = plus + minus, plus - minus
        e0, e1, e2 = e0 + w[pair, EVEN_OUT] * e, e1 + w[pair, EVEN_OUT + 1] * e, e2 + w[pair, EVEN_OUT + 2] * e
        o0, o1, o2 = o0 + w[pair, ODD_OUT] * o, o1 + w[pair, ODD_OUT + 1] * o, o2 + w[pair, ODD_OUT + 2] * o
    return e0, e1, e2, o0, o1, o2


@register_jitable(forceinline=True)
def stencil(even: Values, odd: Values, learned: Values) -> Values:
    """a₁ to a₆: the means of Stirling's interpolation polynomials, plus the learned corrections."""
    courant, slope, curvature, diffusion = odd[0], even[0], odd[1], even[3]
    # The mean departure is minus the Courant number that the point will have, here by Taylor's series.
    squeeze = at_least(slope, -0.4)
    mean = courant * (squeeze - 1.0) + diffusion * (courant * even[1] - curvature - (0.5 / 0.3) * diffusion * odd[2])
    variance = (diffusion + diffusion) * (1.0 - squeeze)
    m2 = mean * mean + variance
    m3 = mean * (m2 + 2.0 * variance)
    m4 = mean * m3 + 3.0 * variance * m2
    m5 = mean * m4 + 4.0 * variance * m3
    m6 = mean * m5 + 5.0 * variance * m4
    # The corrections fade as u flattens, which leaves a classical scheme wherever the grid is fine enough.
    gate = at_most(0.5 * (abs(slope) + abs(curvature)), 0.1)
    return (
        mean + gate * learned[3],
        0.5 * m2 + gate * learned[0],
        (m3 - mean + 3.0 * gate * learned[4]) * (1 / 6),
        (m4 - m2 + 6.0 * gate * learned[1]) * (1 / 24),
        (m5 - 5.0 * m3 + 4.0 * mean + 12.0 * gate * learned[5]) * (1 / 120),
        (m6 - 5.0 * m4 + 4.0 * m2 + 36.0 * gate * learned[2]) * (1 / 720),
    )


@register_jitable(forceinline=True)
def update(q: Value, dq: Values, a: Values) -> Value:
    return q + (a[0] * dq[0] + a[1] * dq[1] + a[2] * dq[2] + a[3] * dq[3] + a[4] * dq[4] + a[5] * dq[5])


@register_jitable(forceinline=True)
def step_rate(speed: Value, viscosity: Value, grid: int, courant: float, diffusion: float) -> Value:
    """Steps per unit of time that keep C and D within their limits."""
    return at_least(speed * (grid / courant), viscosity * (grid * grid / diffusion))


@njit(inline="always")
def _seven(q: np.ndarray, at: int, stride: int) -> Values:
    behind = (load(q, at - 3 * stride), load(q, at - 2 * stride), load(q, at - stride))
    ahead = (load(q, at + stride), load(q, at + 2 * stride), load(q, at + 3 * stride))
    return behind[0], behind[1], behind[2], load(q, at), ahead[0], ahead[1], ahead[2]


@njit(cache=True)
def _sweep(q: np.ndarray, result: np.ndarray, n: int, axis: int, dt: float, viscosity: float, w: np.ndarray) -> None:
    if axis == 0:
        wrap_x(q, n)
    else:
        wrap_y(q, n)
    stride = pitch(n) if axis == 0 else 1
    along, across = origin(n) + axis * plane(n), origin(n) + (1 - axis) * plane(n)
    for i in range(n):
        for j in range(0, n, WIDTH):
            at = i * pitch(n) + j
            u = _seven(q, along + at, stride)
            du = differences(u)
            even, odd = features(u[3], du, dt * n, u[3] * 0.0 + dt * viscosity * n * n)
            a = stencil(even, odd, corrections(even, odd, w))
            store(result, along + at, update(u[3], du, a))
            v = _seven(q, across + at, stride)
            store(result, across + at, update(v[3], differences(v), a))


@njit(cache=True, nogil=True)
def advance(
    states: np.ndarray, duration: float, viscosity: float, courant: float, diffusion: float, w: np.ndarray
) -> np.ndarray:
    """Advance (member, 2, n, n) states by Strang's splitting, x/2 y x y ... x/2, in as few steps as each allows."""
    n = states.shape[-1]
    q, spare, result = allocate(n), allocate(n), np.empty_like(states)
    for member in range(len(states)):
        frame, cells, speeds = comoving_frame(states[member], n, duration)
        speed = speeds.max()
        sound = np.isfinite(speed)
        if sound:
            steps = math.ceil(duration * step_rate(speed, viscosity, n, courant, diffusion))
            pack(states[member], frame, q)
            for sweep in range(2 * steps + 1):
                share = 0.5 if sweep == 0 or sweep == 2 * steps else 1.0
                _sweep(q, spare, n, sweep % 2, share * duration / steps, viscosity, w)
                q, spare = spare, q
            unpack(q, frame, cells, result[member])
            low, high = bounds(result[member])
            sound = np.maximum(high - frame, frame - low).max() <= OVERSHOOT * speed + 1e-5
        if not sound:
            result[member] = np.nan
    return result
