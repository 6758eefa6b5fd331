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
from shoal.physics.kernels.simd import WIDTH, at_least, at_most, broadcast, load, store, transpose
from shoal.physics.periodic import bounds

# A tensor or lanes, and tuples of them.
Value = Any
Values = tuple[Value, ...]

# The network is one layer of mirror pairs of ReLU units. A pair's row of weights holds those of the four even
# features, of the three odd ones, its bias, and those of the four even and the two odd corrections.
EVEN_IN, DIFFUSION_IN, ODD_IN, BIAS, EVEN_OUT, ODD_OUT, ROW = 0, 3, 4, 7, 8, 12, 14
# The formula takes the rows times these, which bring the features and the corrections to like sizes for training.
SCALES = np.array([1, 0.5, 0.15, 1, 1, 0.5, 0.15, 1, 0.5, 0.125, 0.025, 0.125, 0.125, 0.025], np.float32)

# By the maximum principle no speed grows. A step that breaks it by this factor has failed, and gives NaN.
OVERSHOOT = 1.3


@register_jitable(forceinline=True)
def differences(q: Values) -> Values:
    """q and its central differences δq to δ⁵q, at the face in the middle of six points.

    q, δ²q and δ⁴q lie on the face's two points, and are given as their sum: twice their value at the face.
    """
    a0, a1, a2, a3, a4 = q[1] - q[0], q[2] - q[1], q[3] - q[2], q[4] - q[3], q[5] - q[4]
    b0, b1, b2, b3 = a1 - a0, a2 - a1, a3 - a2, a4 - a3
    c0, c1, c2 = b1 - b0, b2 - b1, b3 - b2
    return q[2] + q[3], a2, b1 + b2, c1, c2 - c0, c2 + c0 - 2.0 * c1


@register_jitable(forceinline=True)
def features(du: Values, cells: Value, diffusion: Value) -> tuple[Values, Values]:
    """What keeps its sign under the mirror x → −x, u → −u, and what changes it. `cells` is Δt/Δx."""
    even = (du[1] * cells, du[3] * cells, du[5] * cells, diffusion)
    odd = (du[0] * (0.5 * cells), du[2] * cells, du[4] * cells)
    return even, odd


@register_jitable(forceinline=True)
def corrections(even: Values, odd: Values, w: Any, biases: Any) -> Values:
    """The network. A mirror swaps the two units of each pair, so the scheme has that symmetry exactly.

    Each pair's bias includes its term in D, which is the same at every face.
    """
    e0 = e1 = e2 = e3 = o0 = o1 = odd[0] - odd[0]
    for pair in range(len(w)):
        e, o = biases[pair] + w[pair, EVEN_IN] * even[0], w[pair, ODD_IN] * odd[0]
        for k in range(1, 3):
            e, o = e + w[pair, EVEN_IN + k] * even[k], o + w[pair, ODD_IN + k] * odd[k]
        plus, minus = at_least(e + o, 0.0), at_least(e - o, 0.0)
        e, o = plus + minus, plus - minus
        e0, e1 = e0 + w[pair, EVEN_OUT] * e, e1 + w[pair, EVEN_OUT + 1] * e
        e2, e3 = e2 + w[pair, EVEN_OUT + 2] * e, e3 + w[pair, EVEN_OUT + 3] * e
        o0, o1 = o0 + w[pair, ODD_OUT] * o, o1 + w[pair, ODD_OUT + 1] * o
    return e0, e1, e2, e3, o0, o1


