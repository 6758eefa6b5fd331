"""The learned stencil's formula, and the CPU kernel that is compiled from it.

A step is split into sweeps along one axis, each solving q_t + u q_x = ν q_xx for both components q, where
u is the component along that axis. All is in grid units: the Courant number C = u Δt/Δx and the diffusion
number D = ν Δt/Δx², so one set of weights serves many grids, steps and viscosities. From the six points
around it, each face between two points works out

    a transport  T = −C δq + b (δC δ²q − δ²C δq),   and an exchange  H = Σ aₖ δᵏq,  k = 1..5,

and gives T/2 + H to the point behind it and T/2 − H to the point ahead. For q = u the transports sum to
zero, so u is conserved whatever the weights, and shocks move at the right speed. The weights aₖ and b are
those of a classical scheme, which a small network corrects where u is too steep for it.

The formula is plain arithmetic, so torch runs it on tensors and numba on vector lanes. Both live in this
file because numba renews a cached kernel only when the kernel's own file changes.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from shoal.physics.burgers import comoving_frame
from shoal.physics.kernels.halo import allocate, origin, pack, pitch, plane, unpack, wrap
from shoal.physics.kernels.simd import WIDTH, at_least, at_most, broadcast, load, store
from shoal.physics.periodic import bounds

# A tensor or lanes, and tuples of them.
Value = Any
Values = tuple[Value, ...]

# The network is one layer of mirror pairs of ReLU units. A pair's row of weights holds those of the four even
# features, of the three odd ones, its bias, and those of the four even and the two odd corrections.
EVEN_IN, ODD_IN, BIAS, EVEN_OUT, ODD_OUT, ROW = 0, 4, 7, 8, 12, 14

# By the maximum principle no speed grows. A step that breaks it by this factor has failed, and gives NaN.
OVERSHOOT = 1.3


@register_jitable(forceinline=True)
def differences(q: Values) -> Values:
    """The mean and the central differences δq to δ⁵q, at the face in the middle of six points."""
    total = q[2] + q[3]
    o1, o2, o3 = q[3] - q[2], q[4] - q[1], q[5] - q[0]
    e2, e3 = q[4] + q[1] - total, q[5] + q[0] - total
    return 0.5 * total, o1, 0.5 * e2, o2 - 3.0 * o1, 0.5 * e3 - 1.5 * e2, o3 - 5.0 * o2 + 10.0 * o1


@register_jitable(forceinline=True)
def features(du: Values, cells: Value, diffusion: Value) -> tuple[Values, Values]:
    """What keeps its sign under the mirror x → −x, u → −u, and what changes it. `cells` is Δt/Δx."""
    even = (du[1] * cells, du[3] * (0.5 * cells), du[5] * (0.15 * cells), diffusion)
    odd = (du[0] * cells, du[2] * cells, du[4] * (0.3 * cells))
    return even, odd


@register_jitable(forceinline=True)
def corrections(even: Values, odd: Values, w: Any) -> Values:
    """The network. A mirror swaps the two units of each pair, so the scheme has that symmetry exactly."""
    e0 = e1 = e2 = e3 = o0 = o1 = odd[0] * 0.0
    for pair in range(len(w)):
        e, o = w[pair, BIAS] + w[pair, ODD_IN - 1] * even[3], w[pair, ODD_IN] * odd[0]
        for k in range(3):
            e = e + w[pair, EVEN_IN + k] * even[k]
        for k in range(1, 3):
            o = o + w[pair, ODD_IN + k] * odd[k]
        plus, minus = at_least(e + o, 0.0), at_least(e - o, 0.0)
        e, o = plus + minus, plus - minus
        e0, e1 = e0 + w[pair, EVEN_OUT] * e, e1 + w[pair, EVEN_OUT + 1] * e
        e2, e3 = e2 + w[pair, EVEN_OUT + 2] * e, e3 + w[pair, EVEN_OUT + 3] * e
        o0, o1 = o0 + w[pair, ODD_OUT] * o, o1 + w[pair, ODD_OUT + 1] * o
    return e0, e1, e2, e3, o0, o1


@register_jitable(forceinline=True)
def stencil(even: Values, odd: Values, learned: Values) -> Values:
    """The weights of δq and δ²q in T/2, then a₁ to a₅.

    For a uniform u, the classical part averages Stirling's interpolant of q over where a diffusing particle
    came from: a Gaussian of mean −C and variance 2D, whose moments are m₂ to m₆. The terms in δC and δ²C
    keep the scheme's order where u varies.
    """
    courant, slope, curvature, diffusion = odd[0], even[0], odd[1], even[3]
    mean, variance = -1.0 * courant, 2.0 * diffusion
    m2 = mean * mean + variance
    m3 = mean * (m2 + 2.0 * variance)
    m4 = mean * m3 + 3.0 * variance * m2
    m5 = mean * m4 + 4.0 * variance * m3
    m6 = mean * m5 + 5.0 * variance * m4
    # The corrections fade as u flattens, which leaves the classical scheme wherever the grid is fine enough.
    gate = at_most(0.5 * (abs(slope) + abs(curvature)), 0.1)
    half_b = 0.25 * diffusion - 1 / 24 + 0.5 * gate * learned[3]
    return (
        0.5 * mean - half_b * curvature,
        half_b * slope,
        0.5 * m2 + (1 / 6 - 0.5 * diffusion) * at_least(slope, -0.5) + gate * learned[0],
        (m3 - mean + 3.0 * gate * learned[4]) * (1 / 6),
        (m4 - m2 + 6.0 * gate * learned[1]) * (1 / 24),
        (m5 - 5.0 * m3 + 4.0 * mean + 12.0 * gate * learned[5]) * (1 / 120),
        (m6 - 5.0 * m4 + 4.0 * m2 + 36.0 * gate * learned[2]) * (1 / 720),
    )


@register_jitable(forceinline=True)
def shares(dq: Values, a: Values) -> Values:
    """What a face gives to the point behind it, and to the point ahead."""
    transport = a[0] * dq[1] + a[1] * dq[2]
    exchange = a[2] * dq[1] + a[3] * dq[2] + a[4] * dq[3] + a[5] * dq[4] + a[6] * dq[5]
    return transport + exchange, transport - exchange


@register_jitable(forceinline=True)
def step_rate(speed: Value, viscosity: Value, grid: int, courant: float, diffusion: float) -> Value:
    """Steps per unit of time that keep C and D within their limits, and the classical scheme stable."""
    advective, diffusive = speed * grid, viscosity * (grid * grid)
    stable = advective / 2.6 + diffusive / 0.85  # the edge of the von Neumann region where C and D are both large
    return at_least(at_least(advective / courant, diffusive / diffusion), stable)


@njit(inline="always")
def _six(q: np.ndarray, at: int, stride: int) -> Values:
    a, b, c = load(q, at - 2 * stride), load(q, at - stride), load(q, at)
    return a, b, c, load(q, at + stride), load(q, at + 2 * stride), load(q, at + 3 * stride)


@njit(cache=True)
def _sweep(
    q: np.ndarray, result: np.ndarray, owed: np.ndarray, n: int, axis: int, dt: float, viscosity: float, w: np.ndarray
) -> None:
    """Each point works out the face ahead of it. `owed` holds that face's share for the next point."""
    wrap(q, n, axis)
    stride = pitch(n) if axis == 0 else 1
    along, across = origin(n) + axis * plane(n), origin(n) + (1 - axis) * plane(n)
    diffusion = broadcast(dt * viscosity * n * n)
    for i in range(n):
        for j in range(0, n, WIDTH):
            at_u, at_v = along + i * pitch(n) + j, across + i * pitch(n) + j
            du = differences(_six(q, at_u, stride))
            even, odd = features(du, dt * n, diffusion)
            a = stencil(even, odd, corrections(even, odd, w))
            u_behind, u_ahead = shares(du, a)
            v_behind, v_ahead = shares(differences(_six(q, at_v, stride)), a)
            u, v = load(q, at_u), load(q, at_v)
            store(result, at_u, u + u_behind)
            store(result, at_v, v + v_behind)
            store(owed, at_u, u_ahead)
            store(owed, at_v, v_ahead)
    wrap(owed, n, axis)
    for first in (along, across):
        for i in range(n):
            for j in range(0, n, WIDTH):
                at = first + i * pitch(n) + j
                store(result, at, load(result, at) + load(owed, at - stride))


@njit(cache=True, nogil=True)
def advance(
    states: np.ndarray, duration: float, viscosity: float, courant: float, diffusion: float, w: np.ndarray
) -> np.ndarray:
    """Advance (member, 2, n, n) states by Strang's splitting, x/2 y x y ... x/2, in as few steps as each allows."""
    n = states.shape[-1]
    q, spare, owed, result = allocate(n), allocate(n), allocate(n), np.empty_like(states)
    for member in range(len(states)):
        frame, cells, speeds = comoving_frame(states[member], n, duration)
        speed = speeds.max()
        sound = np.isfinite(speed)
        if sound:
            steps = math.ceil(duration * step_rate(speed, viscosity, n, courant, diffusion))
            pack(states[member], frame, q)
            for sweep in range(2 * steps + 1):
                share = 0.5 if sweep == 0 or sweep == 2 * steps else 1.0
                _sweep(q, spare, owed, n, sweep % 2, share * duration / steps, viscosity, w)
                q, spare = spare, q
            unpack(q, frame, cells, result[member])
            low, high = bounds(result[member])
            sound = np.maximum(high - frame, frame - low).max() <= OVERSHOOT * speed + 1e-5
        if not sound:
            result[member] = np.nan
    return result
