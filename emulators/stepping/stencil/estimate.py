"""An estimate of the stencil's error, from its own trajectory.

The stencil errs where the grid is too coarse for the flow. Along each axis, call the component that points along it
*normal* and the other *tangential*. With δ a central difference, R = |δ normal| Δx/ν the cell Reynolds number of the
local jump, and w = R² / (R² + 16) a weight that rises to 1 as a front becomes thinner than a cell, these
norms over the grid and both axes measure that:

    front = ‖w δ normal‖     slip = ‖w δ tangential‖     shear = ‖δ tangential‖
    ripple = ‖δ⁶ tangential‖/64     rough = ‖δ⁶q‖/64     curved = ‖δ²q‖/4

The error of a frame has five sources, which add in squares:

- the fronts and ripples of that frame;
- what the initial state held near the limit of the grid, or would steepen before the first frame. It fades as the
  spread ‖q − mean‖ does;
- a small share of that which shifts the mean, and so outlasts a flow that decays;
- slip and shear, once for each cell that the flow crosses. The tangential component is not conserved at a front, and
  the splitting errs where the flow turns. This sum fades with the spread too;
- the whole error of the stride before, where the flow decays fast. It may lie in longer waves than the flow does, so
  with a share s of the spread left, (1 − s) √s of it counts.

The coefficients are the least that bound the error on the tuning half of `benchmarks/survey.py`, times a margin. All
is in grid units, so they do not depend on the viscosity or the grid.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from shoal.physics.kernels.halo import allocate, origin, pack, pitch, plane, wrap
from shoal.physics.kernels.simd import WIDTH, broadcast, load, store
from shoal.physics.periodic import bounds, roughness, sixth_difference
from shoal.physics.rollout import SAME_TIME


class _Norms(NamedTuple):
    """Root mean squares over the grid. `speed` is half the widest range of a component."""

    size: float
    spread: float
    speed: float
    front: float
    slip: float
    shear: float
    ripple: float
    curved: float


def with_strides(times: Sequence[float], stride: float) -> tuple[list[float], np.ndarray]:
    """`times` among the whole strides that lead up to them, and their places in that list."""
    strides = (stride * k for k in range(1, math.floor((times[-1] + SAME_TIME) / stride) + 1))
    merged = sorted([*times, *(time for time in strides if all(abs(time - asked) > SAME_TIME for asked in times))])
    return merged, np.searchsorted(merged, times)


@njit(cache=True, nogil=True)
def estimate_errors(
    initial: np.ndarray, frames: np.ndarray, times: np.ndarray, stride: float, viscosity: float
) -> np.ndarray:
    """The (member, time) relative errors of `frames`, whose `times` come from `with_strides`.

    A time between two strides branches off the earlier one, so its estimate does not depend on the other times.
    """
    n = initial.shape[-1]
    padded, errors = allocate(n), np.zeros(frames.shape[:2])
    for member in range(len(initial)):
        start = _norms(initial[member], viscosity, padded)
        rough = roughness(initial[member]) * math.hypot(start.spread, 0.01 * start.size) / 64
        steep = math.hypot(start.front, start.slip)
        fading = math.sqrt((0.8 * start.curved) ** 2 + (2.2 * rough) ** 2 + (0.9 * steep) ** 2)
        lasting = math.hypot(0.1 * start.curved, 0.16 * steep)
        time_before, spread_before, carried_before, error_before = 0.0, start.spread, 0.0, fading
        for index, time in enumerate(times):
            if time <= SAME_TIME:
                continue
            now = _norms(frames[member, index], viscosity, padded)
            cells = now.speed * (time - time_before) * n
            left = _share(now.spread, spread_before)
            carried = left * carried_before + cells * math.hypot(0.025 * now.slip, 0.0015 * now.shear)
            own = math.hypot(0.46 * now.front, 1.95 * now.ripple)
            error = math.sqrt(own**2 + (fading * _share(now.spread, start.spread)) ** 2 + lasting**2 + carried**2)
            error = math.hypot(error, (1 - left) * math.sqrt(left) * error_before)
            errors[member, index] = error / (now.size + 1e-30)
            if abs(time - stride * round(time / stride)) <= SAME_TIME:
                time_before, spread_before, carried_before, error_before = time, now.spread, carried, error
    return errors


@njit(inline="always")
def _share(now: float, before: float) -> float:
    return now / before if now < before else 1.0


@njit(inline="always")
def _along(q: np.ndarray, normal: int, tangential: int, stride: int, knee: float) -> Any:
    """One axis's front, slip, shear, ripple and squared curvature at sixteen points. First differences span 2Δx."""
    ahead, behind = load(q, normal + stride), load(q, normal - stride)
    next_to, last = load(q, tangential + stride), load(q, tangential - stride)
    jump, shear = ahead - behind, next_to - last
    weight = jump * jump / (jump * jump + knee)
    bend, sway = ahead + behind - 2 * load(q, normal), next_to + last - 2 * load(q, tangential)
    return weight * jump, weight * shear, shear, sixth_difference(q, tangential, stride), bend * bend + sway * sway


@njit(cache=True)
def _norms(state: np.ndarray, viscosity: float, padded: np.ndarray) -> _Norms:
    n = state.shape[-1]
    low, high = bounds(state)
    # Seen from the middle of its range, a flow's spread is not lost in rounding beside its mean.
    middle = (low + high) / 2
    pack(state, middle, padded)
    wrap(padded, n, 0)
    wrap(padded, n, 1)
    inside = (np.arange(n + WIDTH) < n).astype(np.float32)
    knee = (8 * viscosity * n) ** 2  # the squared difference over two cells at which R = 4
    total_u = total_v = square = front = slip = shear = ripple = curved = broadcast(0)
    for i in range(n):
        for j in range(0, n, WIDTH):
            at_u, mask = origin(n) + i * pitch(n) + j, load(inside, j)
            at_v = at_u + plane(n)
            u, v = load(padded, at_u) * mask, load(padded, at_v) * mask
            total_u, total_v, square = total_u + u, total_v + v, square + (u * u + v * v)
            x, y = _along(padded, at_u, at_v, pitch(n), knee), _along(padded, at_v, at_u, 1, knee)
            front = front + mask * (x[0] * x[0] + y[0] * y[0])
            slip = slip + mask * (x[1] * x[1] + y[1] * y[1])
            shear = shear + mask * (x[2] * x[2] + y[2] * y[2])
            ripple = ripple + mask * (x[3] * x[3] + y[3] * y[3])
            curved = curved + mask * (x[4] + y[4])
    sums = np.empty((8, WIDTH), np.float32)
    for index, lanes in enumerate((total_u, total_v, square, front, slip, shear, ripple, curved)):
        store(sums, index * WIDTH, lanes)
    mean_u, mean_v = sums[0].sum() / n**2, sums[1].sum() / n**2
    variance = abs(sums[2].sum() / n**2 - mean_u**2 - mean_v**2)
    return _Norms(
        size=math.sqrt(variance + (mean_u + middle[0]) ** 2 + (mean_v + middle[1]) ** 2),
        spread=math.sqrt(variance),
        speed=(high - low).max() / 2,
        front=math.sqrt(sums[3].sum()) / (2 * n),
        slip=math.sqrt(sums[4].sum()) / (2 * n),
        shear=math.sqrt(sums[5].sum()) / (2 * n),
        ripple=math.sqrt(sums[6].sum()) / (64 * n),
        curved=math.sqrt(sums[7].sum()) / (4 * n),
    )