@register_jitable(forceinline=True)
def stencil(even: Values, odd: Values, learned: Values) -> Values:
    """The weights of δq and δ²q in T/2, then a₁ to a₅. Those of δ²q and δ⁴q are halved, to suit `differences`.

    For a uniform u, the classical part averages Stirling's interpolant of q over where a diffusing particle
    came from: a Gaussian of mean −C and variance 2D, whose moments are m₂ to m₆. The terms in δC and δ²C
    keep the scheme's order where u varies.
    """
    courant, slope, twice_curvature, diffusion = odd[0], even[0], odd[1], even[3]
    c, s = courant * courant, 2.0 * diffusion
    # The corrections fade as u flattens, which leaves the classical scheme wherever the grid is fine enough.
    gate = at_most(abs(slope) + 0.5 * abs(twice_curvature), 0.2)
    quarter_b = (0.125 * diffusion - 1 / 48) + gate * learned[3]
    # These are a₁ = m₂/2, a₂ = (m₃ + C)/6, a₃ = (m₄ − m₂)/24, a₄ = (m₅ − 5m₃ − 4C)/120 and a₅ = (m₆ − 5m₄ + 4m₂)/720
    # by Horner's rule in C², as multiplications are what limits the kernel.
    a1 = 0.5 * c + diffusion + (1 / 6 - 0.5 * diffusion) * at_least(slope, -0.5)
    a2 = (c * (-1 / 12) + (1.0 - 3.0 * s) / 12.0) * courant
    a3 = (c * (1 / 24) + (6.0 * s - 1.0) / 24.0) * c + (3.0 * s - 1.0) * s / 24.0
    a4 = ((c * (-1 / 240) + (1.0 - 2.0 * s) / 48.0) * c + (15.0 * (1.0 - s) * s - 4.0) / 240.0) * courant
    a5 = (c * (1 / 720) + (3.0 * s - 1.0) / 144.0) * c + ((45.0 * s - 30.0) * s + 4.0) / 720.0
    a5 = a5 * c + (15.0 * (s - 1.0) * s + 4.0) * s / 720.0
    return (
        -0.5 * courant - quarter_b * twice_curvature,
        quarter_b * slope,
        a1 + gate * learned[0],
        a2 + gate * learned[4],
        a3 + gate * learned[1],
        a4 + gate * learned[5],
        a5 + gate * learned[2],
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
def _sweep(q: np.ndarray, result: np.ndarray, n: int, dt: float, viscosity: float, w: np.ndarray) -> None:
    """Along x. Each point works out the face ahead of it, whose other share is owed to the next point."""
    wrap(q, n, 0)
    stride, diffusion = pitch(n), np.float32(dt * viscosity * n * n)
    biases = w[:, BIAS] + w[:, DIFFUSION_IN] * diffusion
    for first in range(origin(n), origin(n) + n, WIDTH):
        u_owed = v_owed = broadcast(0)
        for i in range(n):
            at_u = first + i * stride
            at_v = at_u + plane(n)
            du = differences(_six(q, at_u, stride))
            even, odd = features(du, dt * n, broadcast(diffusion))
            a = stencil(even, odd, corrections(even, odd, w, biases))
            u_behind, u_ahead = shares(du, a)
            v_behind, v_ahead = shares(differences(_six(q, at_v, stride)), a)
            store(result, at_u, load(q, at_u) + u_behind + u_owed)
            store(result, at_v, load(q, at_v) + v_behind + v_owed)
            u_owed, v_owed = u_ahead, v_ahead
        store(result, first, load(result, first) + u_owed)
        store(result, first + plane(n), load(result, first + plane(n)) + v_owed)


@njit(cache=True)
def _mirror(q: np.ndarray, result: np.ndarray, n: int) -> None:
    """Swap x with y and u with v, so that a sweep along x does the work of one along y."""
    for component in range(2):
        source, target = origin(n) + component * plane(n), origin(n) + (1 - component) * plane(n)
        for top in range(0, n, WIDTH):
            for side in range(0, n, WIDTH):
                i, j = min(top, n - WIDTH), min(side, n - WIDTH)
                transpose(q, source + i * pitch(n) + j, pitch(n), result, target + j * pitch(n) + i, pitch(n))


@njit(cache=True, nogil=True)
def advance(
    states: np.ndarray, duration: float, viscosity: float, courant: float, diffusion: float, w: np.ndarray
) -> np.ndarray:
    """Advance (member, 2, n, n) states by Strang's splitting, x/2 y x y ... x/2, in as few steps as each allows."""
    n = states.shape[-1]
    q, swept, scaled, result = allocate(n), allocate(n), w * SCALES, np.empty_like(states)
    for member in range(len(states)):
        frame, cells, speeds = comoving_frame(states[member], n, duration)
        speed = speeds.max()
        sound = np.isfinite(speed)
        if sound:
            steps = math.ceil(duration * step_rate(speed, viscosity, n, courant, diffusion))
            pack(states[member], frame, q)
            for sweep in range(2 * steps + 1):
                share = 0.5 if sweep == 0 or sweep == 2 * steps else 1.0
                if sweep:
                    _mirror(swept, q, n)
                _sweep(q, swept, n, share * duration / steps, viscosity, scaled)
            unpack(swept, frame, cells, result[member])
            low, high = bounds(result[member])
            sound = np.maximum(high - frame, frame - low).max() <= OVERSHOOT * speed + 1e-5
        if not sound:
            result[member] = np.nan
    return result
